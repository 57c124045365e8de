// Rank 0 waits a second for a message, which is long enough to be taken for a hang.
#include <unistd.h>

#include "mpi/world.hpp"

int main() {
    const World world;
    MPI_Barrier(MPI_COMM_WORLD);
    if (world.rank == 0) {
        MPI_Recv(nullptr, 0, MPI_INT, 1, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (world.rank == 1) {
        sleep(1);
        MPI_Send(nullptr, 0, MPI_INT, 0, 9, MPI_COMM_WORLD);
    }
}
