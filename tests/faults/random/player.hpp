// One party to the random mix: what it shares with the others, the buffers that it lends to ferry, and its account of
// the operations that it has posted.
#pragma once

#include <atomic>
#include <bit>
#include <deque>

#include "faults/family.hpp"

namespace ferry::test::mix {

using Clock = std::chrono::steady_clock;

inline constexpr std::size_t most_players = 3;
inline constexpr std::size_t largest = 300'000;
inline constexpr std::byte poison{0xdb};

/// SplitMix64, which costs nothing to seed anew at each step.
class Dice {
public:
    Dice(std::initializer_list<std::uint64_t> seeds) {
        for (const std::uint64_t seed : seeds) {
            state_ = next() ^ seed;
        }
    }

    std::size_t below(std::size_t limit) { return next() % limit; }
    bool one_in(std::size_t times) { return below(times) == 0; }
    /// From 1 to `most`, so that each protocol gets its share.
    std::size_t size(std::size_t most = largest) {
        constexpr std::array<std::size_t, 5> scales{64, 5000, 70'000, largest, largest};
        return 1 + below(std::min(most, scales[below(scales.size())]));
    }

private:
    std::uint64_t next() {
        std::uint64_t value = state_ += 0x9e3779b97f4a7c15;
        value = (value ^ value >> 30U) * 0xbf58476d1ce4e5b9;
        value = (value ^ value >> 27U) * 0x94d049bb133111eb;
        return value ^ value >> 31U;
    }

    std::uint64_t state_ = 0;
};

/// Bytes that their name determines. None is poison, and none is 0 as in a fresh page.
inline Bytes payload(std::uint64_t name, std::size_t size) {
    static const std::vector<std::byte> noise = [] {
        std::vector<std::byte> bytes = pattern(2 * largest, 1);
        std::ranges::replace(bytes, poison, std::byte{1});
        std::ranges::replace(bytes, std::byte{0}, std::byte{2});
        return bytes;
    }();
    return Bytes{noise}.subspan(Dice{name}.below(largest), size);
}

inline bool could_be_payload(Bytes bytes) {
    return std::memchr(bytes.data(), std::to_integer<int>(poison), bytes.size()) == nullptr &&
           std::memchr(bytes.data(), 0, bytes.size()) == nullptr;
}

inline bool is_poison(Bytes bytes) {
    return bytes.empty() || (bytes[0] == poison && same(bytes.first(bytes.size() - 1), bytes.subspan(1)));
}

inline Bytes bytes_in(const ferry_message& message) {
    return {static_cast<const std::byte*>(message.data), message.size};
}

inline void copy(Bytes from, std::span<std::byte> to) { std::memcpy(to.data(), from.data(), from.size()); }

enum class Phase { absent, addressed, listening, playing, finished, quiet };

/// What a player tells the others and the referee. It lies in shared memory, so that it is true whatever ferry does.
struct Seat {
    std::atomic<Phase> phase;
    std::atomic<std::size_t> step;
    std::atomic<const char*> doing;  // a literal, which fork() leaves at the same address
    std::atomic<bool> doomed;        // set just before it is killed
    std::size_t address_size;
    std::array<std::byte, 8192> address;
    std::array<std::atomic<std::uint32_t>, most_players> messages_sent;
    std::array<std::atomic<std::uint32_t>, most_players> tags_sent;
};

struct Table {
    std::uint64_t seed;
    std::size_t steps;
    std::size_t players;
    std::array<Seat, most_players> seats{};
    std::atomic<bool> has_complaint{};
    std::array<char, 4096> complaint{};

    /// Ends this process. Only the first complaint is kept, since the others follow from it.
    [[noreturn]] void fail(std::size_t player, const std::string& text) {
        if (has_complaint.exchange(true)) {
            pause();
        }
        ("player " + std::to_string(player) + ", step " + std::to_string(seats[player].step) + ": " + text)
            .copy(complaint.data(), complaint.size() - 1);
        _exit(1);
    }
};

/// Part of a block of ferry's heap or of a mapping. The rest of the block is poison.
struct Buffer {
    std::span<std::byte> block;
    std::span<std::byte> bytes;
    bool on_heap = false;
    std::string use{};
};

/// Buffers that ferry has given back are poisoned at once, watched for a while, and then freed or used again.
class Buffers {
public:
    Buffers(Table& table, std::size_t me, ferry_context* context)
        : table_{table}, me_{me}, context_{context}, dice_{table.seed, me} {}

