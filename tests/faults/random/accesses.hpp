// What a player of the random mix does to the windows of the others, and what it may expect.
#pragma once

#include <poll.h>

#include <list>
#include <set>

#include "faults/random/windows.hpp"

namespace ferry::test::mix {

/// Holds up the thread that made it, between any two instructions. Unlike a pause from outside, it can aim at a copy.
class Tripwire {
public:
    Tripwire() {
        static_cast<void>(std::signal(SIGUSR1, [](int) {
            const int saved = errno;
            poll(nullptr, 0, 1);
            errno = saved;
        }));
        sigevent event{.sigev_signo = SIGUSR1, .sigev_notify = SIGEV_THREAD_ID};
        event._sigev_un._tid = gettid();
        if (timer_create(CLOCK_MONOTONIC, &event, &timer_) != 0) {
            kit::throw_errno("cannot make a timer");
        }
    }
    Tripwire(const Tripwire&) = delete;
    Tripwire& operator=(const Tripwire&) = delete;
    ~Tripwire() { timer_delete(timer_); }

    void trip_in(std::size_t nanoseconds) const {
        const itimerspec once{{}, {0, static_cast<long>(nanoseconds)}};
        timer_settime(timer_, 0, &once, nullptr);
    }

private:
    timer_t timer_{};
};

class Accesses {
public:
    Accesses(Player& player, Directories& directories)
        : player_{player}, directories_{directories}, dice_{player.table.seed} {}

    void start_one(std::size_t to, Dice& dice) {
        check_ended_windows();
        const Window* window = pick_window(directories_[to], dice);
        if (window == nullptr) {
            return;
        }
        const bool counts = (window->access & FERRY_ACCESS_ATOMIC) != 0 && dice.one_in(4);
        const std::size_t lane = (player_.me + most_players - to - 1) % most_players;
        Cell& cell = cell_of(*window, counts ? the_counter : lane * cells_each + dice.below(cells_each));
        if (cell.awaited_flush != 0) {
            flush(to);
            return;
        }
        if (cell.busy || cell.awaits_landing()) {
            return;
        }
        cell.busy = true;
        cell.stale = window->state == State::ended;
        if (counts) {
            count(cell, dice);
        } else if (window->access == FERRY_ACCESS_READ || (window->access != FERRY_ACCESS_WRITE && dice.one_in(3))) {
            get(cell, dice);
        } else if (dice.one_in(3)) {
            land(cell, dice);
        } else {
            put(cell, dice);
        }
    }

    void flush(std::size_t to) {
        const std::size_t number = ++flushes_;
        const auto attempt = [&](ferry_completion* completion) {
            return ferry_flush(player_.worker, player_.peers[to].rank, completion);
        };
        player_.post("a flush", to, {}, attempt, [=, this](ferry_status status) {
            if (status != FERRY_DONE) {
                return is_late_refusal(to, status);
            }
            for (Cell& cell : cells_) {
                if (cell.window.owner == to && cell.awaited_flush != 0 && cell.awaited_flush <= number) {
                    cell.awaited_flush = 0;
                    cell.known &= cell.window.state == State::open;
                }
            }
            return true;
        });
    }

    /// A write that asks for local completion may be reported done, and be refused afterwards.
    [[nodiscard]] bool is_late_refusal(std::size_t to, ferry_status status) const {
        const auto may_refuse = [&](const Window* window) {
            return window->owner == to && window->state != State::open;
        };
        return (status == FERRY_ERR_BAD_KEY || (status == FERRY_ERR_MISUSE && component_under_test() == "ugni")) &&
               std::ranges::any_of(written_locally_, may_refuse);
    }

