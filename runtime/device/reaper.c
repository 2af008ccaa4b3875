/* Tries deferred work again and again, with longer and longer sleeps, until it is done. */
#include "runtime/device/reaper.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/system.h"

#define CALLER_WAIT_SECONDS 0.25
#define EXIT_WAIT_SECONDS 5.0
#define SHORTEST_SLEEP 0.0005
#define LONGEST_SLEEP 0.064
#define SLEEP_PER_DEFERRED 5e-6 /* so that a long list takes little CPU time */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct tutti_deferred *fresh;   /* not tried yet */
static struct tutti_deferred *waiting; /* tried again after each sleep */
static size_t waiting_count;
static unsigned long added;
static unsigned long tried;
static bool running;
static double exit_deadline; /* 0 until the process exits */

/* Tries every entry of a list once, and returns whether any still awaits kernels. */
static bool try_each(struct tutti_deferred **list)
{
    struct tutti_deferred *mine = *list;
    bool kernels = false;
    *list = NULL;
    while (mine != NULL) {
        struct tutti_deferred *deferred = mine;
        mine = deferred->next;
        pthread_mutex_unlock(&lock);
        enum tutti_deferred_state state = deferred->attempt(deferred);
        pthread_mutex_lock(&lock);
        if (state != TUTTI_DEFERRED_DONE) {
            deferred->next = waiting;
            waiting = deferred;
            waiting_count++;
            kernels |= state == TUTTI_DEFERRED_AWAITS_KERNELS;
        }
    }
    return kernels;
}

static void *run(void *unused)
{
    double pause = SHORTEST_SLEEP;
    double latest_retry = 0;
    TUTTI_GUARD(&lock);
    while (fresh != NULL || waiting != NULL) {
        unsigned long taken = added;
        double due = latest_retry + pause + SLEEP_PER_DEFERRED * (double)waiting_count;
        bool kernels = true;
        if (tutti_seconds() >= due) {
            waiting_count = 0;
            kernels = try_each(&waiting);
            latest_retry = tutti_seconds();
            pause = pause < LONGEST_SLEEP ? 2 * pause : pause;
        } else if (fresh == NULL) {
            tutti_wait_until(&changed, &lock, due);
        }
        if (fresh != NULL) {
            taken = added;
            kernels |= try_each(&fresh);
            pause = SHORTEST_SLEEP;
        }
        tried = taken;
        pthread_cond_broadcast(&changed);
        if (exit_deadline > 0 && (!kernels || tutti_seconds() > exit_deadline)) {
            break;
        }
    }
    running = false;
    pthread_cond_broadcast(&changed);
    return unused;
}

/* Runs before the driver's own exit handlers, which no driver call may overlap. */
static void finish_at_exit(void)
{
    TUTTI_GUARD(&lock);
    exit_deadline = tutti_seconds() + EXIT_WAIT_SECONDS;
    pthread_cond_broadcast(&changed);
    while (running && tutti_seconds() < exit_deadline + 1) {
        tutti_wait_until(&changed, &lock, exit_deadline + 1);
    }
}

/* A child has neither the thread nor the parent's GPU objects. */
static void after_fork_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    fresh = NULL;
    waiting = NULL;
    waiting_count = 0;
    tried = added;
    running = false;
}

static void prepare_process(void)
{
    atexit(finish_at_exit);
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

void tutti_reaper_prepare(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_process);
}

static void add(struct tutti_deferred *deferred, double deadline)
{
    struct tutti_error error;
    tutti_reaper_prepare();
    TUTTI_GUARD(&lock);
    deferred->next = fresh;
    fresh = deferred;
    unsigned long number = ++added;
    if (!running && exit_deadline == 0) {
        running = tutti_thread_start(NULL, "tutti-reaper", run, NULL, &error) == TUTTI_OK;
        if (!running) {
            tutti_log(tutti_warn_once("memory stays allocated", error.text),
                      "memory stays allocated until the next destroy: %s", error.text);
        }
    }
    pthread_cond_broadcast(&changed);
    while (running && tried < number && tutti_seconds() < deadline) {
        tutti_wait_until(&changed, &lock, deadline);
    }
}

void tutti_reaper_add(struct tutti_deferred *deferred)
{
    add(deferred, tutti_seconds() + CALLER_WAIT_SECONDS);
}

void tutti_reaper_post(struct tutti_deferred *deferred)
{
    add(deferred, 0);
}