    /// It is full of poison.
    Buffer take(std::size_t size, std::size_t alignment = 1) {
        const std::size_t capacity = std::bit_ceil(std::max<std::size_t>(size + 128, 4096));
        Buffer buffer;
        // The memory that was given back last is the likeliest to be in a cache, or under a stale key.
        if (!watched_.empty() && watched_.back().block.size() == capacity && dice_.one_in(3)) {
            buffer = std::move(watched_.back());
            watched_.pop_back();
            check(buffer);
        } else {
            buffer.on_heap = dice_.one_in(2);
            allocate(buffer, capacity);
        }
        buffer.bytes = buffer.block.subspan(dice_.below(64 / alignment) * alignment, size);
        return buffer;
    }

    Buffer take(Bytes content) {
        Buffer buffer = take(content.size());
        copy(content, buffer.bytes);
        return buffer;
    }

    void give_back(Buffer buffer, const std::string& use) {
        buffer.use = use + ", which ended at step " + std::to_string(table_.seats[me_].step);
        std::memset(buffer.bytes.data(), std::to_integer<int>(poison), buffer.bytes.size());
        check(buffer);
        if (dice_.one_in(4)) {
            release(buffer);
            allocate(buffer, buffer.block.size());
        }
        watched_.push_back(std::move(buffer));
        keep_at_most(48);
    }

    void keep_at_most(std::size_t count) {
        for (; watched_.size() > count; watched_.pop_front()) {
            check(watched_.front());
            release(watched_.front());
        }
    }

private:
    void check(const Buffer& buffer) const {
        if (!is_poison(buffer.block)) {
            table_.fail(me_, std::string{"a stray write into "} + (buffer.on_heap ? "heap" : "mapped") +
                                 " memory that last served " + buffer.use);
        }
    }

    // A block that replaces another takes its address if it can.
    void allocate(Buffer& buffer, std::size_t capacity) const {
        void* memory = buffer.block.data();
        if (buffer.on_heap) {
            detail::check(ferry_allocate(context_, capacity, 0, &memory));
        } else if (memory = mmap(memory, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
                   memory == MAP_FAILED) {
            kit::throw_errno("cannot map a buffer");
        }
        std::memset(memory, std::to_integer<int>(poison), capacity);
        buffer.block = {static_cast<std::byte*>(memory), capacity};
    }

    void release(const Buffer& buffer) const {
        if (!buffer.on_heap) {
            munmap(buffer.block.data(), buffer.block.size());
        } else if (ferry_free(context_, buffer.block.data()) != FERRY_DONE) {
            table_.fail(me_, "cannot free the memory of " + buffer.use + ": " + ferry_last_error());
        }
    }

    Table& table_;
    std::size_t me_;
    ferry_context* context_;
    Dice dice_;
    std::deque<Buffer> watched_;
};

/// It uses the C API, where nothing stands between the test and the moment at which a buffer is given back.
class Player {
public:
    using Peers = std::array<ferry_peer, most_players>;
    using Attempt = std::function<ferry_status(ferry_completion*)>;
    /// Hears how an operation ended, and answers false if it had no right to end so.
    using Judge = std::function<bool(ferry_status)>;

    Player(Table& at, std::size_t index, ferry_context* its_context, ferry_worker* its_worker, const Peers& all)
        : table{at}, me{index}, context{its_context}, worker{its_worker}, peers{all}, buffers{at, index, its_context} {
        for (std::size_t other = 1; other < table.players; ++other) {
            others.push_back((me + other) % table.players);
        }
    }

    [[noreturn]] void fail(const std::string& text) const { table.fail(me, text); }

    void require(bool condition, const char* otherwise) const {
        if (!condition) {
            fail(otherwise);
        }
    }

