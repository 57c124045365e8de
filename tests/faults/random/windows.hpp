// The one-sided part of the random mix. A window is a region or a lease, which its owner ends without asking anybody.
// It holds a counter and, for each peer, a few cells. A peer does one thing at a time to a cell, so it knows what the
// cell must hold.
#pragma once

#include <map>

#include "faults/random/player.hpp"

namespace ferry::test::mix {

inline constexpr std::size_t cells_each = 3;
inline constexpr std::size_t cells_in_window = cells_each * (most_players - 1);

enum class State { open, ending, ended };

/// In shared memory. An access that is over while the window is open must succeed, and one that starts when it has
/// ended must fail.
struct Window {
    std::atomic<State> state;
    std::uint32_t owner;
    std::uint32_t number;
    std::optional<std::size_t> lessee;
    std::uint32_t access;
    ferry_key key;
    std::uint64_t offset;
    std::size_t cell_size;
    mutable std::atomic<bool> visited;                                 // a peer is in a call that names it
    std::array<std::atomic<std::uint32_t>, cells_in_window> landings;  // Longs and notices that the owner has checked
    // What it held when it ended. Each player counts in 16 bits of the counter.
    std::array<std::size_t, cells_in_window> last_hashes;
    std::uint64_t last_counter;

    [[nodiscard]] std::size_t start_of(std::size_t cell) const { return sizeof last_counter + cell * cell_size; }
    [[nodiscard]] Bytes first_content(std::size_t cell) const {
        return payload(Dice{owner, number, cell}.below(SIZE_MAX), cell_size);
    }
};

/// All the windows that one player has ever opened.
struct Directory {
    std::atomic<std::uint32_t> count;
    std::array<Window, 16384> windows;
};
using Directories = std::array<Directory, most_players>;

/// What a Long or a notice says of its data.
struct Landing {
    std::uint32_t window, cell, start, size, name, is_stale;
};
inline constexpr std::uint32_t landing_handler = 3;

inline std::size_t hash_of(Bytes bytes) {
    return std::hash<std::string_view>{}({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

class Owner {
public:
    Owner(Player& player, Directory& directory) : player_{player}, directory_{directory} {
        player.handle<&Owner::on_landing>(landing_handler, this);
    }

    void replace_one(Dice& dice) {
        if (open_.size() == 3) {
            end(std::next(open_.begin(), static_cast<int>(dice.below(open_.size())))->first);
        }
        open(dice);
    }

    /// Chance alone seldom ends a window in the few microseconds of a copy.
    void ambush(Dice& dice) {
        const auto visited = std::ranges::find_if(
            open_, [&](const auto& grant) { return directory_.windows[grant.first].visited.exchange(false); });
        if (visited != open_.end() && dice.one_in(2)) {
            end(visited->first);
            open(dice);
        }
    }

    void end_all() {
        while (!open_.empty()) {
            end(open_.begin()->first);
        }
    }

private:
    struct Grant {
        Buffer buffer;
        ferry_region* region = nullptr;
        ferry_lease lease{};
    };

    void open(Dice& dice) {
        if (directory_.count == directory_.windows.size()) {
            return;
        }
        Window& window = directory_.windows[directory_.count];
        window.owner = static_cast<std::uint32_t>(player_.me);
        window.number = directory_.count;
        window.cell_size = dice.size(170'000);
        Grant& grant = open_[window.number];
        grant.buffer = player_.buffers.take(window.start_of(cells_in_window), 8);
        const std::span<std::byte> bytes = grant.buffer.bytes;
        copy(bytes_of(std::uint64_t{0}), bytes);
        for (std::size_t cell = 0; cell < cells_in_window; ++cell) {
            copy(window.first_content(cell), bytes.subspan(window.start_of(cell)));
        }
        ferry_region_options options{sizeof options, FERRY_ACCESS_ALL, ferry_worker_index(player_.worker)};
        const std::size_t lessee = player_.others[dice.below(player_.others.size())];
        if (dice.one_in(2) && !player_.is_doomed(lessee)) {
            window.lessee = lessee;
            options.access = 1 + static_cast<std::uint32_t>(dice.below(3));  // reading, writing or both
            detail::check(ferry_lease_begin(player_.context, player_.peers[lessee].rank, bytes.data(), bytes.size(),
                                            &options, &grant.lease));
            window.key = grant.lease.key;
            window.offset = grant.lease.offset;
        } else {
            if (dice.one_in(2)) {  // so few that a NIC may take them
                options.atomic_ops = 1U << FERRY_ATOMIC_ADD | 1U << FERRY_ATOMIC_CSWAP;
                options.atomic_types = 1U << FERRY_UINT64;
            }
            detail::check(ferry_register(player_.context, bytes.data(), bytes.size(), &options, &grant.region));
            window.key = *ferry_region_key(grant.region);
        }
        window.access = options.access;
        ++directory_.count;
    }

    void end(std::uint32_t number) {
        Window& window = directory_.windows[number];
        const Grant grant = open_.at(number);
        player_.seat().doing = window.lessee ? "ferry_lease_end" : "ferry_deregister";
        window.state = State::ending;
        detail::check(window.lessee ? ferry_lease_end(player_.context, &grant.lease) : ferry_deregister(grant.region));
        player_.seat().doing = "its steps";
        open_.erase(number);

        const Bytes bytes = grant.buffer.bytes;
        player_.require(could_be_payload(bytes.subspan(window.start_of(0))), "a put has delivered poison");
        std::memcpy(&window.last_counter, bytes.data(), sizeof window.last_counter);
        for (std::size_t cell = 0; cell < cells_in_window; ++cell) {
            window.last_hashes[cell] = hash_of(bytes.subspan(window.start_of(cell), window.cell_size));
        }
        window.state = State::ended;
        player_.buffers.give_back(grant.buffer, window.lessee ? "a lease" : "a region");
    }

    void on_landing(const ferry_message& message) {
        const bool is_long = message.category == FERRY_LONG;
        Landing landing{};
        std::memcpy(&landing, is_long ? message.arguments : message.data, sizeof landing);
        const auto grant = open_.find(landing.window);
        if (grant == open_.end()) {
            // A notice may have been on its way behind a put that was in time.
            player_.require(!is_long, "a Long's handler was given memory of a window that has ended");
            player_.require(landing.is_stale == 0, "a notice has come for a put with a stale key");
            return;
        }
        Window& window = directory_.windows[landing.window];
        const Bytes bytes = grant->second.buffer.bytes.subspan(window.start_of(landing.cell) + landing.start);
        player_.require(!is_long || (message.data == bytes.data() && message.size == landing.size),
                        "a Long's handler was given the wrong place");
        player_.require(same(bytes.first(landing.size), payload(landing.name, landing.size)),
                        is_long ? "a Long has wrong bytes" : "a notice has come without its put's bytes");
        ++window.landings[landing.cell];
    }

    Player& player_;
    Directory& directory_;
    std::map<std::uint32_t, Grant> open_;
};

}  // namespace ferry::test::mix
