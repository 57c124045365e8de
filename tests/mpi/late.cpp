// Rank 1 is late twice: so late that rank 0's wait is taken for a hang, and then for a send whose rank has finalised.
#include <unistd.h>

#include "mpi/world.hpp"

int main() {
    const Words large = pattern(1, 500'000);
    const int count = static_cast<int>(large.size());
    const World world;
    MPI_Barrier(MPI_COMM_WORLD);
    if (world.rank == 0) {
        MPI_Recv(nullptr, 0, MPI_INT, 1, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Request request{};
        MPI_Isend(large.data(), count, MPI_INT64_T, 1, 9, MPI_COMM_WORLD, &request);
        MPI_Request_free(&request);
    } else if (world.rank == 1) {
        sleep(1);
        MPI_Send(nullptr, 0, MPI_INT, 0, 9, MPI_COMM_WORLD);
        sleep(1);
        Words received(count);
        MPI_Recv(received.data(), count, MPI_INT64_T, 0, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        require(received == large);
    }
}
