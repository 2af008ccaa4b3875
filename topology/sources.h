/*
 * The sources of a machine's description, for use inside this folder. Each adds what it knows to
 * the caller's description.
 */
#pragma once

#include "topology/machine.h"

/* Adds what `found` has and `machine` lacks. Where both know a thing, `machine` is right. */
TUTTI_MUST_CHECK tutti_status tutti_machine_complete(struct tutti_machine *machine,
                                                     const struct tutti_machine *found,
                                                     struct tutti_error *error);

/* `xml` is hwloc's, or NULL for the machine that this runs on. */
TUTTI_MUST_CHECK tutti_status tutti_source_hwloc(struct tutti_machine *machine, const char *xml,
                                                 struct tutti_error *error);

/* `is_partial` tells whether the format is NCCL's, whose files need not list the whole machine. */
TUTTI_MUST_CHECK tutti_status tutti_source_file(struct tutti_machine *machine, const char *path,
                                                bool *is_partial, struct tutti_error *error);

TUTTI_MUST_CHECK tutti_status tutti_source_nvml(struct tutti_machine *machine,
                                                struct tutti_error *error);

/* Takes NCCL's format an element at a time. It starts zeroed but for the machine. */
struct tutti_nccl_reader {
    struct tutti_machine *machine;
    struct tutti_pci pci;                 /* of the innermost open element */
    char bus_ids[TUTTI_BRIDGE_LIMIT][20]; /* of the open <pci> elements */
    uint32_t elements;
    int link_count;
    struct tutti_nccl_link {
        int gpu;
        long class;      /* of the far end, or 0 if the file gives none */
        char target[20]; /* empty if it is no PCI address */
    } links[TUTTI_GPU_LIMIT * 36];
};

TUTTI_MUST_CHECK tutti_status tutti_nccl_reader_open(struct tutti_nccl_reader *reader,
                                                     const char *element, const char **attributes,
                                                     struct tutti_error *error);
void tutti_nccl_reader_close(struct tutti_nccl_reader *reader, const char *element);
