/*
 * Shared memory is a memfd. Where `ulimit -f` forbids that, it is a System V segment, and the
 * descriptor is an empty memfd whose file offset names the segment and its IPC namespace.
 */
#include "base/shared_memory.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptors.h"

enum {
    ID_BITS = 31
};

bool tutti_file_may_have(size_t bytes)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes <= limit.rlim_cur;
}

/* It is never 0, so that an offset of 0 means a plain memory file. */
static off_t ipc_namespace(void)
{
    struct stat status;
    return stat("/proc/self/ns/ipc", &status) == 0 ? (off_t)(uint32_t)status.st_ino | 1U << 31 : 1;
}

/* Linux lets a removed segment be attached for as long as it has any attachment. */
static bool create_segment(struct tutti_shared_memory *memory, size_t bytes)
{
    int id = shmget(IPC_PRIVATE, bytes, S_IRUSR | S_IWUSR);
    if (id < 0) {
        return false;
    }
    void *attachment = shmat(id, NULL, SHM_RDONLY);
    shmctl(id, IPC_RMID, NULL);
    memory->attachment = attachment != MAP_FAILED ? attachment : NULL;
    return memory->attachment != NULL &&
           lseek(memory->descriptor, ipc_namespace() << ID_BITS | id, SEEK_SET) >= 0;
}

tutti_status tutti_shared_memory_create(struct tutti_shared_memory *memory, size_t bytes,
                                        struct tutti_error *error)
{
    bool is_file = tutti_file_may_have(bytes);
    *memory = (struct tutti_shared_memory){memfd_create("tutti", MFD_CLOEXEC), NULL};
    if (memory->descriptor >= 0 && (is_file ? ftruncate(memory->descriptor, (off_t)bytes) == 0
                                            : create_segment(memory, bytes))) {
        return TUTTI_OK;
    }
    tutti_error_set_errno(error, "making %zu bytes of shared memory%s", bytes,
                          is_file ? "" : " by shmget, since it is more than ulimit -f");
    tutti_shared_memory_release(memory);
    return TUTTI_ERROR_SYSTEM;
}

tutti_status tutti_shared_memory_map(int descriptor, void *address, size_t bytes,
                                     struct tutti_error *error)
{
    off_t name = lseek(descriptor, 0, SEEK_CUR);
    if (name > 0 && name >> ID_BITS != ipc_namespace()) {
        return TUTTI_FAIL(error, TUTTI_ERROR_SYSTEM,
                          "a rank in another IPC namespace has a ulimit -f below the %zu bytes "
                          "that it must share",
                          bytes);
    }
    void *mapped = name > 0 ? shmat((int)(name & INT32_MAX), address, SHM_REMAP)
                            : mmap(address, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                                   descriptor, 0);
    return mapped != MAP_FAILED ? TUTTI_OK : TUTTI_FAIL_ERRNO(error, "mapping shared memory");
}

void tutti_shared_memory_release(struct tutti_shared_memory *memory)
{
    if (memory->attachment != NULL) {
        shmdt(memory->attachment);
    }
    memory->attachment = NULL;
    tutti_close(&memory->descriptor);
}
