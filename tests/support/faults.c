/* Kills and stops ranks, and waits for the errors that follow. */
#include "tests/support/faults.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

void check_prompt(const char *file, int line, double seconds)
{
    if (seconds >= PROMISED_SECONDS) {
        check_failed(file, line, "it took %.2f s", seconds);
    }
}

tutti_status comm_await_failure(tutti_comm *comm, double seconds)
{
    double deadline = tutti_seconds() + seconds;
    tutti_status status;
    while ((status = tutti_comm_status(comm)) == TUTTI_OK && tutti_seconds() < deadline) {
        tutti_sleep(2e-3);
    }
    return status;
}

bool last_error_has(const char *text)
{
    return strstr(tutti_last_error(), text) != NULL;
}

const char *rank_name(const struct rank *rank, int number)
{
    static _Thread_local char name[128];
    char host[65] = "";
    int64_t process = rank_highest(rank, rank->number == number ? getpid() : 0);
    gethostname(host, sizeof host - 1);
    snprintf(name, sizeof name, "rank %d (pid %d on %s)", number, (int)process, host);
    return name;
}

static int hold_address_space(void *unused)
{
    (void)unused;
    syscall(SYS_close_range, 0, ~0U, 0);
    syscall(SYS_nanosleep, &(struct timespec){2, 0}, NULL);
    return 0;
}

/* With a real GPU, a forked child keeps its parent's address space alive through the driver's
 * descriptors. A second child, made with CLONE_VM, imitates that. Sanitizers do not allow it. */
void rank_die(const struct rank *rank)
{
    if (fork() == 0) {
        sleep(2);
        _exit(0);
    }
    static _Alignas(16) char stack[1 << 16];
    CHECK(IS_SANITIZED ||
          clone(hold_address_space, stack + sizeof stack, CLONE_VM | SIGCHLD, NULL) > 0);
    *rank_time_of_death(rank) = tutti_seconds();
    for (;;) {
        kill(getpid(), SIGKILL);
    }
}

/* The child cannot tell when the stop has taken effect, so it goes on trying. */
void rank_stop(double seconds)
{
    pid_t parent = getpid();
    pid_t child = fork();
    if (child == 0) {
        for (tutti_sleep(seconds); getppid() == parent; tutti_sleep(0.05)) {
            kill(parent, SIGCONT);
        }
        _exit(0);
    }
    CHECK(child > 0);
    raise(SIGSTOP);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}

/* The ranks share one file as their standard error. */
void rank_await_log(const char *text, int count)
{
    char log[1 << 15] = "";
    for (double deadline = tutti_seconds() + 30; count_in(log, text) < count; tutti_sleep(0.01)) {
        CHECK(tutti_seconds() < deadline);
        ssize_t length = pread(STDERR_FILENO, log, sizeof log - 1, 0);
        CHECK(length >= 0);
        log[length] = '\0';
    }
}

/* The sleep lets the hubs pass on who hosts them. */
void rank_await_init(int ranks, int nodes)
{
    rank_await_log("has come to init", ranks);
    rank_await_log("has connected its node", nodes);
    tutti_sleep(0.3);
}

void rank_give_up(struct rank *rank)
{
    CHECK_OK(tutti_comm_abort(rank->comm));
    rank->comm = NULL;
}

int job_log_count(const char *text)
{
    return count_in(job_log(), text);
}
