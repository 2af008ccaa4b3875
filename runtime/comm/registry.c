#include "runtime/comm/registry.h"

#include "runtime/comm/comm.h"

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
    comm->links.next = first;
    if (first != NULL) {
        first->links.previous = comm;
    }
    first = comm;
    pthread_mutex_unlock(&lock);
}

bool tutti_registry_remove(tutti_comm *comm)
{
    pthread_mutex_lock(&lock);
    struct tutti_registry_links links = comm->links;
    bool is_unused = comm->users == 0;
    if (is_unused && (links.previous != NULL || first == comm)) {
        *(links.previous != NULL ? &links.previous->links.next : &first) = links.next;
        if (links.next != NULL) {
            links.next->links.previous = links.previous;
        }
        comm->links = (struct tutti_registry_links){NULL, NULL};
    }
    pthread_mutex_unlock(&lock);
    return is_unused;
}

tutti_comm *tutti_registry_next(tutti_comm *previous)
{
    pthread_mutex_lock(&lock);
    tutti_comm *next = previous != NULL ? previous->links.next : first;
    while (next != NULL && next->phase == TUTTI_STARTING) {
        next = next->links.next;
    }
    if (next != NULL) {
        next->users++;
    }
    if (previous != NULL) {
        tutti_comm_release(previous);
    }
    pthread_mutex_unlock(&lock);
    return next;
}
