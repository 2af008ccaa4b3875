/* Peer access, by writes that are read back. The driver can grant access that does not work. */
#include "base/descriptors.h"
#include "ipc/memory/handle.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/gpus.h"

/* The start of a GPU's memory has a part for a peer to fill, one for a peer to copy to, and the
 * source of its own copies. A fill and a copy take different engines. */
enum {
    PART_BYTES = 4096,
    WRITTEN_BYTES = 2 * PART_BYTES,
    MARK = 0xa5
};

enum outcome {
    ARRIVED,
    DENIED,
    LOST,
    FAILED,
    OUTCOMES
};

/* The ordered pairs of GPUs that had one outcome. */
struct pair_list {
    int count;
    char pairs[160];
    struct tutti_error cause; /* of the first */
};

static const char denied_remedy[] =
    "Keep each communicator to GPUs that reach each other; tutti topo shows which do.";
static const char lost_remedy[] =
    "Turn off ACS on the PCIe switches, and turn off the IOMMU or boot with iommu=pt. Until then, "
    "set NCCL_P2P_DISABLE=1.";
static const char failed_remedy[] =
    "Look in dmesg for Xid errors, and at nvidia-smi nvlink --status. Until it is mended, set "
    "NCCL_P2P_DISABLE=1.";

static tutti_status map_and_write(const struct gpu *writer, const struct gpu *holder,
                                  int descriptor, struct tutti_import *remote,
                                  struct tutti_error *error)
{
    char *source = writer->mapping.base + WRITTEN_BYTES;
    struct tutti_handle handle;
    TUTTI_TRY_CUDA(error, cuCtxSetCurrent, writer->context);
    handle = tutti_handle_of_segment(&holder->segment, 0, WRITTEN_BYTES);
    TUTTI_TRY(tutti_import_open(remote, writer->ordinal, &handle, descriptor, error));
    TUTTI_TRY(tutti_cuda_fill(writer->stream, remote->address, MARK, PART_BYTES, error));
    TUTTI_TRY(tutti_cuda_fill(writer->stream, source, MARK, PART_BYTES, error));
    return tutti_cuda_copy(writer->stream, remote->address + PART_BYTES, source, PART_BYTES, error);
}

/* The writer imports the memory as a rank imports a peer's. Only the holder reads it. */
static tutti_status write_and_read(const struct gpu *writer, const struct gpu *holder,
                                   unsigned char *found, struct tutti_error *error)
{
    struct tutti_import remote = {0};
    int descriptor;
    TUTTI_TRY_CUDA(error, cuCtxSetCurrent, holder->context);
    TUTTI_TRY(tutti_cuda_fill(holder->stream, holder->mapping.base, 0, WRITTEN_BYTES, error));
    TUTTI_TRY(tutti_segment_export(&holder->segment, &descriptor, error));
    tutti_status status = map_and_write(writer, holder, descriptor, &remote, error);
    tutti_import_close(&remote);
    tutti_close(&descriptor);
    TUTTI_TRY(status);
    TUTTI_TRY_CUDA(error, cuCtxSetCurrent, holder->context);
    return tutti_cuda_copy(holder->stream, found, holder->mapping.base, WRITTEN_BYTES, error);
}

static enum outcome try_pair(const struct gpu *writer, const struct gpu *holder,
                             struct tutti_error *error)
{
    unsigned char found[WRITTEN_BYTES] = {0};
    int allowed = 1;
    if (writer != holder && TUTTI_CUDA(error, cuDeviceCanAccessPeer, &allowed, writer->ordinal,
                                       holder->ordinal) != TUTTI_OK) {
        return FAILED;
    }
    if (!allowed) {
        return DENIED;
    }
    if (write_and_read(writer, holder, found, error) != TUTTI_OK) {
        return FAILED;
    }
    for (size_t at = 0; at < sizeof found; at++) {
        if (found[at] != MARK) {
            return LOST;
        }
    }
    return ARRIVED;
}

static void record_pair(struct findings *findings, struct pair_list *lists,
                        const struct gpu *writer, const struct gpu *holder)
{
    struct tutti_error error = {TUTTI_OK, ""};
    findings_begin(findings, "peer access", "writing from GPU %d to GPU %d", writer->ordinal,
                   holder->ordinal);
    struct pair_list *list = &lists[try_pair(writer, holder, &error)];
    if (list->count++ == 0) {
        list->cause = error;
    }
    list_append(list->pairs, sizeof list->pairs, "%d->%d", writer->ordinal, holder->ordinal);
}

static void report(struct findings *findings, const struct pair_list *lists, int gpus)
{
    int pairs = gpus > 1 ? gpus * (gpus - 1) : 1;
    if (lists[ARRIVED].count > 0 && gpus == 1) {
        findings_ok(findings, "one GPU; writes to memory that it shares by descriptor arrived");
    } else if (lists[ARRIVED].count > 0) {
        findings_ok(findings, "writes arrived for %d of %d ordered pairs", lists[ARRIVED].count,
                    pairs);
    }
    if (lists[DENIED].count > 0) {
        findings_note(findings, denied_remedy,
                      "%d of %d ordered pairs have none, and talk through host memory: %s",
                      lists[DENIED].count, pairs, lists[DENIED].pairs);
    }
    if (lists[LOST].count > 0) {
        findings_problem(findings, lost_remedy,
                         "it is granted, but writes were lost for %d of %d ordered pairs: %s",
                         lists[LOST].count, pairs, lists[LOST].pairs);
    }
    if (lists[FAILED].count > 0) {
        findings_problem(findings, failed_remedy, "%s, and %d of %d ordered pairs failed: %s",
                         lists[FAILED].cause.text, lists[FAILED].count, pairs, lists[FAILED].pairs);
    }
}

void check_peers(struct findings *findings, const struct gpu *gpus, int count)
{
    struct pair_list lists[OUTCOMES] = {0};
    findings_begin(findings, "peer access", "reading the settings");
    if (tutti_setting_value(TUTTI_SET_P2P_DISABLE)) {
        findings_note(findings, "Unset it, unless peer access is known to be broken.",
                      "%s is set, so ranks talk through host memory",
                      tutti_setting_name(TUTTI_SET_P2P_DISABLE));
        return;
    }
    for (int writer = 0; writer < count; writer++) {
        for (int holder = 0; holder < count; holder++) {
            /* The ranks on a lone GPU share its memory in the same way. */
            if (writer != holder || count == 1) {
                record_pair(findings, lists, &gpus[writer], &gpus[holder]);
            }
        }
    }
    report(findings, lists, count);
}
