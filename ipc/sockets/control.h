/*
 * The process's one control thread. It sleeps until a watched socket is readable or a timer is due,
 * and never calls CUDA. It runs while anyone holds it. Any thread may call these functions.
 *
 * One lock, the control lock, guards the watches and all that their callbacks touch. Watches and
 * timers belong to their callers, who must keep them in place while they are registered.
 */
#pragma once

#include <sched.h>

#include "base/loop.h"

struct tutti_watch {
    int descriptor; /* owned by the watch; -1 once it has ended */
    /* Runs on the control thread, under the lock. Returns false to end the watch. */
    bool (*on_readable)(struct tutti_watch *watch);
    double due;     /* unless it is 0, the callback also runs at that time, and this becomes 0 */
    bool is_paused; /* until `due`, the descriptor is not watched */
    bool armed;
    struct tutti_operation wait;
    struct tutti_watch *next;
};

/* A periodic callback, for conditions that no socket signals. */
struct tutti_timer {
    /* Runs 20 times a second, without the lock. It must not wait for anything. */
    void (*on_tick)(struct tutti_timer *timer);
    struct tutti_timer *next;
};

/* The first hold starts the thread, and the last release joins it. Call both without the lock. */
TUTTI_MUST_CHECK tutti_status tutti_control_hold(struct tutti_error *error);
void tutti_control_release(void);

/* For a holder, without the lock. Either may be called again, to no effect. */
void tutti_control_start_timer(struct tutti_timer *timer);
void tutti_control_stop_timer(struct tutti_timer *timer);

/* Keeps the control thread on those CPUs. */
void tutti_control_bind(const cpu_set_t *cpus);

extern pthread_mutex_t tutti_control_lock;

/* ---- The rest need the lock ---- */

/* The watch must stay in place until it has ended. */
void tutti_control_watch(struct tutti_watch *watch);

/* Shuts the watch's socket down, so that its callback finds the end of the stream. */
void tutti_control_shut(const struct tutti_watch *watch);

/* The same, and waits until the watch has ended. */
void tutti_control_unwatch(struct tutti_watch *watch);

/* For a callback: ends any watch at once, its own included. */
void tutti_control_end(struct tutti_watch *watch);

/* The process keeps one descriptor in reserve, so that at its limit it can still accept a
 * connection and read the hello. These close the reserve, and open it again if they can. */
void tutti_control_free_reserve(void);
void tutti_control_restore_reserve(void);

/* Sleeps until a callback has run, tutti_control_notify is called or the deadline passes. */
void tutti_control_wait(double deadline);
void tutti_control_notify(void);
