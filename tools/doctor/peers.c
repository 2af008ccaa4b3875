/* Peer access, by writes that are read back. The driver can grant access that does not work. */
#include "base/descriptors.h"
#include "base/system.h"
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

struct tally {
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

static tutti_status fill(const struct gpu *gpu, char *at, unsigned char value, size_t bytes,
                         struct tutti_error *error)
{
    TUTTI_TRY_CUDA(error, cuMemsetD8Async, (CUdeviceptr)at, value, bytes, gpu->stream);
    return TUTTI_CUDA(error, cuStreamSynchronize, gpu->stream);
}

static tutti_status copy(const struct gpu *gpu, void *to, const void *from, size_t bytes,
                         struct tutti_error *error)
{
    TUTTI_TRY_CUDA(error, cuMemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, bytes, gpu->stream);
    return TUTTI_CUDA(error, cuStreamSynchronize, gpu->stream);
}

static tutti_status map_and_write(const struct gpu *writer, int descriptor, size_t bytes,
                                  struct tutti_mapping *remote, struct tutti_error *error)
{
    char *source = writer->mapping.base + WRITTEN_BYTES;
    TUTTI_TRY_CUDA(error, cuCtxSetCurrent, writer->context);
    TUTTI_TRY(tutti_mapping_reserve(remote, writer->ordinal, 1, bytes, error));
    TUTTI_TRY(tutti_mapping_import(remote, 0, descriptor, error));
    TUTTI_TRY(fill(writer, remote->base, MARK, PART_BYTES, error));
    TUTTI_TRY(fill(writer, source, MARK, PART_BYTES, error));
    return copy(writer, remote->base + PART_BYTES, source, PART_BYTES, error);
}

/* The writer gets at the memory as a rank gets at a peer's heap. Only the holder reads it. */
static tutti_status write_and_read(const struct gpu *writer, const struct gpu *holder,
                                   unsigned char *found, struct tutti_error *error)
{
    struct tutti_mapping remote = {0};
    int descriptor;
    TUTTI_TRY_CUDA(error, cuCtxSetCurrent, holder->context);
    TUTTI_TRY(fill(holder, holder->mapping.base, 0, WRITTEN_BYTES, error));
    TUTTI_TRY(tutti_segment_export(&holder->segment, &descriptor, error));
    tutti_status status = map_and_write(writer, descriptor, holder->segment.bytes, &remote, error);
    tutti_mapping_release(&remote);
    tutti_close(&descriptor);
    TUTTI_TRY(status);
    TUTTI_TRY_CUDA(error, cuCtxSetCurrent, holder->context);
    return copy(holder, found, holder->mapping.base, WRITTEN_BYTES, error);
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

static void tally_pair(struct findings *findings, struct tally *tallies, const struct gpu *writer,
                       const struct gpu *holder)
{
    struct tutti_error error = {TUTTI_OK, ""};
    findings_begin(findings, "peer access", "writing from GPU %d to GPU %d", writer->ordinal,
                   holder->ordinal);
    struct tally *tally = &tallies[try_pair(writer, holder, &error)];
    if (tally->count++ == 0) {
        tally->cause = error;
    }
    list_append(tally->pairs, sizeof tally->pairs, "%d->%d", writer->ordinal, holder->ordinal);
}

static void report(struct findings *findings, const struct tally *tallies, int gpus)
{
    int pairs = gpus > 1 ? gpus * (gpus - 1) : 1;
    if (tallies[ARRIVED].count > 0 && gpus == 1) {
        findings_ok(findings, "one GPU; writes to memory that it shares by descriptor arrived");
    } else if (tallies[ARRIVED].count > 0) {
        findings_ok(findings, "writes arrived for %d of %d ordered pairs", tallies[ARRIVED].count,
                    pairs);
    }
    if (tallies[DENIED].count > 0) {
        findings_note(findings, denied_remedy,
                      "%d of %d ordered pairs have none, and talk through host memory: %s",
                      tallies[DENIED].count, pairs, tallies[DENIED].pairs);
    }
    if (tallies[LOST].count > 0) {
        findings_problem(findings, lost_remedy,
                         "it is granted, but writes were lost for %d of %d ordered pairs: %s",
                         tallies[LOST].count, pairs, tallies[LOST].pairs);
    }
    if (tallies[FAILED].count > 0) {
        findings_problem(findings, failed_remedy, "%s, and %d of %d ordered pairs failed: %s",
                         tallies[FAILED].cause.text, tallies[FAILED].count, pairs,
                         tallies[FAILED].pairs);
    }
}

void check_peers(struct findings *findings, const struct gpu *gpus, int count)
{
    struct tally tallies[OUTCOMES] = {0};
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
                tally_pair(findings, tallies, &gpus[writer], &gpus[holder]);
            }
        }
    }
    report(findings, tallies, count);
}
