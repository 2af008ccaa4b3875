#include "ipc/id.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/settings.h"
#include "base/system.h"

#define MAGIC 0x74747554 /* "Tutt" */

/* The same for all containers on one running kernel. */
static uint64_t this_machine(void)
{
    char text[64];
    int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    ssize_t length = file >= 0 ? read(file, text, sizeof text) : 0;
    tutti_close(&file);
    return length > 0 ? tutti_hash(0, text, (size_t)length) : 0;
}

tutti_status tutti_identity_create(tutti_id *id, struct tutti_error *error)
{
    struct tutti_identity identity = {MAGIC, TUTTI_WIRE_VERSION, .machine = this_machine()};
    const char *fixed = tutti_setting_text(TUTTI_SET_COMM_ID);
    if (fixed != NULL) {
        identity.name = tutti_hash(getuid(), fixed, strlen(fixed));
    } else {
        TUTTI_TRY(tutti_random(&identity.name, sizeof identity.name, error));
        TUTTI_TRY(tutti_random(identity.token, sizeof identity.token, error));
    }
    memset(id, 0, sizeof *id);
    memcpy(id, &identity, sizeof identity);
    return TUTTI_OK;
}

tutti_status tutti_identity_open(const tutti_id *id, struct tutti_identity *identity,
                                 struct tutti_error *error)
{
    uint64_t machine = this_machine();
    memcpy(identity, id, sizeof *identity);
    if (identity->magic != MAGIC) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "id starts with 0x%08x, expected a unique id that Tutti made: was it "
                          "copied whole, and do all ranks load Tutti?",
                          identity->magic);
    }
    if (identity->wire_version != TUTTI_WIRE_VERSION) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                          "the id is of wire version %u and this library of version %u: all ranks "
                          "must load the same release",
                          identity->wire_version, TUTTI_WIRE_VERSION);
    }
    if (identity->machine != 0 && machine != 0 && identity->machine != machine) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                          "the id was made on another machine, and Tutti runs on one node only");
    }
    return TUTTI_OK;
}

struct tutti_identity tutti_identity_derive(struct tutti_identity parent, const void *bytes,
                                            size_t count)
{
    parent.name = tutti_hash(tutti_hash(0, &parent.name, sizeof parent.name), bytes, count);
    return parent;
}
