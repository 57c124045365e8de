// A runtime with a launcher of its own: it forks its ranks, and gives ferry an all-gather over shared memory.
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <functional>
#include <thread>

#include <ferry/ferry.hpp>

namespace {

constexpr std::uint32_t ranks = 3;

struct Board {
    void meet(const std::function<void()>& idle) {
        const std::uint64_t goal = (arrivals++ / ranks + 1) * ranks;
        while (arrivals < goal) {
            idle();  // so that ferry serves the ranks that are still at work
            std::this_thread::yield();
        }
    }

    void allgather(ferry::Rank rank, ferry::Bytes mine, std::span<std::byte> all, const std::function<void()>& idle) {
        for (std::size_t done = 0; done < mine.size(); done += notes[0].size()) {
            const std::size_t size = std::min(mine.size() - done, notes[0].size());
            std::copy_n(&mine[done], size, notes.at(rank).begin());
            meet(idle);
            for (ferry::Rank from = 0; from < ranks; ++from) {
                std::copy_n(notes.at(from).begin(), size, &all[from * mine.size() + done]);
            }
            meet(idle);
        }
    }

    std::atomic<std::uint64_t> arrivals;
    std::array<std::array<std::byte, 1024>, ranks> notes;
};

int run_rank(ferry::Rank rank, Board& board) try {
    const ferry::Bootstrap job{.rank = rank,
                               .size = ranks,
                               .job = static_cast<std::uint64_t>(getppid()),
                               .allgather = std::bind_front(&Board::allgather, &board, rank),
                               .local_size = ranks,
                               .local_rank = rank};
    ferry::Context context{{.bootstrap = job}};
    ferry::Worker worker{context};

    constexpr ferry::HandlerId greet{1};
    worker.on(greet, [&](const ferry::Message& message) {
        std::printf("rank %u is greeted by rank %u\n", rank, message.source().rank);
    });
    worker.wait(worker.request((rank + 1) % ranks, greet));
    context.barrier();
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}

}  // namespace

int main() {
    void* const memory = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        std::perror("mmap");
        return 1;
    }
    Board& board = *new (memory) Board{};
    for (ferry::Rank rank = 0; rank < ranks; ++rank) {
        if (fork() == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);  // the launcher leaves at the first failure, and takes the rest along
            return run_rank(rank, board);
        }
    }
    int status = 0;
    while (status == 0 && wait(&status) > 0) {
    }
    return status == 0 ? 0 : 1;
}
