/*
 * Connections over RDMA. The receiver grants a credit for each span that it wants filled, by
 * writing the credit into the sender's ring. The sender writes its data straight to that span.
 * Every write carries an immediate, which is the length or says that it was a credit. The
 * connection's sockets carry only the handshake and the close reason. Unlike on TCP, even a small
 * send waits for its receive.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdlib.h>

#include "multinode/bridge/connection.h"
#include "multinode/rdma/queue_pair.h"

enum {
    CREDITS = 64, /* that may be unused at a time */
    DEPTH = 4 * CREDITS,
    IS_CREDIT = 0 /* as an immediate, and as the id of a request; else both are lengths */
};

struct credit {
    uint64_t address;
    uint32_t key;
    uint32_t bytes;
};

/* One courier's RDMA state. */
struct rdma_courier {
    struct tutti_operation events;
    bool awaits_events;
    struct ibv_comp_channel *channel;
    struct ibv_mr *header_buffers;
    struct tutti_queue_pair loopback; /* for flushing */
    uint64_t scratch;
    struct ibv_mr *scratch_region;
};

struct handshake {
    struct tutti_queue_pair_address address;
    struct credit ring;
};

_Static_assert(sizeof(struct handshake) <= sizeof((struct tutti_handshake *)0)->transport,
               "it fits");

/* One connection's RDMA state. The counts only grow. */
struct rdma_link {
    struct credit granted[CREDITS];
    struct credit received[CREDITS];
    struct ibv_mr *region; /* of the two rings */
    struct tutti_queue_pair pair;
    struct credit peer_ring;
    bool peer_is_ready;
    uint32_t grants;        /* credits sent */
    uint32_t filled;        /* those whose data has all come */
    uint32_t filled_bytes;  /* of the oldest other one */
    uint32_t receipts;      /* credits received */
    uint32_t spent;         /* those that have been used up */
    uint32_t work_requests; /* that have not completed */
};

