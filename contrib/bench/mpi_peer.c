/* Usage: mpi_peer [BYTES LAPS]
 * What ferry_perf's ring_lat and tag_lat --untouched do, through MPI. It prints the nanoseconds that one message takes.
 * Without arguments it only starts and finishes. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 25, PAGE = 4096 };

static int ascending(const void* a, const void* b) {
    return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static char* allocate(int size) {
    const size_t length = ((size_t)size / PAGE + 1) * PAGE;
    char* const memory = aligned_alloc(PAGE, length);
    if (memory == NULL) {
        abort();
    }
    return memset(memory, 1, length);
}

/* A ping-pong is a ring of two. */
static void time_ring(int size, int laps) {
    int rank = 0;
    int ranks = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const int next = (rank + 1) % ranks;
    const int previous = (rank + ranks - 1) % ranks;
    char* const source = allocate(size);
    char* const destination = allocate(size);
    const int rounds = laps < ROUNDS ? laps : ROUNDS;
    const int laps_per_round = laps / rounds;
    double times[ROUNDS] = {0};
    for (int round = -2; round < rounds; ++round) {
        const double start = MPI_Wtime();
        for (int lap = 0; lap < laps_per_round; ++lap) {
            if (rank != 0) {
                MPI_Recv(destination, size, MPI_BYTE, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            }
            MPI_Send(source, size, MPI_BYTE, next, 0, MPI_COMM_WORLD);
            if (rank == 0) {
                MPI_Recv(destination, size, MPI_BYTE, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            }
        }
        times[round < 0 ? 0 : round] = (MPI_Wtime() - start) * 1e9 / laps_per_round / ranks;
    }
    qsort(times, (size_t)rounds, sizeof *times, ascending);
    if (rank == 0) {
        printf("%f\n", times[rounds / 2]);
    }
    free(source);
    free(destination);
}

int main(int count, char** words) {
    MPI_Init(&count, &words);
    if (count == 3) {
        time_ring((int)strtol(words[1], NULL, 10), (int)strtol(words[2], NULL, 10));
    }
    return MPI_Finalize();
}
