/* Joins the job of an MPI program twice over, between MPI's own collectives. */
#include <mpi.h>
#include <stdio.h>

#include <ferry/ferry.h>

int main(int argc, char** argv) {
    int rank = 0;
    int size = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int round = 0; round < 2; ++round) {
        ferry_context* context = NULL;
        int all[2] = {0};
        const int mine = 10 * round + rank;
        if (size != 2 || ferry_context_create(NULL, &context) != FERRY_DONE ||
            ferry_allgather(context, &mine, all, sizeof mine) != FERRY_DONE) {
            puts(ferry_last_error());
            return 1;
        }
        printf("%d is %u of %u: %d %d\n", rank, ferry_rank(context), ferry_size(context), all[0], all[1]);
        ferry_context_destroy(context);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