    /// Each write that succeeded, however narrowly, must have been there when its window ended.
    void check_ended_windows() {
        cells_.remove_if([&](const Cell& cell) {
            if (cell.busy || cell.window.state != State::ended) {
                return false;
            }
            if (cell.known && cell.awaited_flush == 0 && !cell.awaits_landing()) {
                player_.require(cell.index == the_counter ? my_count(cell.window.last_counter) == cell.count
                                                          : cell.window.last_hashes[cell.index] == hash_of(cell.bytes),
                                "a window that has ended did not hold what was written to it with success");
            }
            return true;
        });
    }

private:
    static constexpr std::size_t the_counter = cells_in_window;

    /// This player's model of a cell, or of its part of the counter.
    struct Cell {
        const Window& window;
        std::size_t index;
        bool known;  // false once a write may have been refused, in whole or part
        std::vector<std::byte> bytes{};
        std::uint16_t count = 0;
        std::uint64_t last_seen = 0;
        bool busy = false;
        bool stale = false;  // its latest access began after the window's end
        std::size_t awaited_flush = 0;
        std::uint32_t landings = 0;

        [[nodiscard]] bool awaits_landing() const { return landings != 0 && landings != window.landings[index]; }
        [[nodiscard]] std::uint64_t offset() const { return window.offset + window.start_of(index); }
    };

    /// Equal blocks, at strides that differ between the cell and the local buffer.
    struct Blocks {
        std::size_t start;
        std::size_t size;
        std::size_t count = 1;
        std::size_t local_stride = 0;
        std::size_t remote_stride = 0;

        Blocks(const Cell& cell, Dice& dice, bool strided)
            : start{dice.one_in(2) ? 0 : dice.below(cell.bytes.size())}, size{cell.bytes.size() - start} {
            size = dice.one_in(2) ? size : dice.size(size);
            if (strided) {
                count = 1 + dice.below(std::min<std::size_t>(size, 24));
                remote_stride = size / count;
                size = 1 + dice.below(remote_stride);
                local_stride = size + dice.below(16);
            }
        }

        [[nodiscard]] std::size_t extent() const { return (count - 1) * local_stride + size; }
        [[nodiscard]] ferry_stride stride() const {
            return {count, static_cast<std::int64_t>(local_stride), static_cast<std::int64_t>(remote_stride)};
        }
        [[nodiscard]] std::span<std::byte> in(const Buffer& buffer, std::size_t block) const {
            return buffer.bytes.subspan(block * local_stride, size);
        }
        [[nodiscard]] std::span<std::byte> in(Cell& cell, std::size_t block) const {
            return std::span{cell.bytes}.subspan(start + block * remote_stride, size);
        }
    };

    // Mostly one that is open, but also one that has just ended, or did long ago.
    const Window* pick_window(const Directory& directory, Dice& dice) const {
        const std::size_t count = directory.count;
        const bool any_state = dice.one_in(6);
        const std::size_t reach = std::min<std::size_t>(count, any_state && dice.one_in(3) ? count : 6);
        for (int tries = 0; tries < 12 && reach != 0; ++tries) {
            const Window& window = directory.windows[count - 1 - dice.below(reach)];
            if (window.lessee.value_or(player_.me) == player_.me && (any_state || window.state != State::ended)) {
                return &window;
            }
        }
        return nullptr;
    }

    Cell& cell_of(const Window& window, std::size_t index) {
        const auto found = std::ranges::find_if(
            cells_, [&](const Cell& cell) { return &cell.window == &window && cell.index == index; });
        if (found != cells_.end()) {
            return *found;
        }
        const Bytes content = window.first_content(index);
        cells_.push_back({window, index, window.state != State::ended, {content.begin(), content.end()}});
        return cells_.back();
    }

    [[nodiscard]] std::uint16_t my_count(std::uint64_t counter) const {
        return static_cast<std::uint16_t>(counter >> (16 * player_.me));
    }

