/* Makes and decodes ids, and keeps this process's lists of open roots and of used ids. */
#include "multinode/rendezvous/unique_id.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/log.h"
#include "base/settings.h"
#include "base/system.h"
#include "multinode/tcp/connect.h"

#define MAGIC 0x74747554 /* "Tutt" */
#define RELEASE_SECONDS 0.5

_Static_assert(sizeof(struct tutti_unique_id) <= sizeof(tutti_id), "it fits in a tutti_id");

struct root {
    uint64_t name;
    struct tutti_hub *hub;
    struct root *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct root *roots;
static struct spent_id {
    uint64_t name;
    int neighbours; /* 0 in an unused entry */
} spent_ids[1024];  /* a ring of the latest */
static size_t spent_count;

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

static void take_lock(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_process);
    pthread_mutex_lock(&lock);
}

/* It also clears away the roots that have ended by themselves. The lock is held throughout, so that
 * the root is gone for every rank of this process that returns from here. */
bool tutti_unique_id_close_root(uint64_t name, const struct tutti_error *failure)
{
    bool found = false;
    take_lock();
    for (struct root **link = &roots; *link != NULL;) {
        struct root *root = *link;
        if (root->name == name || tutti_hub_has_ended(root->hub)) {
            found |= root->name == name;
            *link = root->next;
            tutti_hub_close(root->hub, root->name == name ? failure : NULL);
            free(root);
        } else {
            link = &root->next;
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

/* A maker that is stopped finds the hello when it runs again. */
void tutti_unique_id_release_root(const struct tutti_unique_id *unique_id)
{
    double deadline = tutti_running_seconds() + RELEASE_SECONDS * unique_id->addresses.count;
    struct tutti_connector connector = {.identity = unique_id->identity,
                                        .hello = TUTTI_HELLO_UNNEEDED,
                                        .hello_bytes = strlen(TUTTI_HELLO_UNNEEDED),
                                        .interrupt = -1,
                                        .keeps_going = tutti_has_time_left,
                                        .context = &deadline};
    struct tutti_error error;
    tutti_connector_aim(&connector, &unique_id->addresses);
    if (tutti_connect(&connector, &error) != TUTTI_OK) {
        tutti_log(TUTTI_LOG_INFO, "the maker of the id keeps its port: %s", error.text);
    }
    tutti_close(&connector.connection);
}

bool tutti_unique_id_can_reopen(const struct tutti_unique_id *unique_id, uint64_t node,
                                const struct tutti_addresses *addresses)
{
    bool shares_address = false;
    for (int index = 0; index < addresses->count; index++) {
        shares_address |= tutti_addresses_have(&unique_id->addresses, &addresses->hosts[index]);
    }
    return node == unique_id->origin && shares_address;
}

void tutti_unique_id_spend(const struct tutti_unique_id *unique_id, int neighbours)
{
    take_lock();
    spent_ids[spent_count++ % TUTTI_COUNT(spent_ids)] =
        (struct spent_id){unique_id->identity.name, neighbours};
    pthread_mutex_unlock(&lock);
}

tutti_status tutti_unique_id_check_unspent(const struct tutti_unique_id *unique_id, int ranks,
                                           struct tutti_error *error)
{
    bool is_spent = false;
    take_lock();
    for (const struct spent_id *id = spent_ids; id < spent_ids + TUTTI_COUNT(spent_ids); id++) {
        is_spent |=
            id->neighbours > 0 && id->name == unique_id->identity.name && ranks > id->neighbours;
    }
    pthread_mutex_unlock(&lock);
    return is_spent ? TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                                 "the id has already been used across nodes, and cannot be used "
                                 "again, since no rank is on its maker's node: make a new id")
                    : TUTTI_OK;
}

static tutti_status open_root(struct tutti_unique_id *unique_id, struct tutti_error *error)
{
    struct tutti_addresses addresses;
    struct tutti_listener *listener;
    tutti_unique_id_close_root(unique_id->identity.name, NULL);
    TUTTI_TRY(tutti_addresses_find(&addresses, 0, error));
    TUTTI_TRY(tutti_listener_open(&listener, &addresses, error));
    struct root *root = malloc(sizeof *root);
    tutti_status status = root != NULL
                              ? tutti_hub_open(&root->hub, listener, unique_id->identity, error)
                              : TUTTI_FAIL_MEMORY(error);
    if (status == TUTTI_OK) {
        unique_id->addresses = *tutti_listener_addresses(listener);
        root->name = unique_id->identity.name;
        pthread_mutex_lock(&lock);
        root->next = roots;
        roots = root;
        pthread_mutex_unlock(&lock);
    } else {
        free(root);
    }
    tutti_listener_release(listener);
    return status;
}

tutti_status tutti_unique_id_create(tutti_id *id, struct tutti_error *error)
{
    struct tutti_unique_id unique_id = {.magic = MAGIC, .wire_version = TUTTI_WIRE_VERSION};
    const char *fixed = tutti_setting_text(TUTTI_SET_COMM_ID);
    if (fixed != NULL) {
        TUTTI_TRY(tutti_addresses_parse(&unique_id.addresses, fixed, error));
        unique_id.identity.name = tutti_hash(0, fixed, strlen(fixed));
        unique_id.rank_zero_hosts = 1;
    } else {
        TUTTI_TRY(tutti_random(&unique_id.identity, sizeof unique_id.identity, error));
        unique_id.origin = tutti_node_number();
        if (open_root(&unique_id, error) != TUTTI_OK) {
            tutti_log(TUTTI_LOG_INFO, "this id is good for one node only: %s", error->text);
        }
    }
    memset(id, 0, sizeof *id);
    memcpy(id, &unique_id, sizeof unique_id);
    return TUTTI_OK;
}

tutti_status tutti_unique_id_decode(const tutti_id *id, struct tutti_unique_id *unique_id,
                                    struct tutti_error *error)
{
    memcpy(unique_id, id, sizeof *unique_id);
    if (unique_id->magic != MAGIC) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "id starts with 0x%08x, expected a unique id that Tutti made: was it "
                          "copied whole, and do all ranks load Tutti?",
                          unique_id->magic);
    }
    if (unique_id->wire_version != TUTTI_WIRE_VERSION) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                          "the id is of wire version %u and this library of version %u: all ranks "
                          "must load the same release",
                          unique_id->wire_version, TUTTI_WIRE_VERSION);
    }
    return TUTTI_OK;
}
