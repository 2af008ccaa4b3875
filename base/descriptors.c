/* Keeps the set of descriptors that a forked child must close. */
#include "base/descriptors.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/error.h"

void tutti_raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < limit.rlim_max) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* A descriptor that only names a path refuses reads and writes, just as a closed one does. */
void tutti_fill_standard_descriptors(void)
{
    int lowest;
    do {
        lowest = open("/", O_PATH | O_CLOEXEC);
    } while (lowest >= 0 && lowest <= STDERR_FILENO);
    tutti_close(&lowest);
}

static atomic_uint_fast64_t kept[1 << 14]; /* a bit for each of the first 2^20 descriptors */

static void close_kept(void)
{
    for (int word = 0; word < (int)TUTTI_COUNT(kept); word++) {
        while (kept[word] != 0) {
            tutti_close(&(int){64 * word + __builtin_ctzll(kept[word])});
        }
    }
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, close_kept);
}

static bool can_keep(int descriptor)
{
    return descriptor >= 0 && descriptor / 64 < (int)TUTTI_COUNT(kept);
}

int tutti_keep_from_children(int descriptor)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (descriptor >= 0 && descriptor <= STDERR_FILENO) {
        int standard = descriptor; /* the program has closed it since init */
        descriptor = fcntl(standard, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        close(standard);
    }
    if (can_keep(descriptor)) {
        pthread_once(&once, watch_forks);
        kept[descriptor / 64] |= (uint64_t)1 << descriptor % 64;
    }
    return descriptor;
}

void tutti_close(int *descriptor)
{
    if (can_keep(*descriptor)) {
        kept[*descriptor / 64] &= ~((uint64_t)1 << *descriptor % 64);
    }
    if (*descriptor >= 0) {
        close(*descriptor);
        *descriptor = -1;
    }
}
