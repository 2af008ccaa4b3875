/*
 * Parses the algSelection of a call's config.
 *
 * A selection is a union of terms joined by ",". A term is an intersection of tags joined by "+". A
 * tag stands for the algorithms whose names start with it, or after "^" for all the others. White
 * space and letter case do not count.
 */
#include "runtime/nccl/algorithms.h"

#include <ctype.h>
#include <stdint.h>
#include <string.h>
#include <strings.h>

/* NCCL's algorithms. In a set of them, bit i stands for names[i]. */
static const char *const names[] = {
    "NVLS_SIMPLE",
    "NVLSTREE_SIMPLE",
    "PAT_SIMPLE",
    "COLLNET_CHAIN_SIMPLE",
    "COLLNET_DIRECT_SIMPLE",
    "RING_LL",
    "RING_LL128",
    "RING_SIMPLE",
    "TREE_LL",
    "TREE_LL128",
    "TREE_SIMPLE",
    "GENK_RING_LL",
    "GENK_RING_LL128",
    "GENK_RING_SIMPLE",
    "GENK_TREE_LL",
    "GENK_TREE_LL128",
    "GENK_TREE_SIMPLE",
    "SYMK_AGxLL_R",
    "SYMK_AGxLLMC_R",
    "SYMK_LD",
    "SYMK_LDMC",
    "SYMK_LL",
    "SYMK_LLMC",
    "SYMK_RailA2A_LsaLD",
    "SYMK_RailA2A_LsaLDMC",
    "SYMK_RailRing_LsaSTMC",
    "SYMK_RSxLD_AGxST",
    "SYMK_RSxLDMC_AGxSTMC",
    "SYMK_RSxTmaLD_AGxTmaST",
    "SYMK_ST",
    "SYMK_STMC",
    "SYMK_TmaLD",
    "SYMK_TmaST",
    "SYMK_TmaSTMC",
};

enum {
    NAMES = sizeof names / sizeof *names,
    NVLS_BIT = 1,
    TAG_LIMIT = 32 /* longer than any name */
};

static const uint64_t every_algorithm = ((uint64_t)1 << NAMES) - 1;

/* Narrows a term by the tag in the first `length` characters. Returns false for an unknown tag. */
static bool apply_tag(const char *text, size_t length, uint64_t *term, bool *has_tags)
{
    char tag[TAG_LIMIT + 1] = "";
    size_t used = 0;
    uint64_t named = 0;
    for (size_t index = 0; index < length && used < TAG_LIMIT; index++) {
        if (!isspace((unsigned char)text[index])) {
            tag[used++] = text[index];
        }
    }
    if (used == 0) {
        return true;
    }
    bool negates = tag[0] == '^';
    for (int index = 0; index < NAMES && used > negates; index++) {
        named |= (uint64_t)(strncasecmp(names[index], tag + negates, used - negates) == 0) << index;
    }
    *term &= negates ? ~named : named;
    *has_tags = true;
    return named != 0;
}

bool nccl_parse_selection(const char *selection, bool *allows_nvls)
{
    uint64_t selected = 0;
    *allows_nvls = true;
    for (const char *at = selection; at != NULL && *at != '\0'; at += *at == ',') {
        uint64_t term = every_algorithm;
        bool has_tags = false;
        for (; *at != '\0' && *at != ','; at += *at == '+') {
            size_t length = strcspn(at, "+,");
            if (!apply_tag(at, length, &term, &has_tags) || term == 0) {
                return false;
            }
            at += length;
        }
        selected |= has_tags ? term : 0;
    }
    *allows_nvls = selected == 0 || (selected & NVLS_BIT) != 0;
    return true;
}
