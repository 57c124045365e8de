// Windows on the program's own memory, which Open MPI cannot share by itself, under every kind of synchronisation.
#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "mpi/world.hpp"

namespace {

constexpr int capacity = 40'000;

struct Window {
    Window() {
        MPI_Win_create(words.data(), capacity * sizeof(std::int64_t), sizeof(std::int64_t), MPI_INFO_NULL,
                       MPI_COMM_WORLD, &handle);
    }
    /// In Open MPI's memory instead, which it shares within a node.
    explicit Window(MPI_Aint bytes) {
        std::byte* memory = nullptr;
        MPI_Win_allocate(bytes, sizeof(std::int64_t), MPI_INFO_NULL, MPI_COMM_WORLD, static_cast<void*>(&memory),
                         &handle);
        std::fill_n(memory, bytes, std::byte{});
        MPI_Barrier(MPI_COMM_WORLD);
    }
    Window(const Window&) = delete;
    Window& operator=(const Window&) = delete;
    ~Window() { MPI_Win_free(&handle); }

    void put(const Words& source, int rank) const {
        const int count = static_cast<int>(source.size());
        MPI_Put(source.data(), count, MPI_INT64_T, rank, 1, count, MPI_INT64_T, handle);
    }
    void get(Words& destination, int rank) const {
        const int count = static_cast<int>(destination.size());
        MPI_Get(destination.data(), count, MPI_INT64_T, rank, 1, count, MPI_INT64_T, handle);
    }
    /// And nothing around it.
    [[nodiscard]] bool holds(const Words& wanted) const {
        return std::equal(wanted.begin(), wanted.end(), &words[1]) && words[0] == 0 && words[1 + wanted.size()] == 0;
    }

    Words words = Words(capacity);
    MPI_Win handle{};
};

void fences(const World& world, int count) {
    const Window window;
    const Words mine = pattern(world.rank, count);
    Words back(count);
    MPI_Win_fence(0, window.handle);
    window.put(mine, world.next);
    MPI_Win_fence(0, window.handle);
    require(window.holds(pattern(world.previous, count)));
    window.get(back, world.next);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window.handle);
    require(back == mine);
}

MPI_Group group_of(int rank) {
    MPI_Group all{};
    MPI_Group one{};
    MPI_Comm_group(MPI_COMM_WORLD, &all);
    MPI_Group_incl(all, 1, &rank, &one);
    MPI_Group_free(&all);
    return one;
}

void post_start_complete_wait(const World& world, int count) {
    const Window window;
    MPI_Group origin = group_of(world.previous);
    MPI_Group target = group_of(world.next);
    for (int round = 0; round < 4; ++round) {
        const Words mine = pattern(world.rank + 100 * round, count);
        MPI_Win_post(origin, 0, window.handle);
        MPI_Win_start(target, 0, window.handle);
        window.put(mine, world.next);
        MPI_Win_complete(window.handle);
        for (int ended = 0; round % 2 == 1 && ended == 0;) {
            MPI_Win_test(window.handle, &ended);
        }
        if (round % 2 == 0) {
            MPI_Win_wait(window.handle);
        }
        require(window.holds(pattern(world.previous + 100 * round, count)));
    }
    MPI_Group_free(&origin);
    MPI_Group_free(&target);
}

// Only the lock keeps these increments apart.
void locks(const World& world, int count) {
    constexpr int rounds = 5;
    const Window window;
    Words copy(count);
    for (int round = 0; round < rounds; ++round) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window.handle);
        window.get(copy, 0);
        MPI_Win_flush(0, window.handle);  // osc/pt2pt's local flush returns before a get has ended, on any BTL
        std::ranges::for_each(copy, [](std::int64_t& word) { ++word; });
        window.put(copy, 0);
        MPI_Win_unlock(0, window.handle);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window.handle);
    window.get(copy, 0);
    MPI_Win_unlock(0, window.handle);
    require(copy == Words(count, std::int64_t{rounds} * world.size));
}

