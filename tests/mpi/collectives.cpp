#include <functional>

#include "mpi/world.hpp"

namespace {

// The patterns of seed_of(0), seed_of(1) and so on, end to end.
Words joined(int parts, int count, const auto& seed_of) {
    Words all;
    for (int part = 0; part < parts; ++part) {
        const Words words = pattern(seed_of(part), count);
        all.insert(all.end(), words.begin(), words.end());
    }
    return all;
}

Words sum_of_first(int ranks, int count) {
    Words sum(count);
    for (int rank = 0; rank < ranks; ++rank) {
        for (int index = 0; const std::int64_t word : pattern(rank, count)) {
            sum[index++] += word;
        }
    }
    return sum;
}

void run_all(MPI_Comm group, int count) {
    int rank = 0;
    int size = 0;
    MPI_Comm_rank(group, &rank);
    MPI_Comm_size(group, &size);
    const int root = count % size;
    const Words mine = pattern(rank, count);
    const Words everyones = joined(size, count, std::identity{});

    Words one = mine;
    MPI_Bcast(one.data(), count, MPI_INT64_T, root, group);
    require(one == pattern(root, count));
    MPI_Scatter(everyones.data(), count, MPI_INT64_T, one.data(), count, MPI_INT64_T, root, group);
    require(one == mine);
    MPI_Scan(mine.data(), one.data(), count, MPI_INT64_T, MPI_SUM, group);
    require(one == sum_of_first(rank + 1, count));
    MPI_Reduce(mine.data(), one.data(), count, MPI_INT64_T, MPI_MAX, root, group);
    require(rank != root || one == pattern(size - 1, count));
    MPI_Allreduce(mine.data(), one.data(), count, MPI_INT64_T, MPI_SUM, group);
    require(one == sum_of_first(size, count));

    Words all(everyones.size());
    MPI_Allgather(mine.data(), count, MPI_INT64_T, all.data(), count, MPI_INT64_T, group);
    require(all == everyones);

    // A non-blocking one, with a blocking one in its midst.
    const Words outgoing = joined(size, count, [&](int to) { return rank * size + to; });
    MPI_Request request{};
    MPI_Ialltoall(outgoing.data(), count, MPI_INT64_T, all.data(), count, MPI_INT64_T, group, &request);
    MPI_Barrier(group);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    require(all == joined(size, count, [&](int from) { return from * size + rank; }));
}

}  // namespace

int main() {
    const World world;
    MPI_Comm half{};
    MPI_Comm_split(MPI_COMM_WORLD, world.rank % 2, -world.rank, &half);
    for (const int count : {1, 30, 1001, 5002, 70'003}) {
        run_all(MPI_COMM_WORLD, count);
        run_all(half, count);
    }
    MPI_Comm_free(&half);
}
