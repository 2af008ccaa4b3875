#include "runtime/reaper.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/system.h"

#define CALLER_PATIENCE 0.25
#define EXIT_PATIENCE 5.0

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct tutti_chore *chores;
static unsigned long added;
static unsigned long tried;
static bool running;
static double exit_deadline; /* 0 until the process exits */

/* Tries every chore once, and returns whether any still awaits kernels. */
static bool sweep(void)
{
    struct tutti_chore *mine = chores;
    unsigned long taken = added;
    bool kernels = false;
    chores = NULL;
    while (mine != NULL) {
        struct tutti_chore *chore = mine;
        mine = chore->next;
        pthread_mutex_unlock(&lock);
        enum tutti_chore_state state = chore->attempt(chore);
        pthread_mutex_lock(&lock);
        if (state != TUTTI_CHORE_DONE) {
            chore->next = chores;
            chores = chore;
            kernels |= state == TUTTI_CHORE_AWAITS_KERNELS;
        }
    }
    tried = taken;
    pthread_cond_broadcast(&changed);
    return kernels;
}

static void *run(void *unused)
{
    double nap = 0;
    pthread_mutex_lock(&lock);
    for (;;) {
        nap = tried != added ? 0.0005 : nap < 0.05 ? 2 * nap : nap;
        bool kernels = sweep();
        if (chores == NULL ||
            (exit_deadline > 0 && (!kernels || tutti_seconds() > exit_deadline))) {
            break;
        }
        if (tried == added) {
            tutti_wait_until(&changed, &lock, tutti_seconds() + nap);
        }
    }
    running = false;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return unused;
}

/* Runs before the driver's own exit handlers, which no driver call may overlap. */
static void finish_at_exit(void)
{
    pthread_mutex_lock(&lock);
    exit_deadline = tutti_seconds() + EXIT_PATIENCE;
    pthread_cond_broadcast(&changed);
    while (running && tutti_seconds() < exit_deadline + 1) {
        tutti_wait_until(&changed, &lock, exit_deadline + 1);
    }
    pthread_mutex_unlock(&lock);
}

/* A child has neither the thread nor the parent's GPU objects. */
static void after_fork_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    chores = NULL;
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

static void add(struct tutti_chore *chore, double deadline)
{
    struct tutti_error error;
    pthread_t thread;
    tutti_reaper_prepare();
    pthread_mutex_lock(&lock);
    chore->next = chores;
    chores = chore;
    unsigned long number = ++added;
    if (!running && exit_deadline == 0) {
        running = tutti_thread_start(&thread, "tutti-reaper", run, NULL, &error) == TUTTI_OK;
        if (running) {
            pthread_detach(thread);
        } else {
            tutti_log(TUTTI_LOG_WARN, "memory stays allocated until the next destroy: %s",
                      error.text);
        }
    }
    pthread_cond_broadcast(&changed);
    while (running && tried < number && tutti_seconds() < deadline) {
        tutti_wait_until(&changed, &lock, deadline);
    }
    pthread_mutex_unlock(&lock);
}

void tutti_reaper_add(struct tutti_chore *chore)
{
    add(chore, tutti_seconds() + CALLER_PATIENCE);
}

void tutti_reaper_post(struct tutti_chore *chore)
{
    add(chore, 0);
}