    [[nodiscard]] Seat& seat() const { return table.seats[me]; }
    [[nodiscard]] bool is_doomed(std::size_t other) const { return table.seats[other].doomed; }

    [[nodiscard]] std::size_t index_of(Peer peer) const {
        const auto found = std::ranges::find_if(others, [&](std::size_t other) { return Peer{peers[other]} == peer; });
        require(found != others.end(), "ferry names a peer that does not exist");
        return *found;
    }

    template <auto Method, class Object>
    void handle(std::uint32_t id, Object* object) {
        const ferry_handler run = [](void* arg, const ferry_message* message) {
            (static_cast<Object*>(arg)->*Method)(*message);
        };
        detail::check(ferry_set_handler(worker, id, run, object));
    }

    /// Posts an operation. When that ends, however it does, `judge` is called and `buffer` is given back.
    void post(const char* what, std::size_t to, const Buffer& buffer, const Attempt& attempt, Judge judge = succeeds) {
        Posted& posted = posted_.emplace_back(ferry_completion{ended, 0, FERRY_DONE}, this, what, to, buffer);
        posted.judge = std::move(judge);
        ferry_status status = FERRY_RETRY;
        await(what, [&] { return (status = attempt(&posted)) != FERRY_RETRY; });
        if (status == FERRY_POSTED) {
            posted.under_way = true;
            ++under_way_;
        } else {
            finish(posted, status);
        }
    }

    [[nodiscard]] std::size_t under_way() const { return under_way_; }

    /// Progresses until the condition holds. It gives up before the referee does, because it can say more.
    void await(const char* what, const std::function<bool()>& condition) {
        const char* const before = seat().doing.exchange(what);
        for (const auto deadline = Clock::now() + patience / 2; !condition();) {
            if (Clock::now() > deadline) {
                fail(std::string{"stuck at "} + what + report());
            }
            ferry_wait_any(worker, Timeout{200us}.count());
        }
        seat().doing = before;
    }

    Table& table;
    const std::size_t me;
    ferry_context* const context;
    ferry_worker* const worker;
    const Peers peers;
    std::vector<std::size_t> others;
    Buffers buffers;

private:
    // Each is kept to the end, so that a second callback finds it.
    struct Posted : ferry_completion {
        Posted(ferry_completion record, Player* by, const char* name, std::size_t peer, Buffer lent)
            : ferry_completion{record}, player{by}, what{name}, to{peer}, buffer{std::move(lent)} {}

        [[nodiscard]] std::string name() const { return what + (" with player " + std::to_string(to)); }

        Player* player;
        const char* what;
        std::size_t to;
        Buffer buffer;
        Judge judge;
        bool under_way = false;
    };

    static bool succeeds(ferry_status status) { return status == FERRY_DONE; }

    static void ended(ferry_completion* completion, ferry_status status) {
        auto& posted = *static_cast<Posted*>(completion);
        if (!std::exchange(posted.under_way, false)) {
            posted.player->fail(posted.name() + " had a callback too many");
        }
        --posted.player->under_way_;
        posted.player->finish(posted, status);
    }

    void finish(Posted& posted, ferry_status status) {
        const bool rightful = std::exchange(posted.judge, {})(status);
        if (!rightful && !(status == FERRY_ERR_PEER_FAILED && is_doomed(posted.to))) {
            fail(posted.name() + " must not end with '" + ferry_status_name(status) + "'" +
                 (status < 0 ? std::string{"; the last error was: "} + ferry_last_error() : ""));
        }
        if (!posted.buffer.block.empty()) {
            buffers.give_back(posted.buffer, posted.name());
        }
    }

    [[nodiscard]] std::string report() const {
        std::string text;
        for (const Posted& posted : posted_) {
            text += posted.under_way ? "\nnot ended: " + posted.name() : "";
        }
        const auto add = [](void* all, const char* line) { static_cast<std::string*>(all)->append("\n").append(line); };
        ferry_worker_report(worker, add, &text);
        return text;
    }

    std::deque<Posted> posted_;
    std::size_t under_way_ = 0;
};

}  // namespace ferry::test::mix
