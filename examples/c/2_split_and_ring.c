/* Six threads split into two communicators, and pass their ranks round a ring in each, on the CPU.
 *
 *   cc 2_split_and_ring.c -pthread $(pkg-config --cflags --libs tutti) && ./a.out
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include <tutti.h>

#define CHECK(call) ((call) == TUTTI_OK ? (void)0 : (puts(tutti_last_error()), exit(1)))

enum {
    COLORS = 2,
    RING_RANKS = 3,
    RANKS = COLORS * RING_RANKS
};

static tutti_id id;

static void *run_rank(void *argument)
{
    int rank = *(int *)argument;
    int position = rank / COLORS;
    int received;
    tutti_comm *all;
    tutti_comm *ring;
    CHECK(tutti_comm_create(&all, &id, rank, RANKS, NULL));
    CHECK(tutti_comm_split(all, rank % COLORS, position, NULL, &ring));

    /* In a group the two progress together, so no size of message can deadlock the ring. */
    CHECK(tutti_group_begin());
    CHECK(tutti_send(ring, &rank, 1, TUTTI_INT32, (position + 1) % RING_RANKS, NULL));
    CHECK(tutti_receive(ring, &received, 1, TUTTI_INT32, (position + RING_RANKS - 1) % RING_RANKS,
                        NULL));
    CHECK(tutti_group_end());

    printf("rank %d has heard from rank %d\n", rank, received);
    CHECK(tutti_comm_destroy(ring));
    CHECK(tutti_comm_destroy(all));
    return NULL;
}

int main(void)
{
    pthread_t threads[RANKS];
    int ranks[RANKS];
    setenv("TUTTI_BACKEND", "host", 1);
    CHECK(tutti_id_create(&id));
    for (int rank = 0; rank < RANKS; rank++) {
        ranks[rank] = rank;
        pthread_create(&threads[rank], NULL, run_rank, &ranks[rank]);
    }
    for (int rank = 0; rank < RANKS; rank++) {
        pthread_join(threads[rank], NULL);
    }
    return 0;
}
