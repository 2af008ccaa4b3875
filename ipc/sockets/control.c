/*
 * The control thread: its loop over watches and timers, its lifetime, and what a fork does to it.
 * The locks are taken in the order `lifetime`, `timer_lock`, `tutti_control_lock`.
 */
#include "ipc/sockets/control.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/log.h"
#include "base/system.h"

#define TIMER_SECONDS 0.05
#define IDLE_SECONDS 3600.0

static pthread_mutex_t lifetime = PTHREAD_MUTEX_INITIALIZER; /* guards the next two */
static int holders;
static pthread_t thread;

static pthread_mutex_t timer_lock = PTHREAD_MUTEX_INITIALIZER; /* held while timers tick */
static struct tutti_timer *timers;

pthread_mutex_t tutti_control_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct tutti_loop *loop;
static struct tutti_watch *watches;
static struct tutti_watch wakeup; /* an eventfd; the thread exits once this last watch ends */
static int reserve = -1;
static bool stopping;

static bool on_wakeup(struct tutti_watch *watch)
{
    eventfd_read(watch->descriptor, &(eventfd_t){0});
    return !stopping;
}

void tutti_control_end(struct tutti_watch *watch)
{
    struct tutti_watch **link = &watches;
    if (watch->descriptor < 0) {
        return;
    }
    while (*link != watch) {
        link = &(*link)->next;
    }
    *link = watch->next;
    tutti_loop_forget(loop, watch->descriptor);
    tutti_close(&watch->descriptor);
}

/* Starts a wait for each watch that has none. Only the control thread may use the loop. */
static void arm_watches(void)
{
    for (struct tutti_watch *watch = watches; watch != NULL; watch = watch->next) {
        if (!watch->armed && !watch->is_paused) {
            watch->wait = (struct tutti_operation){.action = TUTTI_AWAIT_INPUT,
                                                   .descriptor = watch->descriptor};
            tutti_loop_start(loop, &watch->wait);
            watch->armed = true;
        }
    }
}

static void serve(struct tutti_watch *watch)
{
    bool broken = watch->wait.result < 0;
    watch->armed = false;
    if (broken) {
        errno = (int)-watch->wait.result;
        tutti_log(tutti_warn_once("cannot be watched", ""),
                  "dropping a connection that cannot be watched: %m");
        shutdown(watch->descriptor, SHUT_RDWR);
    }
    if (!watch->on_readable(watch) || broken) {
        tutti_control_end(watch);
    }
    tutti_control_notify();
}

/* Serves a watch whose time has come, if there is one. Returns how long to sleep. */
static double serve_due(void)
{
    double now = tutti_seconds();
    double seconds = IDLE_SECONDS;
    for (struct tutti_watch *watch = watches; watch != NULL; watch = watch->next) {
        if (watch->due > now) {
            seconds = watch->due - now < seconds ? watch->due - now : seconds;
        } else if (watch->due > 0) {
            watch->due = 0;
            watch->is_paused = false;
            if (!watch->on_readable(watch)) {
                tutti_control_end(watch);
            }
            tutti_control_notify();
            return 0;
        }
    }
    return seconds;
}

/* Ticks the timers if that is due. Returns how long to sleep. */
static double tick_timers(double *due)
{
    double now = tutti_seconds();
    TUTTI_GUARD(&timer_lock);
    if (now >= *due) {
        *due = now + TIMER_SECONDS;
        for (struct tutti_timer *timer = timers; timer != NULL; timer = timer->next) {
            timer->on_tick(timer);
        }
    }
    return timers != NULL ? *due - now : IDLE_SECONDS;
}

static void *run(void *unused)
{
    double due = 0;
    pthread_mutex_lock(&tutti_control_lock);
    for (arm_watches(); watches != NULL; arm_watches()) {
        double to_watch = serve_due();
        pthread_mutex_unlock(&tutti_control_lock);
        double to_timer = tick_timers(&due);
        char *wait = (char *)tutti_loop_next(loop, to_watch < to_timer ? to_watch : to_timer);
        pthread_mutex_lock(&tutti_control_lock);
        if (wait != NULL) {
            serve((struct tutti_watch *)(wait - offsetof(struct tutti_watch, wait)));
        }
    }
    pthread_mutex_unlock(&tutti_control_lock);
    return unused;
}

