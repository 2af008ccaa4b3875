/* A doubly linked list of communicators, under one lock. */
#include "runtime/comm/registry.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tutti_comm *first;

static void after_fork_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    first = NULL;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

void tutti_registry_add(tutti_comm *comm)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&lock);
    comm->life.next = first;
    if (first != NULL) {
        first->life.previous = comm;
    }
    first = comm;
    pthread_mutex_unlock(&lock);
}

bool tutti_registry_remove(tutti_comm *comm)
{
    pthread_mutex_lock(&lock);
    struct tutti_life *life = &comm->life;
    bool is_unused = life->users == 0;
    if (is_unused && (life->previous != NULL || first == comm)) {
        *(life->previous != NULL ? &life->previous->life.next : &first) = life->next;
        if (life->next != NULL) {
            life->next->life.previous = life->previous;
        }
        life->previous = life->next = NULL;
    }
    pthread_mutex_unlock(&lock);
    return is_unused;
}

tutti_comm *tutti_registry_next(tutti_comm *previous)
{
    pthread_mutex_lock(&lock);
    tutti_comm *next = previous != NULL ? previous->life.next : first;
    while (next != NULL && next->life.phase == TUTTI_STARTING) {
        next = next->life.next;
    }
    if (next != NULL) {
        tutti_comm_retain(next);
    }
    if (previous != NULL) {
        tutti_comm_release(previous);
    }
    pthread_mutex_unlock(&lock);
    return next;
}
