/* The shape of each kind of call, and the names of the types. */
#include "runtime/plan/request.h"

#define SHAPE(text, from, to) \
    .name = (text), .range = "tutti_" text, .input = TUTTI_##from, .output = TUTTI_##to

const struct tutti_shape tutti_shapes[TUTTI_KINDS] = {
    [TUTTI_ALL_REDUCE] = {SHAPE("all_reduce", EVERY_RANK, EVERY_RANK), .reduces = true},
    [TUTTI_REDUCE] = {SHAPE("reduce", EVERY_RANK, ROOT_ONLY), .reduces = true},
    [TUTTI_BROADCAST] = {SHAPE("broadcast", ROOT_ONLY, EVERY_RANK)},
    [TUTTI_ALL_GATHER] = {SHAPE("all_gather", EVERY_RANK, EVERY_RANK), .output_per_rank = true},
    [TUTTI_GATHER] = {SHAPE("gather", EVERY_RANK, ROOT_ONLY), .output_per_rank = true},
    [TUTTI_REDUCE_SCATTER] = {SHAPE("reduce_scatter", EVERY_RANK, EVERY_RANK),
                              .input_per_rank = true, .reduces = true},
    [TUTTI_SCATTER] = {SHAPE("scatter", ROOT_ONLY, EVERY_RANK), .input_per_rank = true},
    [TUTTI_ALL_TO_ALL] = {SHAPE("all_to_all", EVERY_RANK, EVERY_RANK), .input_per_rank = true,
                          .output_per_rank = true},
    [TUTTI_BARRIER] = {SHAPE("barrier", EVERY_RANK, EVERY_RANK)},
    [TUTTI_SEND] = {SHAPE("send", EVERY_RANK, NO_RANK)},
    [TUTTI_RECEIVE] = {SHAPE("receive", NO_RANK, EVERY_RANK)},
    [TUTTI_PUT] = {SHAPE("put", EVERY_RANK, NO_RANK)},
    [TUTTI_SIGNAL] = {SHAPE("signal", NO_RANK, NO_RANK)},
    [TUTTI_WAIT_SIGNAL] = {SHAPE("wait_signal", NO_RANK, NO_RANK)},
    [TUTTI_OVERLAP_ALL_GATHER] = {SHAPE("overlap_all_gather", EVERY_RANK, NO_RANK)},
    [TUTTI_OVERLAP_REDUCE_SCATTER] = {SHAPE("overlap_reduce_scatter", EVERY_RANK, EVERY_RANK),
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