static void before_fork(void)
{
    pthread_mutex_lock(&lifetime);
    pthread_mutex_lock(&timer_lock);
    pthread_mutex_lock(&tutti_control_lock);
}

static void after_fork(void)
{
    pthread_mutex_unlock(&tutti_control_lock);
    pthread_mutex_unlock(&timer_lock);
    pthread_mutex_unlock(&lifetime);
}

/* A child that kept the sockets open would hide its parent's death from the peers. */
static void after_fork_in_child(void)
{
    for (; watches != NULL; watches = watches->next) {
        tutti_close(&watches->descriptor);
    }
    if (holders > 0) {
        tutti_loop_destroy(loop);
    }
    tutti_control_free_reserve();
    holders = 0;
    timers = NULL;
    changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    after_fork();
}

static void prepare_process(void)
{
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
    tutti_raise_descriptor_limit();
}

static tutti_status start(struct tutti_error *error)
{
    /* Not io_uring: peers learn of this process's death from its sockets closing. See
     * base/loop.h. */
    TUTTI_TRY(tutti_loop_create(&loop, false, error));
    wakeup = (struct tutti_watch){.descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                                  .on_readable = on_wakeup};
    watches = &wakeup;
    stopping = false;
    tutti_control_restore_reserve();
    tutti_status status = wakeup.descriptor < 0
                              ? TUTTI_FAIL_ERRNO(error, "creating an eventfd")
                              : tutti_thread_start(&thread, "tutti-control", run, NULL, error);
    if (status != TUTTI_OK) {
        watches = NULL;
        tutti_close(&wakeup.descriptor);
        tutti_control_free_reserve();
        tutti_loop_destroy(loop);
    }
    return status;
}

tutti_status tutti_control_hold(struct tutti_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_process);
    TUTTI_GUARD(&lifetime);
    tutti_status status = holders == 0 ? start(error) : TUTTI_OK;
    holders += status == TUTTI_OK;
    return status;
}

void tutti_control_release(void)
{
    pthread_mutex_lock(&lifetime);
    if (--holders == 0) {
        pthread_mutex_lock(&tutti_control_lock);
        stopping = true;
        eventfd_write(wakeup.descriptor, 1);
        pthread_mutex_unlock(&tutti_control_lock);
        pthread_join(thread, NULL);
        tutti_control_free_reserve();
        tutti_loop_destroy(loop);
    }
    pthread_mutex_unlock(&lifetime);
}

/* The link to the timer, or the end of the list if it is not running. */
static struct tutti_timer **link_to(const struct tutti_timer *timer)
{
    struct tutti_timer **link = &timers;
    while (*link != NULL && *link != timer) {
        link = &(*link)->next;
    }
    return link;
}

void tutti_control_start_timer(struct tutti_timer *timer)
{
    pthread_mutex_lock(&timer_lock);
    *link_to(timer) = timer;
    pthread_mutex_unlock(&timer_lock);
    eventfd_write(wakeup.descriptor, 1);
}

void tutti_control_stop_timer(struct tutti_timer *timer)
{
    TUTTI_GUARD(&timer_lock);
    *link_to(timer) = timer->next;
    timer->next = NULL;
}

void tutti_control_bind(const cpu_set_t *cpus)
{
    TUTTI_GUARD(&lifetime);
    if (holders > 0) {
        pthread_setaffinity_np(thread, sizeof *cpus, cpus);
    }
}

void tutti_control_watch(struct tutti_watch *watch)
{
    watch->armed = false;
    watch->next = watches;
    watches = watch;
    eventfd_write(wakeup.descriptor, 1);
}

void tutti_control_shut(const struct tutti_watch *watch)
{
    shutdown(watch->descriptor, SHUT_RDWR); /* it does nothing to a descriptor of -1 */
}

void tutti_control_unwatch(struct tutti_watch *watch)
{
    tutti_control_shut(watch);
    while (watch->descriptor >= 0) {
        tutti_control_wait(tutti_seconds() + 1);
    }
}

void tutti_control_free_reserve(void)
{
    tutti_close(&reserve);
}

void tutti_control_restore_reserve(void)
{
    if (reserve < 0 && wakeup.descriptor >= 0) {
        reserve = fcntl(wakeup.descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    }
}

void tutti_control_wait(double deadline)
{
    tutti_wait_until(&changed, &tutti_control_lock, deadline);
}

void tutti_control_notify(void)
{
    pthread_cond_broadcast(&changed);
}
