// Under MPI_THREAD_MULTIPLE, each thread sends, reduces and accesses a window while the others do.
#include <thread>

#include "mpi/world.hpp"

namespace {

constexpr int threads = 3;
constexpr int rounds = 40;
constexpr int share = 3000;  // of the window, for each thread

void work(const World& world, int thread, MPI_Comm own, MPI_Win window) {
    for (int round = 0; round < rounds; ++round) {
        const auto seed_of = [&](int rank) { return (round * threads + thread) * world.size + rank; };
        const int count = round % 8 == 0 ? 30'000 : 1 + round * round;
        const Words mine = pattern(seed_of(world.rank), count);
        Words received(count);
        MPI_Sendrecv(mine.data(), count, MPI_INT64_T, world.next, thread, received.data(), count, MPI_INT64_T,
                     world.previous, thread, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        require(received == pattern(seed_of(world.previous), count));

        int sum = round;
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, own);
        require(sum == round * world.size);

        const int length = std::min(count, share);
        const MPI_Aint place = MPI_Aint{thread} * share;
        MPI_Put(mine.data(), length, MPI_INT64_T, world.next, place, length, MPI_INT64_T, window);
        MPI_Win_flush(world.next, window);
        received.assign(length, 0);
        MPI_Get(received.data(), length, MPI_INT64_T, world.next, place, length, MPI_INT64_T, window);
        MPI_Win_flush(world.next, window);
        require(received == pattern(seed_of(world.rank), length));
    }
}

}  // namespace

int main() {
    const World world{MPI_THREAD_MULTIPLE};
    Words words(std::size_t{threads} * share);
    MPI_Win window{};
    MPI_Win_create(words.data(), sizeof(std::int64_t) * threads * share, sizeof(std::int64_t), MPI_INFO_NULL,
                   MPI_COMM_WORLD, &window);
    std::vector<MPI_Comm> groups(threads);
    for (MPI_Comm& group : groups) {
        MPI_Comm_dup(MPI_COMM_WORLD, &group);
    }
    MPI_Win_lock_all(0, window);
    {
        std::vector<std::jthread> running;
        running.reserve(threads);
        for (int thread = 0; thread < threads; ++thread) {
            running.emplace_back(work, std::cref(world), thread, groups[thread], window);
        }
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    for (MPI_Comm& group : groups) {
        MPI_Comm_free(&group);
    }
}