void flushes_and_requests(const World& world, int count) {
    const Window window;
    const Words mine = pattern(world.rank, count);
    Words back(count);
    MPI_Request request{};
    MPI_Win_lock_all(0, window.handle);
    MPI_Rput(mine.data(), count, MPI_INT64_T, world.next, 1, count, MPI_INT64_T, window.handle, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_flush(world.next, window.handle);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(window.handle);
    require(window.holds(pattern(world.previous, count)));
    MPI_Rget(back.data(), count, MPI_INT64_T, world.next, 1, count, MPI_INT64_T, window.handle, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    require(back == mine);
    MPI_Barrier(MPI_COMM_WORLD);

    const Words later = pattern(world.rank + 100, count);
    window.put(later, world.next);
    MPI_Win_flush_all(window.handle);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(window.handle);
    require(window.holds(pattern(world.previous + 100, count)));
    MPI_Win_unlock_all(window.handle);
}

// The target's send cannot end before the origin's access has.
void a_target_that_waits_for_its_send_still_serves(const World& world, int count) {
    const Window window;
    const Words mine = pattern(1, count);
    if (world.rank == 0) {
        MPI_Ssend(nullptr, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window.handle);
        require(window.holds(mine));
        MPI_Win_unlock(0, window.handle);
    } else if (world.rank == 1) {
        MPI_Probe(0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window.handle);
        window.put(mine, 0);
        MPI_Win_unlock(0, window.handle);
        MPI_Recv(nullptr, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

void a_target_that_polls_its_own_window_still_serves(const World& world) {
    const Window window;
    const Words flag{7};
    MPI_Win_lock_all(0, window.handle);
    if (world.rank == 0) {
        MPI_Accumulate(flag.data(), 1, MPI_INT64_T, 1, 1, 1, MPI_INT64_T, MPI_REPLACE, window.handle);
        MPI_Win_flush(1, window.handle);
    }
    for (Words seen(1); world.rank == 1 && seen != flag;) {
        window.get(seen, 1);
        MPI_Win_flush(1, window.handle);
    }
    MPI_Win_unlock_all(window.handle);
}

void accumulations(const World& world, int count) {
    const Window window;
    const Words mine(count, world.rank + 1);
    MPI_Win_fence(0, window.handle);
    for (int rank = 0; rank < world.size; ++rank) {
        MPI_Accumulate(mine.data(), count, MPI_INT64_T, rank, 1, count, MPI_INT64_T, MPI_SUM, window.handle);
    }
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window.handle);
    require(window.holds(Words(count, world.size * (world.size + 1) / 2)));
}

template <class Word>
void every_ticket_is_drawn_once(const World& world, MPI_Datatype type, const Window& window) {
    constexpr int rounds = 20;
    const Word one = 1;
    std::vector<Word> added(rounds);
    std::vector<Word> swapped(rounds);
    MPI_Win_lock_all(0, window.handle);
    for (int round = 0; round < rounds; ++round) {
        MPI_Fetch_and_op(&one, &added[round], type, world.size - 1, 0, MPI_SUM, window.handle);
        MPI_Win_flush(world.size - 1, window.handle);
        for (Word seen = -1; seen != swapped[round];) {
            swapped[round] = std::max<Word>(seen, 0);
            const Word successor = swapped[round] + 1;
            MPI_Compare_and_swap(&successor, &swapped[round], &seen, type, 0, 1, window.handle);
            MPI_Win_flush(0, window.handle);
        }
    }
    MPI_Win_unlock_all(window.handle);
    for (const std::vector<Word>& mine : {added, swapped}) {
        std::vector<Word> all(mine.size() * world.size);
        std::vector<Word> wanted = all;
        MPI_Allgather(mine.data(), rounds, type, all.data(), rounds, type, MPI_COMM_WORLD);
        std::ranges::sort(all);
        std::iota(wanted.begin(), wanted.end(), 0);
        require(all == wanted);
    }
}

void constants_and_misaligned_words(const World& world) {
    static constexpr std::array<std::int32_t, 3> constants{7, 8, 9};
    MPI_Win window{};
    MPI_Win_create(const_cast<std::int32_t*>(constants.data()), sizeof constants, 4, MPI_INFO_NULL, MPI_COMM_WORLD,
                   &window);
    std::int32_t last = 0;
    MPI_Win_fence(0, window);
    MPI_Get(&last, 1, MPI_INT32_T, world.next, 2, 1, MPI_INT32_T, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    require(last == 9);
    MPI_Win_free(&window);

    alignas(8) std::array<std::byte, 12> packed{};
    MPI_Win_create(packed.data(), sizeof packed, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    const std::int64_t large = std::int64_t{1} << 40U | 5;
    MPI_Win_fence(0, window);
    MPI_Accumulate(&large, 1, MPI_INT64_T, world.next, 4, 1, MPI_INT64_T, MPI_SUM, window);
    MPI_Accumulate(&large, 1, MPI_INT64_T, world.next, 4, 1, MPI_INT64_T, MPI_SUM, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    std::int64_t sum = 0;
    std::memcpy(&sum, &packed[4], sizeof sum);
    require(sum == 2 * large);
    MPI_Win_free(&window);
}

void neighbours_share_memory(MPI_Comm node, int neighbours) {
    int rank = 0;
    MPI_Comm_rank(node, &rank);
    std::int64_t* word = nullptr;
    MPI_Win window{};
    MPI_Win_allocate_shared(sizeof *word, sizeof *word, MPI_INFO_NULL, node, static_cast<void*>(&word), &window);
    MPI_Win_fence(0, window);
    *word = rank + 1;
    MPI_Win_fence(0, window);
    MPI_Aint size = 0;
    int unit = 0;
    MPI_Win_shared_query(window, neighbours - 1, &size, &unit, static_cast<void*>(&word));
    require(*word == neighbours);
    MPI_Win_free(&window);
}

void scattered_into_a_dynamic_window(const World& world) {
    constexpr int count = 100;
    Words words(2 * std::size_t{count});
    MPI_Win window{};
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_attach(window, words.data(), sizeof(std::int64_t) * 2 * count);
    MPI_Aint address = 0;
    MPI_Get_address(words.data(), &address);
    MPI_Sendrecv_replace(&address, 1, MPI_AINT, world.previous, 0, world.next, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Datatype every_other{};
    MPI_Type_vector(count, 1, 2, MPI_INT64_T, &every_other);
    MPI_Type_commit(&every_other);
    const Words mine = pattern(world.rank, count);
    MPI_Win_fence(0, window);
    MPI_Put(mine.data(), count, MPI_INT64_T, world.next, address, 1, every_other, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    for (std::size_t index = 0; const std::int64_t word : pattern(world.previous, count)) {
        require(words[index] == word && words[index + 1] == 0);
        index += 2;
    }
    MPI_Type_free(&every_other);
    MPI_Win_detach(window, words.data());
    MPI_Win_free(&window);
}

}  // namespace

// Given an argument, it leaves out dynamic windows.
int main(int arguments, char** /*words*/) {
    const World world;
    for (const int count : {1, 700, capacity - 2}) {
        fences(world, count);
        post_start_complete_wait(world, count);
        locks(world, count);
        flushes_and_requests(world, count);
        a_target_that_waits_for_its_send_still_serves(world, count);
        accumulations(world, count);
    }
    every_ticket_is_drawn_once<std::int64_t>(world, MPI_INT64_T, Window{});
    every_ticket_is_drawn_once<std::int64_t>(world, MPI_INT64_T, Window{16});
    every_ticket_is_drawn_once<std::int32_t>(world, MPI_INT32_T, Window{});
    a_target_that_polls_its_own_window_still_serves(world);
    constants_and_misaligned_words(world);
    MPI_Comm node{};
    int neighbours = 0;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    neighbours_share_memory(node, neighbours);
    MPI_Comm_free(&node);
    if (arguments == 1) {
        scattered_into_a_dynamic_window(world);
    }
}