    /// `on_success` looks at the result before the buffer is poisoned.
    void post(
        const char* what, Cell& cell, const Buffer& buffer, ferry_completion_level level,
        const Player::Attempt& attempt, const std::function<void()>& on_success = [] {}) {
        if (level == FERRY_COMPLETE_LOCAL) {
            cell.awaited_flush = flushes_ + 1;
            written_locally_.insert(&cell.window);
        }
        const auto visit = [&](ferry_completion* completion) {
            cell.window.visited = true;
            if (buffer.bytes.size() > 20'000 && dice_.one_in(4)) {
                tripwire_.trip_in(1000 + dice_.below(10'000));
            }
            const ferry_status status = attempt(completion);
            cell.window.visited = false;
            return status;
        };
        player_.post(what, cell.window.owner, buffer, visit, [=, this, &cell](ferry_status status) {
            cell.busy = false;
            if (status != FERRY_DONE) {
                cell.known = false;
                return status == FERRY_ERR_BAD_KEY && cell.window.state != State::open;
            }
            if (cell.stale && level == FERRY_COMPLETE_REMOTE) {
                player_.fail(what + (" has succeeded with the key of " + name_of(cell.window) + " that had ended"));
            }
            on_success();
            return true;
        });
    }

    static std::string name_of(const Window& window) { return window.lessee ? "a lease" : "a region"; }
    static ferry_completion_level any_level(Dice& dice) {
        return dice.one_in(3) ? FERRY_COMPLETE_LOCAL : FERRY_COMPLETE_REMOTE;
    }

    void get(Cell& cell, Dice& dice) {
        const bool strided = dice.one_in(3);
        const Blocks blocks{cell, dice, strided};
        const Buffer buffer = player_.buffers.take(blocks.extent());
        const auto attempt = [&](ferry_completion* completion) {
            const ferry_stride stride = blocks.stride();
            const ferry_shape shape{blocks.size, &stride, 1};
            const std::uint64_t offset = cell.offset() + blocks.start;
            void* const into = buffer.bytes.data();
            return strided ? ferry_get_strided(player_.worker, &cell.window.key, offset, into, &shape, 0, completion)
                           : ferry_get(player_.worker, &cell.window.key, offset, into, blocks.size, 0, completion);
        };
        post(strided ? "a strided get" : "a get", cell, buffer, FERRY_COMPLETE_REMOTE, attempt, [=, this, &cell] {
            for (std::size_t block = 0; block < blocks.count; ++block) {
                const std::span<std::byte> got = blocks.in(buffer, block);
                if (cell.known ? !same(got, blocks.in(cell, block)) : !could_be_payload(got)) {
                    player_.fail("a get from " + name_of(cell.window) + " has succeeded with " +
                                 (could_be_payload(got) ? "wrong bytes" : "poison"));
                }
                std::memset(got.data(), std::to_integer<int>(poison), got.size());
            }
            player_.require(is_poison(buffer.bytes), "a strided get has written between its blocks");
        });
    }

    // The gaps between the blocks stay poison.
    Buffer source_for(Cell& cell, const Blocks& blocks, std::uint64_t name) {
        Buffer buffer = player_.buffers.take(blocks.extent());
        for (std::size_t block = 0; block < blocks.count; ++block) {
            copy(payload(name + block, blocks.size), blocks.in(buffer, block));
            copy(blocks.in(buffer, block), blocks.in(cell, block));
        }
        return buffer;
    }

    void put(Cell& cell, Dice& dice) {
        const bool strided = dice.one_in(3);
        const Blocks blocks{cell, dice, strided};
        const Buffer buffer = source_for(cell, blocks, dice.below(UINT32_MAX));
        const ferry_completion_level level = any_level(dice);
        post(strided ? "a strided put" : "a put", cell, buffer, level, [&](ferry_completion* completion) {
            const ferry_stride stride = blocks.stride();
            const ferry_shape shape{blocks.size, &stride, 1};
            const std::uint64_t offset = cell.offset() + blocks.start;
            const void* const from = buffer.bytes.data();
            return strided
                       ? ferry_put_strided(player_.worker, &cell.window.key, offset, from, &shape, level, completion)
                       : ferry_put(player_.worker, &cell.window.key, offset, from, blocks.size, level, completion);
        });
    }

    /// A put with notice, or a Long. The cell is left alone until the owner's handler has looked at it.
    void land(Cell& cell, Dice& dice) {
        const Blocks blocks{cell, dice, false};
        const auto word = [](std::size_t value) { return static_cast<std::uint32_t>(value); };
        const Landing landing{cell.window.number,           word(cell.index),    word(blocks.start), word(blocks.size),
                              word(dice.below(UINT32_MAX)), cell.stale ? 1U : 0U};
        const Buffer buffer = source_for(cell, blocks, landing.name);
        const std::uint64_t offset = cell.offset() + blocks.start;
        ++cell.landings;
        if (dice.one_in(2)) {
            const ferry_notice notice{landing_handler, &landing, sizeof landing};
            post("a put with notice", cell, buffer, FERRY_COMPLETE_LOCAL, [&](ferry_completion* completion) {
                return ferry_put_notify(player_.worker, &cell.window.key, offset, buffer.bytes.data(), blocks.size,
                                        &notice, completion);
            });
            return;
        }
        const bool request = dice.one_in(2);
        const auto arguments = std::bit_cast<std::array<std::uint32_t, sizeof landing / 4>>(landing);
        const ferry_am am{.struct_size = sizeof am,
                          .category = FERRY_LONG,
                          .kind = request ? FERRY_REQUEST : FERRY_ONE_WAY,
                          .handler = landing_handler,
                          .argument_count = word(arguments.size()),
                          .arguments = arguments.data(),
                          .data = buffer.bytes.data(),
                          .size = blocks.size,
                          .key = &cell.window.key,
                          .offset = offset};
        post(
            request ? "a Long request" : "a Long", cell, buffer, request ? FERRY_COMPLETE_REMOTE : FERRY_COMPLETE_LOCAL,
            [&](ferry_completion* completion) { return ferry_am_send(player_.worker, &am, completion); },
            [=, this, &cell] {
                player_.require(!request || !cell.awaits_landing(), "a Long request has succeeded without its handler");
            });
    }

    /// Adds one to this player's part of the counter, by an add or by a compare-and-swap that may miss.
    void count(Cell& cell, Dice& dice) {
        const bool fetches = !dice.one_in(3);
        const bool swaps = fetches && dice.one_in(2);
        const Buffer result = fetches ? player_.buffers.take(8, 8) : Buffer{};
        const ferry_atomic_args args{swaps ? FERRY_ATOMIC_CSWAP : FERRY_ATOMIC_ADD,
                                     FERRY_UINT64,
                                     {(swaps ? cell.last_seen : 0) + (std::uint64_t{1} << (16 * player_.me))},
                                     {cell.last_seen},
                                     result.bytes.data()};
        const ferry_completion_level level = fetches ? FERRY_COMPLETE_REMOTE : any_level(dice);
        const auto attempt = [&](ferry_completion* completion) {
            return ferry_atomic(player_.worker, &cell.window.key, cell.window.offset, &args, level, completion);
        };
        post("an atomic", cell, result, level, attempt, [=, this, &cell] {
            if (fetches) {
                std::memcpy(&cell.last_seen, result.bytes.data(), sizeof cell.last_seen);
                player_.require(cell.last_seen >> (16 * most_players) == 0, "an atomic has fetched poison");
                player_.require(!cell.known || my_count(cell.last_seen) == cell.count, "an atomic is lost or repeated");
            }
            if (!swaps || cell.last_seen == args.compare.u64) {
                ++cell.count;
            }
        });
    }

    Player& player_;
    Directories& directories_;
    Dice dice_;
    Tripwire tripwire_;
    std::list<Cell> cells_;
    std::size_t flushes_ = 0;
    std::set<const Window*> written_locally_;
};

}  // namespace ferry::test::mix
