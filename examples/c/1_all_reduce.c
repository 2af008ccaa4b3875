/* Four processes sum their numbers, on the CPU.
 *
 *   cc 1_all_reduce.c $(pkg-config --cflags --libs tutti) && ./a.out
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <tutti.h>

enum {
    RANKS = 4
};

static void check(tutti_status status)
{
    if (status != TUTTI_OK) {
        fprintf(stderr, "%s\n", tutti_last_error());
        exit(1);
    }
}

static int run_rank(const tutti_id *id, int rank)
{
    tutti_comm *comm;
    float number = (float)(rank + 1);
    float sum;
    check(tutti_comm_create(&comm, id, rank, RANKS, NULL));
    check(tutti_all_reduce(comm, &number, &sum, 1, TUTTI_FLOAT32, TUTTI_SUM, NULL));
    check(tutti_comm_destroy(comm));
    printf("rank %d: the sum is %g\n", rank, sum);
    return sum == 1 + 2 + 3 + 4 ? 0 : 1;
}

int main(void)
{
    tutti_id id;
    int failures = 0;
    setenv("TUTTI_BACKEND", "host", 1); /* the buffers are ordinary memory */
    check(tutti_id_create(&id));        /* a real job sends it to its ranks, as with MPI_Bcast */
    for (int rank = 0; rank < RANKS; rank++) {
        if (fork() == 0) {
            return run_rank(&id, rank);
        }
    }
    for (int status; wait(&status) > 0;) {
        failures += status != 0;
    }
    return failures;
}
