// Messages between buffers on a GPU, for a CUDA-aware MPI.
#include <mpi.h>

#include <cstdio>
#include <numeric>
#include <vector>

#include "gpu/driver_calls.hpp"

using namespace ferry::test;

int main(int count, char** arguments) {  // NOLINT(bugprone-exception-escape): a failure may end the test so
    start_cuda_on(0);
    MPI_Init(&count, &arguments);
    int rank = 0;
    int ranks = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const int previous = (rank + ranks - 1) % ranks;
    for (const int length : {1, 1000, 50000, 900000}) {
        std::vector<int> sent(length);
        std::vector<int> received(length);
        const std::size_t size = sent.size() * sizeof(int);
        std::iota(sent.begin(), sent.end(), rank);
        CUdeviceptr address = 0;
        must(DRIVER(cuMemAlloc)(&address, 2 * size));
        auto* const buffers = reinterpret_cast<int*>(address);
        copy_and_wait(buffers, sent.data(), size);
        MPI_Sendrecv(buffers, length, MPI_INT, (rank + 1) % ranks, 0, buffers + length, length, MPI_INT, previous, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        copy_and_wait(received.data(), buffers + length, size);
        std::iota(sent.begin(), sent.end(), previous);
        if (received != sent) {
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
        must(DRIVER(cuMemFree)(address));
    }
    MPI_Finalize();
    std::printf("rank %d finished\n", rank);
}
