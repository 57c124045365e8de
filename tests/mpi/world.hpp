// What the MPI programs share. They know nothing of ferry, and pass on any correct MPI.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

using Words = std::vector<std::int64_t>;

inline void require(bool holds, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    if (!holds) {
        std::fprintf(stderr, "%s:%d: wrong result\n", file, line);
        std::abort();
    }
}

/// Different for every seed and place.
inline Words pattern(std::int64_t seed, int count) {
    Words words(count);
    for (int index = 0; index < count; ++index) {
        words[index] = ((seed + 1) << 32) + index;
    }
    return words;
}

struct World {
    explicit World(int threads = MPI_THREAD_SINGLE) {
        int provided = 0;
        MPI_Init_thread(nullptr, nullptr, threads, &provided);
        require(provided >= threads);
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        MPI_Comm_size(MPI_COMM_WORLD, &size);
        next = (rank + 1) % size;
        previous = (rank + size - 1) % size;
    }
    World(const World&) = delete;
    World& operator=(const World&) = delete;
    ~World() {
        MPI_Finalize();
        std::printf("rank %d finished\n", rank);
    }

    int rank = 0;
    int size = 0;
    int next = 0;
    int previous = 0;
};
