/* Takes a queue pair through its states, and chooses its path. */
#include "multinode/rdma/queue_pair.h"

#include <sched.h>

#include "base/system.h"

static tutti_status modify(const struct tutti_queue_pair *pair, struct ibv_qp_attr attributes,
                           int mask, struct tutti_error *error)
{
    errno = tutti_verbs.ibv_modify_qp(pair->queues, &attributes, IBV_QP_STATE | mask);
    return errno == 0 ? TUTTI_OK
                      : TUTTI_FAIL_ERRNO(error,
                                         "connecting on %s (NCCL_IB_HCA and NCCL_IB_GID_INDEX pick "
                                         "another path, and NCCL_IB_DISABLE=1 TCP)",
                                         pair->queues->context->device->name);
}

tutti_status tutti_queue_pair_create(struct tutti_queue_pair *pair,
                                     const struct tutti_nic_port *port,
                                     struct ibv_comp_channel *channel, uint32_t depth,
                                     struct tutti_error *error)
{
    pair->completions = tutti_verbs.ibv_create_cq(port->context, 2 * (int)depth, NULL, channel, 0);
    struct ibv_qp_init_attr shape = {
        .send_cq = pair->completions,
        .recv_cq = pair->completions,
        .cap = {.max_send_wr = depth, .max_recv_wr = depth, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
        .sq_sig_all = 1,
    };
    pair->queues =
        pair->completions != NULL ? tutti_verbs.ibv_create_qp(port->domain, &shape) : NULL;
    if (pair->queues == NULL) {
        return TUTTI_FAIL_ERRNO(error, "creating a queue pair on %s, which pins memory (ulimit -l)",
                                port->context->device->name);
    }
    pair->address = (struct tutti_queue_pair_address){.gid = port->gid.gid,
                                                      .pair = pair->queues->qp_num,
                                                      .lid = port->attributes.lid,
                                                      .mtu = port->attributes.active_mtu};
    /* A NIC may give out a number again while a peer still repeats packets to its last owner. */
    TUTTI_TRY(tutti_random(&pair->address.first_packet, sizeof pair->address.first_packet, error));
    pair->address.first_packet %= 1 << 24;
    struct ibv_qp_attr attributes = {
        .qp_state = IBV_QPS_INIT,
        .pkey_index = port->pkey_index,
        .port_num = port->number,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
    };
    return modify(pair, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, error);
}

static struct ibv_ah_attr path_to(const struct tutti_nic_port *port,
                                  struct tutti_queue_pair_address peer)
{
    bool is_roce = port->attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
    /* The last two bytes of an InfiniBand prefix name the subnet. A FLID comes before them. */
    bool is_routed = !is_roce && memcmp(&peer.gid.raw[6], &port->gid.gid.raw[6], 2) != 0;
    uint16_t flid = is_routed ? tutti_gid_flid(&peer.gid) : 0;
    return (struct ibv_ah_attr){
        .grh = {.dgid = peer.gid,
                .sgid_index = (uint8_t)port->gid.gid_index,
                .hop_limit = 255,
                .traffic_class = port->traffic_class},
        .sl = port->service_level,
        .dlid = flid != 0 ? flid : peer.lid,
        .is_global = is_roce || is_routed || (port->attributes.flags & IBV_QPF_GRH_REQUIRED),
        .port_num = port->number,
    };
}

tutti_status tutti_queue_pair_connect(const struct tutti_queue_pair *pair,
                                      const struct tutti_nic_port *port,
                                      struct tutti_queue_pair_address peer,
                                      enum tutti_retry_policy policy, struct tutti_error *error)
{
    struct ibv_qp_attr receiving = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = peer.mtu < pair->address.mtu ? peer.mtu : pair->address.mtu,
        .dest_qp_num = peer.pair,
        .rq_psn = peer.first_packet,
        .ah_attr = path_to(port, peer),
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = 12, /* 0.64 ms */
    };
    struct ibv_qp_attr sending = {
        .qp_state = IBV_QPS_RTS,
        .sq_psn = pair->address.first_packet,
        /* 4.096 us times 2 to this power */
        .timeout = policy == TUTTI_RETRY_AS_SET ? port->timeout : 16,
        .retry_cnt = policy == TUTTI_RETRY_AS_SET ? port->retries : 7,
        .rnr_retry = 7, /* without limit */
        .max_rd_atomic = 1,
    };
    TUTTI_TRY(modify(pair, receiving,
                     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                     error));
    return modify(pair, sending,
                  IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                      IBV_QP_MAX_QP_RD_ATOMIC,
                  error);
}

tutti_status tutti_queue_pair_run(const struct tutti_queue_pair *pair, struct ibv_send_wr *request,
                                  double seconds, struct tutti_error *error)
{
    double deadline = tutti_seconds() + seconds;
    struct ibv_send_wr *refused;
    struct ibv_wc completion = {.status = IBV_WC_RESP_TIMEOUT_ERR};
    errno = ibv_post_send(pair->queues, request, &refused);
    if (errno != 0) {
        return TUTTI_FAIL_ERRNO(error, "posting an RDMA request");
    }
    while (ibv_poll_cq(pair->completions, 1, &completion) == 0 && tutti_seconds() < deadline) {
        sched_yield();
    }
    return completion.status == IBV_WC_SUCCESS
               ? TUTTI_OK
               : TUTTI_FAIL(error, TUTTI_ERROR_SYSTEM, "%s",
                            tutti_verbs.ibv_wc_status_str(completion.status));
}

void tutti_queue_pair_destroy(struct tutti_queue_pair *pair)
{
    if (pair->queues != NULL) {
        tutti_verbs.ibv_destroy_qp(pair->queues);
    }
    if (pair->completions != NULL) {
        tutti_verbs.ibv_destroy_cq(pair->completions);
    }
    *pair = (struct tutti_queue_pair){0};
}
