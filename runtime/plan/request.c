#include "runtime/plan/request.h"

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
