#include "multinode/atlas.h"

#include <stdbool.h>
#include <stdlib.h>

/* Leaves each node's size in the place after it in `firsts`, and its lowest rank in `members`. */
static void seat_ranks(struct tutti_atlas *atlas, const uint64_t *keys, int most)
{
    int *sizes = atlas->firsts + 1;
    for (int rank = 0; rank < atlas->ranks; rank++) {
        int node = 0;
        while (
            node < atlas->nodes &&
            (sizes[node] == most || (keys != NULL && keys[atlas->members[node]] != keys[rank]))) {
            node++;
        }
        if (node == atlas->nodes) {
            atlas->members[atlas->nodes++] = rank;
        }
        atlas->seats[rank] = (struct tutti_seat){node, sizes[node]++};
    }
}

tutti_status tutti_atlas_draw(struct tutti_atlas *atlas, const uint64_t *keys, int ranks,
                              struct tutti_error *error)
{
    size_t count = (size_t)ranks;
    bool one_node = ranks <= TUTTI_NODE_RANKS;
    *atlas = (struct tutti_atlas){ranks,
                                  0,
                                  ranks,
                                  0,
                                  calloc(count, sizeof *atlas->seats),
                                  calloc(count, sizeof(int)),
                                  calloc(count + 1, sizeof(int))};
    if (atlas->seats == NULL || atlas->members == NULL || atlas->firsts == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    for (int rank = 0; rank < ranks && keys != NULL; rank++) {
        one_node &= keys[rank] == keys[0];
    }
    seat_ranks(atlas, keys, one_node ? TUTTI_NODE_RANKS : TUTTI_BRIDGED_NODE_RANKS);
    for (int node = 0; node < atlas->nodes; node++) {
        int size = atlas->firsts[node + 1];
        atlas->smallest = size < atlas->smallest ? size : atlas->smallest;
        atlas->largest = size > atlas->largest ? size : atlas->largest;
        atlas->firsts[node + 1] += atlas->firsts[node];
    }
    for (int rank = 0; rank < ranks; rank++) {
        atlas->members[atlas->firsts[atlas->seats[rank].node] + atlas->seats[rank].index] = rank;
    }
    if (atlas->nodes > TUTTI_NODE_LIMIT) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                          "the ranks are on %d nodes, and the limit is %d", atlas->nodes,
                          TUTTI_NODE_LIMIT);
    }
    return TUTTI_OK;
}

void tutti_atlas_release(struct tutti_atlas *atlas)
{
    free(atlas->seats);
    free(atlas->members);
    free(atlas->firsts);
    *atlas = (struct tutti_atlas){0};
}
