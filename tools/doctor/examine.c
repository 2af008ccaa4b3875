/* Forks a process for each check, waits for all until one deadline, and merges their findings. */
#include "tools/doctor/examine.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/system.h"
#include "tools/common/support.h"
#include "tools/doctor/checks.h"

static const struct check {
    const char *subject;
    void (*run)(struct findings *findings);
} checks[] = {
    {"driver", check_gpus},       {"fabric manager", check_fabric},
    {"io_uring", check_system},   {"TCP", check_tcp},
    {"RDMA", check_rdma},         {"hwloc", check_hwloc},
    {"settings", check_settings},
};

static const char hang_remedy[] =
    "Look in dmesg for the driver's complaints, such as Xid errors; a stuck device needs a reset "
    "or a reboot. If the machine is only slow, raise --timeout and run nvidia-persistenced.";
static const char crash_remedy[] =
    "Look in dmesg and on standard error for the cause, and reinstall the library that crashed.";

/* In memory that the check's process shares with this one. */
struct shared_findings {
    struct findings findings;
    atomic_bool complete;
};

struct child {
    pid_t process; /* -1 if it could not be started */
    int output;
    struct shared_findings *shared;
};

/* A process that is stuck in a driver cannot be killed. If it had our output, whoever reads that
 * through a pipe would wait for ever, so it writes to a file. */
static _Noreturn void run_check(const struct check *check, const struct child *child)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(child->output, STDOUT_FILENO);
    dup2(child->output, STDERR_FILENO);
    if (check->run != check_settings) {
        forget_bad_settings();
    }
    check->run(&child->shared->findings);
    child->shared->complete = true;
    _exit(0);
}

static struct child start(const struct check *check)
{
    struct child child = {.shared = allocate_shared(sizeof *child.shared)};
    findings_begin(&child.shared->findings, check->subject, "starting");
    child.output = memfd_create("tutti doctor", MFD_CLOEXEC);
    child.process = child.output >= 0 ? fork() : -1;
    if (child.process == 0) {
        run_check(check, &child);
    }
    if (child.process < 0) {
        findings_problem(&child.shared->findings,
                         "Raise the limits on descriptors and processes: ulimit -n and ulimit -u.",
                         "the check could not be started: %m");
    }
    return child;
}

static void conclude(const struct child *child, double deadline, int seconds)
{
    struct findings *findings = &child->shared->findings;
    int status;
    bool ended = await_child(child->process, deadline, &status);
    if (!ended) {
        kill(child->process, SIGKILL);
        await_child(child->process, tutti_seconds() + 0.25, &status);
    }
    if (child->shared->complete) {
        return;
    }
    if (!ended) {
        findings_problem(findings, hang_remedy,
                         "the check was still %s after %d s, and was stopped", findings->step,
                         seconds);
    } else if (WIFSIGNALED(status)) {
        findings_problem(findings, crash_remedy, "the check crashed while %s: %s", findings->step,
                         strsignal(WTERMSIG(status)));
    } else {
        findings_problem(findings, crash_remedy, "the check exited with status %d while %s",
                         WEXITSTATUS(status), findings->step);
    }
}

/* Copies what a check printed to standard error, up to 64 KiB. */
static void pass_on(int output)
{
    static char text[1 << 16];
    ssize_t bytes = pread(output, text, sizeof text, 0);
    if (bytes > 0) {
        fwrite(text, 1, (size_t)bytes, stderr);
    }
}

void examine_machine(struct findings *findings, int seconds)
{
    struct child children[TUTTI_COUNT(checks)];
    double deadline = tutti_seconds() + seconds;
    signal(SIGCHLD, SIG_DFL); /* if it came ignored, there would be no status to wait for */
    tutti_raise_descriptor_limit();
    for (size_t index = 0; index < TUTTI_COUNT(checks); index++) {
        children[index] = start(&checks[index]);
    }
    for (struct child *child = children; child < children + TUTTI_COUNT(checks); child++) {
        if (child->process > 0) {
            conclude(child, deadline, seconds);
            pass_on(child->output);
        }
        findings_merge(findings, &child->shared->findings);
        tutti_close(&child->output);
        munmap(child->shared, sizeof *child->shared);
    }
}
