#include "runtime/request.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "kernels/route.h"

#define NAMED(name) name, "tutti_" name
#define ALL TUTTI_EVERY_RANK
#define ROOT TUTTI_ROOT_ONLY

const struct tutti_shape tutti_shapes[TUTTI_KINDS] = {
    [TUTTI_ALL_REDUCE] = {NAMED("all_reduce"), ALL, ALL, .reduces = true},
    [TUTTI_REDUCE] = {NAMED("reduce"), ALL, ROOT, .reduces = true},
    [TUTTI_BROADCAST] = {NAMED("broadcast"), ROOT, ALL, .reduces = false},
    [TUTTI_ALL_GATHER] = {NAMED("all_gather"), ALL, ALL, .output_per_rank = true},
    [TUTTI_GATHER] = {NAMED("gather"), ALL, ROOT, .output_per_rank = true},
    [TUTTI_REDUCE_SCATTER] = {NAMED("reduce_scatter"), ALL, ALL, .input_per_rank = true,
                              .reduces = true},
    [TUTTI_SCATTER] = {NAMED("scatter"), ROOT, ALL, .input_per_rank = true},
    [TUTTI_ALL_TO_ALL] = {NAMED("all_to_all"), ALL, ALL, .input_per_rank = true,
                          .output_per_rank = true},
    [TUTTI_BARRIER] = {NAMED("barrier"), ALL, ALL, .reduces = false},
    [TUTTI_SEND] = {NAMED("send"), .input = ALL},
    [TUTTI_RECEIVE] = {NAMED("receive"), .output = ALL},
    [TUTTI_PUT] = {NAMED("put"), .input = ALL},
    [TUTTI_SIGNAL] = {NAMED("signal"), .reduces = false},
    [TUTTI_WAIT_SIGNAL] = {NAMED("wait_signal"), .reduces = false},
    [TUTTI_OVERLAP_ALL_GATHER] = {NAMED("overlap_all_gather"), .input = ALL},
    [TUTTI_OVERLAP_REDUCE_SCATTER] = {NAMED("overlap_reduce_scatter"), ALL, ALL,
                                      .input_per_rank = true, .reduces = true},
};

const char *tutti_type_name(uint32_t type)
{
    static const char *const names[TUTTI_TYPES] = {
        "int8",    "uint8",   "int32",   "uint32",   "int64",       "uint64",
        "float16", "float32", "float64", "bfloat16", "float8_e4m3", "float8_e5m2",
    };
    return type < TUTTI_TYPES ? names[type] : "unknown type";
}

/* The low word of a signature. The high one is the count of a reduction, or else the bytes, since a
 * copy gives the same result whatever type each rank calls it. */
struct fields {
    uint64_t present : 1;
    uint64_t kind : 4;
    uint64_t type : 4;
    uint64_t op : 4;
    uint64_t is_packet : 1;
    uint64_t two_hops : 1;
    uint64_t blocks : 9;
    uint64_t root : 32;
    uint64_t tag : 8;
};

struct tutti_pair tutti_signature_of(const struct tutti_request *request,
                                     const struct tutti_work *work)
{
    bool reduces = tutti_shapes[request->kind].reduces;
    struct fields fields = {
        .present = 1,
        .kind = request->kind,
        .type = reduces ? request->type : 0,
        .op = (uint32_t)request->op,
        .is_packet = work->is_packet,
        .two_hops = tutti_route_has_two_hops(&work->route),
        .blocks = work->blocks,
        .root = (uint32_t)request->root,
    };
    struct tutti_pair signature = {0, reduces ? request->count : tutti_request_bytes(request)};
    memcpy(&signature.low, &fields, sizeof fields);
    return signature;
}

void tutti_signature_describe(struct tutti_pair signature, bool plan, char *text, size_t capacity)
{
    static const char *const ops[16] = {"sum", "product", "max", "min", "average", "scaled sum"};
    char size[80];
    char root[24] = "";
    char how[48] = "";
    struct fields fields;
    memcpy(&fields, &signature.low, sizeof fields);
    const struct tutti_shape *shape = &tutti_shapes[fields.kind % TUTTI_KINDS];
    if (shape->reduces) {
        snprintf(size, sizeof size, "count %" PRIu64 ", %s, %s", signature.high,
                 tutti_type_name(fields.type), ops[fields.op] != NULL ? ops[fields.op] : "unknown");
    } else {
        snprintf(size, sizeof size, "%" PRIu64 " bytes", signature.high);
    }
    if (tutti_has_root(shape)) {
        snprintf(root, sizeof root, ", root %u", (unsigned)fields.root);
    } else if (fields.kind >= TUTTI_OVERLAP_ALL_GATHER) {
        snprintf(root, sizeof root, ", %u rows", (unsigned)fields.root);
    } else if (fields.kind >= TUTTI_SEND) {
        snprintf(root, sizeof root, ", peer %u", (unsigned)fields.root);
    }
    if (plan) {
        snprintf(how, sizeof how, " on %u blocks", (unsigned)fields.blocks);
    }
    snprintf(text, capacity, "%s(%s%s)%s", shape->name, size, root, how);
}

void tutti_call_describe(struct tutti_pair signature, uint64_t number, char *text, size_t capacity)
{
    char call[TUTTI_CALL_TEXT];
    if (signature.low == 0) {
        snprintf(text, capacity, "a send or receive, or a wait for a signal");
        return;
    }
    tutti_signature_describe(signature, false, call, sizeof call);
    snprintf(text, capacity, "collective %" PRIu64 ", %s", number, call);
}
