#include "runtime/watch/logbook.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/shared_memory.h"
#include "base/system.h"
#include "runtime/request.h"
#include "runtime/signature.h"

#define FILE_NAME "tutti-logbook"
#define STOPPED_SECONDS 1.0

tutti_status tutti_logbook_create(struct tutti_logbook **logbook, int *descriptor,
                                  struct tutti_error *error)
{
    int file = tutti_keep_from_children(memfd_create(FILE_NAME, MFD_CLOEXEC));
    void *memory = MAP_FAILED;
    if (file >= 0 && !tutti_file_may_have(sizeof **logbook)) {
        /* The file stays empty, and other processes learn nothing from it. */
        memory = mmap(NULL, sizeof **logbook, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                      -1, 0);
    } else if (file >= 0 && ftruncate(file, sizeof **logbook) == 0) {
        fchmod(file, S_IRUSR | S_IWUSR);
        memory = mmap(NULL, sizeof **logbook, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    }
    if (memory == MAP_FAILED) {
        tutti_error_set_errno(error, "creating a memory file");
        tutti_close(&file);
        return TUTTI_ERROR_SYSTEM;
    }
    *logbook = memory;
    *descriptor = file;
    return TUTTI_OK;
}

void tutti_logbook_destroy(struct tutti_logbook *logbook, int descriptor)
{
    munmap(logbook, sizeof *logbook);
    tutti_close(&descriptor);
}

static bool is_logbook(int folder, const char *name)
{
    const char wanted[] = "/memfd:" FILE_NAME;
    char target[sizeof wanted] = "";
    return readlinkat(folder, name, target, sizeof target - 1) > 0 && strcmp(target, wanted) == 0;
}

bool tutti_logbooks_of(int process, void (*take)(void *context, int descriptor), void *context)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/fd", process);
    DIR *folder = opendir(path);
    if (folder == NULL) {
        return false;
    }
    int base = dirfd(folder);
    for (const struct dirent *entry; base >= 0 && (entry = readdir(folder)) != NULL;) {
        int descriptor = is_logbook(base, entry->d_name)
                             ? openat(base, entry->d_name, O_RDWR | O_CLOEXEC | O_NONBLOCK)
                             : -1;
        if (descriptor >= 0) {
            take(context, descriptor);
            close(descriptor);
        }
    }
    closedir(folder);
    return true;
}

bool tutti_logbook_vet(struct tutti_logbook *copy)
{
    copy->host[sizeof copy->host - 1] = '\0';
    copy->failure.text[sizeof copy->failure.text - 1] = '\0';
    return copy->version == TUTTI_LOGBOOK_VERSION && copy->rank >= 0 && copy->rank < copy->ranks &&
           copy->ranks <= TUTTI_MAX_RANKS;
}

bool tutti_logbook_read(int descriptor, struct tutti_logbook *copy)
{
    if (pread(descriptor, copy, sizeof *copy, 0) != sizeof *copy) {
        return false;
    }
    copy->age = tutti_seconds() - copy->heartbeat;
    return tutti_logbook_vet(copy);
}

bool tutti_logbook_is_stopped(const struct tutti_logbook *logbook)
{
    return logbook->age > STOPPED_SECONDS;
}

bool tutti_logbook_is_waiting(const struct tutti_logbook *logbook)
{
    return logbook->wait.seconds > 0 && !tutti_logbook_is_stopped(logbook);
}

static void describe_state(const struct tutti_logbook *logbook, char *text, size_t capacity)
{
    char awaited[48];
    tutti_ranks_describe(&logbook->wait.awaited, awaited, sizeof awaited);
    if (tutti_logbook_is_stopped(logbook)) {
        tutti_append(text, capacity, " is stopped, and");
    } else if (logbook->wait.seconds > 0 && awaited[0] != '\0') {
        tutti_append(text, capacity, " waits for rank %s, and", awaited);
    } else if (logbook->elsewhere != 0) {
        tutti_append(text, capacity, " waits in communicator %016" PRIx64 ", and here",
                     logbook->elsewhere);
    }
}

void tutti_logbook_describe(const struct tutti_logbook *logbook, char *text, size_t capacity)
{
    char latest[TUTTI_CALL_TEXT];
    snprintf(text, capacity, TUTTI_RANK_FORMAT, logbook->rank, logbook->process, logbook->host);
    describe_state(logbook, text, capacity);
    if (logbook->latest.low == 0) {
        tutti_append(text, capacity, " has made no call");
        return;
    }
    tutti_signature_describe(logbook->latest, false, latest, sizeof latest);
    tutti_append(text, capacity, " last called %s %.0f s ago, with %" PRIu64 " collectives issued",
                 latest, logbook->quiet + logbook->age, logbook->collectives);
}
