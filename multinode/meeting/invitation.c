#include "multinode/meeting/invitation.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/log.h"
#include "base/settings.h"

#define MAGIC 0x74747554 /* "Tutt" */

_Static_assert(sizeof(struct tutti_invitation) <= sizeof(tutti_id), "an id holds an invitation");

struct root {
    uint64_t name;
    struct tutti_hub *hub;
    struct root *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct root *roots;

uint64_t tutti_machine_number(void)
{
    char text[64];
    int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    ssize_t length = file >= 0 ? read(file, text, sizeof text) : 0;
    tutti_close(&file);
    return tutti_hash(0, text, length > 0 ? (size_t)length : 0);
}

uint64_t tutti_node_number(void)
{
    const char *host = tutti_setting_text(TUTTI_SET_HOST_ID);
    return tutti_hash(tutti_machine_number() ^ geteuid(), host, host != NULL ? strlen(host) : 0);
}

/* The roots stay with the parent, which has their threads. */
static void after_fork_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    roots = NULL;
}

static void prepare_process(void)
{
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

/* It also clears away the roots that have ended by themselves. The lock is held throughout, so that
 * the root is gone for every rank of this process that returns from here. */
void tutti_invitation_withdraw(uint64_t name, const struct tutti_error *news)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_process);
    pthread_mutex_lock(&lock);
    for (struct root **place = &roots; *place != NULL;) {
        struct root *root = *place;
        if (root->name == name || tutti_hub_has_ended(root->hub)) {
            *place = root->next;
            tutti_hub_close(root->hub, root->name == name ? news : NULL);
            free(root);
        } else {
            place = &root->next;
        }
    }
    pthread_mutex_unlock(&lock);
}

static tutti_status open_root(struct tutti_invitation *invitation, struct tutti_error *error)
{
    struct tutti_addresses addresses;
    struct tutti_door *door;
    tutti_invitation_withdraw(invitation->identity.name, NULL);
    TUTTI_TRY(tutti_addresses_find(&addresses, 0, error));
    TUTTI_TRY(tutti_door_open(&door, &addresses, error));
    struct root *root = malloc(sizeof *root);
    tutti_status status = root != NULL
                              ? tutti_hub_open(&root->hub, door, invitation->identity, error)
                              : TUTTI_FAIL_MEMORY(error);
    if (status == TUTTI_OK) {
        invitation->addresses = *tutti_door_addresses(door);
        root->name = invitation->identity.name;
        pthread_mutex_lock(&lock);
        root->next = roots;
        roots = root;
        pthread_mutex_unlock(&lock);
    } else {
        free(root);
    }
    tutti_door_release(door);
    return status;
}

tutti_status tutti_invitation_create(tutti_id *id, struct tutti_error *error)
{
    struct tutti_invitation invitation = {MAGIC, .wire_version = TUTTI_WIRE_VERSION};
    const char *fixed = tutti_setting_text(TUTTI_SET_COMM_ID);
    if (fixed != NULL) {
        TUTTI_TRY(tutti_addresses_parse(&invitation.addresses, fixed, error));
        invitation.identity.name = tutti_hash(0, fixed, strlen(fixed));
        invitation.rank_zero_hosts = 1;
    } else {
        TUTTI_TRY(tutti_random(&invitation.identity, sizeof invitation.identity, error));
        invitation.origin = tutti_node_number();
        if (open_root(&invitation, error) != TUTTI_OK) {
            tutti_log(TUTTI_LOG_INFO, "this id is good for one node only: %s", error->text);
        }
    }
    memset(id, 0, sizeof *id);
    memcpy(id, &invitation, sizeof invitation);
    return TUTTI_OK;
}

tutti_status tutti_invitation_open(const tutti_id *id, struct tutti_invitation *invitation,
                                   struct tutti_error *error)
{
    memcpy(invitation, id, sizeof *invitation);
    if (invitation->magic != MAGIC) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "id starts with 0x%08x, expected a unique id that Tutti made: was it "
                          "copied whole, and do all ranks load Tutti?",
                          invitation->magic);
    }
    if (invitation->wire_version != TUTTI_WIRE_VERSION) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                          "the id is of wire version %u and this library of version %u: all ranks "
                          "must load the same release",
                          invitation->wire_version, TUTTI_WIRE_VERSION);
    }
    return TUTTI_OK;
}