static tutti_status start(struct tutti_connections *connections, struct tutti_error *error)
{
    const struct tutti_nic_port *nic = connections->config->nic;
    struct rdma_courier *courier = connections->state = tutti_allocate_pages(sizeof *courier);
    if (courier == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    courier->channel = tutti_verbs.ibv_create_comp_channel(nic->context);
    if (courier->channel == NULL || fcntl(courier->channel->fd, F_SETFL, O_NONBLOCK) != 0) {
        return TUTTI_FAIL_ERRNO(error, "creating a completion channel");
    }
    courier->events =
        (struct tutti_operation){.action = TUTTI_AWAIT_INPUT, .descriptor = courier->channel->fd};
    if (connections->config->flushes) {
        TUTTI_TRY(tutti_nic_register(nic, &courier->scratch, sizeof courier->scratch,
                                     &courier->scratch_region, error));
        TUTTI_TRY(tutti_queue_pair_create(&courier->loopback, nic, NULL, 1, error));
        TUTTI_TRY(tutti_queue_pair_connect(&courier->loopback, nic, courier->loopback.address,
                                           TUTTI_RETRY_AS_SET, error));
    }
    return tutti_nic_register(nic, connections->header_buffers,
                              connections->request_count * sizeof *connections->header_buffers,
                              &courier->header_buffers, error);
}

static tutti_status expect_write(const struct rdma_link *link, struct tutti_error *error)
{
    struct ibv_recv_wr work_request = {.num_sge = 0};
    struct ibv_recv_wr *refused;
    errno = ibv_post_recv(link->pair.queues, &work_request, &refused);
    return errno == 0 ? TUTTI_OK : TUTTI_FAIL_ERRNO(error, "posting an RDMA receive");
}

static tutti_status open_connection(struct tutti_connection *conn, struct tutti_handshake *ours,
                                    struct tutti_error *error)
{
    const struct tutti_nic_port *nic = conn->connections->config->nic;
    const struct rdma_courier *courier = conn->connections->state;
    struct rdma_link *link = conn->state = tutti_allocate_pages(sizeof *link);
    if (link == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    TUTTI_TRY(
        tutti_nic_register(nic, link, offsetof(struct rdma_link, region), &link->region, error));
    TUTTI_TRY(tutti_queue_pair_create(&link->pair, nic, courier->channel, DEPTH, error));
    for (int work_request = 0; work_request < DEPTH; work_request++) {
        TUTTI_TRY(expect_write(link, error));
    }
    struct handshake handshake = {link->pair.address,
                                  {(uintptr_t)link->received, link->region->rkey, 0}};
    memcpy(ours->transport, &handshake, sizeof handshake);
    return TUTTI_OK;
}

/* A write that came before the peer's end was connected would be lost for seconds, so each end says
 * when it is. */
static tutti_status take_handshake(struct tutti_connection *conn,
                                   const struct tutti_handshake *theirs, struct tutti_error *error)
{
    struct rdma_link *link = conn->state;
    struct handshake handshake;
    memcpy(&handshake, theirs->transport, sizeof handshake);
    link->peer_ring = handshake.ring;
    TUTTI_TRY(tutti_queue_pair_connect(&link->pair, conn->connections->config->nic,
                                       handshake.address, TUTTI_RETRY_AS_SET, error));
    send(conn->sockets[1], "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    return TUTTI_OK;
}

static tutti_status write_to(struct rdma_link *link, struct ibv_sge source, struct credit target,
                             uint32_t immediate, struct tutti_error *error)
{
    struct ibv_send_wr work_request = {
        .wr_id = immediate,
        .sg_list = &source,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
        .imm_data = htonl(immediate),
        .wr.rdma = {target.address, target.key},
    };
    struct ibv_send_wr *refused;
    link->work_requests++;
    errno = ibv_post_send(link->pair.queues, &work_request, &refused);
    return errno == 0 ? TUTTI_OK : TUTTI_FAIL_ERRNO(error, "posting an RDMA write");
}

static const struct ibv_mr *region_at(const struct tutti_connection *conn,
                                      struct tutti_position position)
{
    const struct rdma_courier *courier = conn->connections->state;
    return tutti_position_is_in_header(position) ? courier->header_buffers
                                                 : conn->connections->config->depot_region;
}

/* A grant that has been filled has also been read, so its slot in both rings is free. */
static tutti_status grant(struct tutti_connection *conn, struct tutti_error *error)
{
    struct rdma_link *link = conn->state;
    struct tutti_position *position = &conn->queues[0].offered;
    while (position->request != NULL && link->grants - link->filled < CREDITS &&
           link->work_requests < DEPTH) {
        struct iovec span = tutti_position_span(*position);
        uint32_t slot = link->grants++ % CREDITS;
        struct ibv_sge source = {(uintptr_t)&link->granted[slot], sizeof(struct credit),
                                 link->region->lkey};
        struct credit target = link->peer_ring;
        target.address += slot * sizeof(struct credit);
        link->granted[slot] = (struct credit){
            (uintptr_t)span.iov_base, region_at(conn, *position)->rkey, (uint32_t)span.iov_len};
        tutti_position_advance(position, span.iov_len);
        TUTTI_TRY(write_to(link, source, target, IS_CREDIT, error));
    }
    return TUTTI_OK;
}

static tutti_status spend(struct tutti_connection *conn, struct tutti_error *error)
{
    struct rdma_link *link = conn->state;
    struct tutti_position *position = &conn->queues[1].offered;
    while (position->request != NULL && link->spent != link->receipts &&
           link->work_requests < DEPTH) {
        struct iovec span = tutti_position_span(*position);
        struct credit *credit = &link->received[link->spent % CREDITS];
        struct credit target = *credit;
        uint32_t bytes = span.iov_len < credit->bytes ? (uint32_t)span.iov_len : credit->bytes;
        struct ibv_sge source = {(uintptr_t)span.iov_base, bytes, region_at(conn, *position)->lkey};
        credit->address += bytes;
        credit->bytes -= bytes;
        link->spent += credit->bytes == 0;
        tutti_position_advance(position, bytes);
        TUTTI_TRY(write_to(link, source, target, bytes, error));
    }
    return TUTTI_OK;
}

/* PCIe does not let the NIC's read of the GPU's memory pass its earlier writes there. */
static tutti_status flush(const struct tutti_connections *connections, struct tutti_error *error)
{
    struct rdma_courier *courier = connections->state;
    struct ibv_sge target = {(uintptr_t)&courier->scratch, sizeof courier->scratch,
                             courier->scratch_region->lkey};
    struct ibv_send_wr work_request = {
        .sg_list = &target,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_READ,
        .wr.rdma = {(uintptr_t)connections->config->depot, connections->config->depot_region->rkey},
    };
    if (tutti_queue_pair_run(&courier->loopback, &work_request, 30, error) != TUTTI_OK) {
        return tutti_error_explain(error, "flushing writes to the GPU");
    }
    return TUTTI_OK;
}

static tutti_status take_write(struct tutti_connection *conn, uint32_t immediate,
                               struct tutti_error *error)
{
    struct rdma_link *link = conn->state;
    TUTTI_TRY(expect_write(link, error));
    if (immediate == IS_CREDIT) {
        link->receipts++;
        return TUTTI_OK;
    }
    link->filled_bytes += immediate;
    if (link->filled_bytes == link->granted[link->filled % CREDITS].bytes) {
        link->filled++;
        link->filled_bytes = 0;
        if (conn->connections->config->flushes &&
            !tutti_position_is_in_header(conn->queues[0].moved)) {
            TUTTI_TRY(flush(conn->connections, error));
        }
    }
    return tutti_connection_advance(conn, false, immediate, error);
}

static tutti_status collect(struct tutti_connection *conn, struct tutti_error *error)
{
    struct rdma_link *link = conn->state;
    struct ibv_wc completions[32];
    int count = ibv_poll_cq(link->pair.completions, TUTTI_COUNT(completions), completions);
    if (count < 0) {
        return tutti_connection_fail(conn, "its completion queue has failed", error);
    }
    for (const struct ibv_wc *done = completions; done < completions + count; done++) {
        conn->connections->has_moved = true;
        if (done->status != IBV_WC_SUCCESS) {
            return tutti_connection_fail(conn, tutti_verbs.ibv_wc_status_str(done->status), error);
        }
        if (done->opcode & IBV_WC_RECV) {
            TUTTI_TRY(take_write(conn, ntohl(done->imm_data), error));
        } else {
            link->work_requests--;
            TUTTI_TRY(tutti_connection_advance(conn, true, done->wr_id, error));
        }
    }
    return TUTTI_OK;
}

/* Asking for an event comes before the last poll, so that no completion falls between the two. */
static tutti_status pump(struct tutti_connection *conn, bool will_sleep, struct tutti_error *error)
{
    struct rdma_courier *courier = conn->connections->state;
    struct rdma_link *link = conn->state;
    if (!link->peer_is_ready) {
        link->peer_is_ready = recv(conn->sockets[0], &(char){0}, 1, MSG_DONTWAIT) == 1;
    }
    if (!link->peer_is_ready) {
        return TUTTI_OK;
    }
    if (will_sleep) {
        ibv_req_notify_cq(link->pair.completions, 0);
    }
    if (will_sleep && !courier->awaits_events) {
        courier->awaits_events = true;
        tutti_loop_start(conn->connections->loop, &courier->events);
    }
    TUTTI_TRY(collect(conn, error));
    TUTTI_TRY(grant(conn, error));
    return spend(conn, error);
}

static tutti_status finish(struct tutti_connections *connections, struct tutti_operation *operation,
                           struct tutti_error *error)
{
    struct rdma_courier *courier = (struct rdma_courier *)operation;
    struct ibv_cq *queue;
    void *context;
    (void)error;
    while (tutti_verbs.ibv_get_cq_event(courier->channel, &queue, &context) == 0) {
        tutti_verbs.ibv_ack_cq_events(queue, 1);
    }
    courier->awaits_events = false;
    connections->has_moved = true;
    return TUTTI_OK;
}

static void close_connection(struct tutti_connection *conn)
{
    struct rdma_link *link = conn->state;
    if (link != NULL) {
        tutti_queue_pair_destroy(&link->pair);
        tutti_nic_deregister(link->region);
        free(link);
    }
}

static void stop(struct tutti_connections *connections)
{
    struct rdma_courier *courier = connections->state;
    if (courier == NULL) {
        return;
    }
    tutti_queue_pair_destroy(&courier->loopback);
    tutti_nic_deregister(courier->scratch_region);
    tutti_nic_deregister(courier->header_buffers);
    if (courier->channel != NULL) {
        tutti_verbs.ibv_destroy_comp_channel(courier->channel);
    }
    free(courier);
}

const struct tutti_transport tutti_rdma = {
    .start = start,
    .open = open_connection,
    .accept = take_handshake,
    .pump = pump,
    .finish = finish,
    .close = close_connection,
    .stop = stop,
};
