// Rank 1 is late three times: so late that rank 0's wait is taken for a hang, then for a flood that ends in a buffered
// send, and last for a send whose rank is in MPI_Finalize.
#include <unistd.h>

#include "mpi/world.hpp"

int main() {
    const Words large = pattern(1, 500'000);
    const int count = static_cast<int>(large.size());
    constexpr int flood = 20'000;  // more than a connection holds
    Words attached(large.size() + MPI_BSEND_OVERHEAD);
    const World world;
    MPI_Barrier(MPI_COMM_WORLD);
    if (world.rank == 0) {
        MPI_Recv(nullptr, 0, MPI_INT, 1, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Request request{};
        for (int index = 0; index < flood; ++index) {
            MPI_Isend(large.data(), 16, MPI_INT64_T, 1, 8, MPI_COMM_WORLD, &request);
            MPI_Request_free(&request);
        }
        MPI_Buffer_attach(attached.data(), static_cast<int>(attached.size() * sizeof attached[0]));
        MPI_Bsend(large.data(), count, MPI_INT64_T, 1, 9, MPI_COMM_WORLD);
        MPI_Isend(large.data(), count, MPI_INT64_T, 1, 9, MPI_COMM_WORLD, &request);
        MPI_Request_free(&request);
    } else if (world.rank == 1) {
        sleep(1);
        MPI_Send(nullptr, 0, MPI_INT, 0, 9, MPI_COMM_WORLD);
        usleep(500'000);
        Words received(count);
        for (int index = 0; index < flood; ++index) {
            MPI_Recv(received.data(), 16, MPI_INT64_T, 0, 8, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        MPI_Recv(received.data(), count, MPI_INT64_T, 0, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        require(received == large);
        received.assign(count, 0);
        usleep(500'000);
        MPI_Recv(received.data(), count, MPI_INT64_T, 0, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        require(received == large);
    }
}
