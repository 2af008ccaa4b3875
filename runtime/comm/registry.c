/* A doubly linked list of communicators, under one lock. */
#include "runtime/comm/registry.h"

#include "base/system.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, tutti_comm) comms;

static void after_fork_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    LIST_INIT(&comms);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

void tutti_registry_add(tutti_comm *comm)
{
    TUTTI_GUARD(&lock);
    LIST_INSERT_HEAD(&comms, comm, life.registry);
}

bool tutti_registry_remove(tutti_comm *comm)
{
    TUTTI_GUARD(&lock);
    bool is_unused = comm->life.users == 0;
    if (is_unused && comm->life.registry.le_prev != NULL) {
        LIST_REMOVE(comm, life.registry);
        comm->life.registry.le_prev = NULL;
    }
    return is_unused;
}

tutti_comm *tutti_registry_next(tutti_comm *previous)
{
    TUTTI_GUARD(&lock);
    tutti_comm *next = previous != NULL ? LIST_NEXT(previous, life.registry) : LIST_FIRST(&comms);
    while (next != NULL && next->life.phase == TUTTI_STARTING) {
        next = LIST_NEXT(next, life.registry);
    }
    if (next != NULL) {
        tutti_comm_retain(next);
    }
    if (previous != NULL) {
        tutti_comm_release(previous);
    }
    return next;
}
