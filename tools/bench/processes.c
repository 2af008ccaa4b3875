/* Forks the ranks, waits for them with a deadline, and gives them a barrier. */
#include "tools/bench/processes.h"

#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/system.h"
#include "tools/common/support.h"

#define KILL_WAIT_SECONDS 3.0 /* a process that is stuck in a driver cannot be killed */

static volatile sig_atomic_t interrupted;

static void record_interrupt(int number)
{
    interrupted = number;
}

static void handle_interrupts(void (*handler)(int))
{
    struct sigaction action = {.sa_handler = handler};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

static pid_t start(const struct process_job *job, int rank)
{
    pid_t child = fork();
    if (child < 0) {
        die(EXIT_FAILURE, "cannot start a process: %m");
    }
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        handle_interrupts(SIG_DFL);
        if (job->log != STDERR_FILENO) {
            dup2(job->log, STDOUT_FILENO);
            dup2(job->log, STDERR_FILENO);
        }
        job->body(job->context, rank);
        exit(0);
    }
    return child;
}

/* Returns false at the first failure, or at the deadline. A child that has ended gets pid 0. */
static bool await_all(const struct process_job *job, pid_t *children)
{
    double deadline = tutti_seconds() + job->seconds;
    for (int left = job->ranks; left > 0; tutti_sleep(0.01)) {
        for (int rank = 0; rank < job->ranks; rank++) {
            int status = 0;
            if (children[rank] > 0 && waitpid(children[rank], &status, WNOHANG) != 0) {
                children[rank] = 0;
                left--;
            }
            if (WIFSIGNALED(status)) {
                dprintf(job->log, "tutti: rank %d died: %s\n", rank, strsignal(WTERMSIG(status)));
            }
            if (status != 0 || interrupted) {
                return false;
            }
        }
        if (left > 0 && tutti_seconds() > deadline) {
            dprintf(job->log, "tutti: " PROCESSES_TIMED_OUT " after %.0f s\n", job->seconds);
            return false;
        }
    }
    return true;
}

static void kill_all(const pid_t *children, int count)
{
    double deadline = tutti_seconds() + KILL_WAIT_SECONDS;
    for (int rank = 0; rank < count; rank++) {
        if (children[rank] > 0) {
            kill(children[rank], SIGKILL);
        }
    }
    for (int rank = 0; rank < count; rank++) {
        if (children[rank] > 0) {
            await_child(children[rank], deadline, NULL);
        }
    }
}

bool processes_run(struct processes *processes, struct process_job job)
{
    pid_t children[TUTTI_NODE_RANKS];
    *processes = (struct processes){.size = job.ranks};
    handle_interrupts(record_interrupt);
    signal(SIGCHLD, SIG_DFL); /* if it were inherited as ignored, waitpid would fail */
    fflush(NULL);
    for (int rank = 0; rank < job.ranks; rank++) {
        children[rank] = start(&job, rank);
    }
    bool succeeded = await_all(&job, children);
    kill_all(children, job.ranks);
    if (interrupted) {
        die(EXIT_FAILURE, "the run was interrupted");
    }
    return succeeded;
}

void processes_barrier(struct processes *processes)
{
    int round = processes->round;
    if (++processes->arrived == processes->size) {
        processes->arrived = 0;
        processes->round++;
    }
    while (processes->round == round) {
        sched_yield();
    }
}

double processes_highest(struct processes *processes, int rank, double value)
{
    processes->values[rank] = value;
    processes_barrier(processes);
    for (int other = 0; other < processes->size; other++) {
        value = fmax(value, processes->values[other]);
    }
    processes_barrier(processes);
    return value;
}
