#include <array>
#include <deque>
#include <thread>

#include <ferry/kit/ring.hpp>

#include "harness/catch.hpp"
#include "unit/fixtures.hpp"

using namespace ferry::kit;
using ferry::test::Dice;

namespace {

// Every word of a payload could pass for a header, of one lap or the other.
void fill(std::byte* payload, std::size_t size, std::uint32_t tag) {
    for (std::size_t at = 0; at < size; at += 8) {
        const std::uint64_t word =
            ring::first_lap << ((tag + at / 192) % 2) | static_cast<std::uint32_t>(tag * 31 + at);
        std::memcpy(payload + at, &word, std::min<std::size_t>(8, size - at));
    }
}

bool is_filled(const std::byte* payload, std::size_t size, std::uint32_t tag) {
    std::vector<std::byte> expected(size + 1);
    fill(expected.data(), size, tag);
    return std::memcmp(payload, expected.data(), size) == 0;
}

struct Ring {
    explicit Ring(std::size_t size) : words(size / 8) {}

    // As a component sends: by the short way if it can.
    bool send(std::uint32_t tag, std::size_t size) {
        if (std::array<std::byte, ring::one_line_payload> line{}; size <= line.size()) {
            fill(line.data(), size, tag);
            if (writer.try_write_line(tag, line.data(), size)) {
                ++short_ways;
                return true;
            }
        }
        const bool reserved = reserve(size, tag);
        if (reserved) {
            writer.commit(tag, size);
        }
        return reserved;
    }

    bool reserve(std::size_t size, std::uint32_t tag) {
        std::byte* const payload = writer.reserve(size);
        if (payload != nullptr) {
            fill(payload, size, tag);
        }
        return payload != nullptr;
    }

    int discard(int limit) {
        return reader.drain(limit, [](auto...) {}, [&] { ++wakes; });
    }

    RingControl control{};
    std::vector<std::uint64_t> words;
    std::span<std::byte> records = std::as_writable_bytes(std::span{words});
    RingWriter writer{control, records};
    RingReader reader{control, records};
    int short_ways = 0;
    int wakes = 0;
};

// Runs of one-line records among records of any size, so that each way of writing meets the others' leavings.
std::size_t size_for(std::uint32_t tag, std::size_t ring_size, Dice& dice) {
    const std::size_t largest = ring::max_payload(ring_size);
    if (tag / 100 % 2 == 0 || dice.one_in(2)) {
        return dice.below(ring::one_line_payload + 2);
    }
    return dice.one_in(8) ? largest : dice.below(dice.one_in(2) ? largest : 300);
}

/// A ring beside the queue that it should behave as.
struct Modelled : Ring {
    using Ring::Ring;

    bool write(Dice& dice) {
        const std::size_t size = size_for(next_tag, records.size(), dice);
        if (dice.one_in(30)) {
            return reserve(dice.below(ring::max_payload(records.size())), next_tag + 1);  // and abandon it
        }
        std::size_t committed = size;
        if (dice.one_in(5)) {
            if (!reserve(size, next_tag)) {
                return false;
            }
            read(static_cast<int>(dice.below(3)));
            committed = dice.below(size + 1);
            writer.commit(next_tag, committed);
        } else if (!send(next_tag, size)) {
            return false;
        }
        expected.emplace_back(next_tag++, committed);
        return true;
    }

    void read(int limit) {
        const auto deliver = [&](std::uint32_t tag, const std::byte* data, std::size_t size) {
            REQUIRE_FALSE(expected.empty());
            REQUIRE(std::pair{tag, size} == expected.front());
            REQUIRE(is_filled(data, size, tag));
            expected.pop_front();
        };
        if (reader.drain(limit, deliver, [] {}) < limit) {
            REQUIRE(expected.empty());
            REQUIRE_FALSE(reader.ready());
        }
    }

    std::deque<std::pair<std::uint32_t, std::size_t>> expected;
    std::uint32_t next_tag = 0;
};

}  // namespace

TEST_CASE("a ring delivers what was committed, in order, and nothing else") {
    const std::size_t size = GENERATE(as<std::size_t>{}, ring::min_size, 4096, 32768, ring::gap_from_ring);
    const std::uint64_t seed = GENERATE(1, 2, 3, 4);
    INFO("a ring of " << size << " bytes, seed " << seed);
    Dice dice{seed};
    Modelled pair{size};
    int refusals = 0;
    for (int step = 0; step < 12000; ++step) {
        // In turns the reader keeps up, and lags.
        if (dice.one_in(step / 1000 % 2 == 0 ? 2 : 40)) {
            pair.read(static_cast<int>(dice.below(12)));
        } else {
            refusals += pair.write(dice) ? 0 : 1;
        }
    }
    pair.read(INT32_MAX);
    CHECK_FALSE(pair.reader.corrupt());
    CHECK(pair.control.consumed > 20 * size);
    CHECK(pair.short_ways > 40);
    CHECK(refusals > 100);
}

TEST_CASE("the largest record finds room at any place, once the reader has caught up") {
    for (std::size_t lines = 0; lines < 2 * ring::min_size / ring::line; ++lines) {
        INFO("after " << lines << " lines");
        Ring pair{ring::min_size};
        for (std::size_t line = 0; line < lines; ++line) {
            REQUIRE(pair.send(0, 0));
            REQUIRE(pair.discard(9) == 1);
        }
        if (!pair.send(0, ring::max_payload(ring::min_size))) {
            REQUIRE(pair.discard(9) == 1);  // the record that skips to the start
            REQUIRE(pair.send(0, ring::max_payload(ring::min_size)));
        }
    }
}

TEST_CASE("all the room that a writer announces is there") {
    constexpr std::size_t longest = 1000;
    Dice dice{1};
    Ring pair{16384};
    std::size_t most = 0;
    for (int round = 0; round < 2000; ++round) {
        pair.discard(static_cast<int>(dice.below(40)));
        std::size_t room = pair.writer.room_for_records(longest);
        most = std::max(most, room);
        while (room != 0) {
            const std::size_t size = std::min(room, longest / 2 + dice.below(longest / 2 + 1));
            REQUIRE(pair.send(0, size));
            room -= size;
        }
    }
    CHECK(most > pair.records.size() / 2);
}

TEST_CASE("after long records, nearly all short ones take the short way again") {
    Ring pair{32768};
    for (int count = 0; count < 40; ++count) {
        REQUIRE(pair.send(0, 1000));
        pair.discard(9);
    }
    for (int count = 0; count < 400; ++count) {
        REQUIRE(pair.send(0, 8));
        pair.discard(9);
    }
    CHECK(pair.short_ways > 380);
}

TEST_CASE("a refused writer hears of room, asleep or awake") {
    Ring pair{ring::min_size};
    int sent = 0;
    while (sent < 99 && pair.send(0, 8)) {
        ++sent;
    }
    CHECK(sent == 15);
    RefusedWriters refused;
    refused.add(pair.writer);
    refused.add(pair.writer);
    CHECK(refused.poll() == 0);
    CHECK(refused.prepare_to_sleep());

    CHECK(pair.discard(99) == sent);
    CHECK(pair.wakes == 1);
    CHECK_FALSE(refused.prepare_to_sleep());
    CHECK(refused.poll() == 1);
    CHECK(refused.empty());
    CHECK(pair.send(0, 8));
}

TEST_CASE("a reader stops for good at a record that would leave the ring") {
    Ring pair{ring::min_size};
    REQUIRE(pair.send(0, 8));
    pair.words[ring::line / 8] = ring::first_lap | (ring::min_size - ring::line) << ring::size_shift;
    CHECK(pair.discard(9) == 1);
    CHECK(pair.reader.corrupt());
    REQUIRE(pair.send(0, 8));
    CHECK(pair.discard(9) == 0);
}

TEST_CASE("a ring carries records between two threads, and wakes a sleeping writer") {
    constexpr std::uint32_t count = 50000;
    const std::size_t size = GENERATE(as<std::size_t>{}, ring::min_size, 16384);
    const auto give_up = std::chrono::steady_clock::now() + std::chrono::minutes{3};
    const auto pause = [&] {
        std::this_thread::sleep_for(std::chrono::microseconds{1});
        return std::chrono::steady_clock::now() < give_up;
    };
    Ring pair{size};
    std::atomic<bool> woken = false;

    std::thread writer{[&] {
        Dice dice{1};
        for (std::uint32_t tag = 0; tag < count; ++tag) {
            for (const std::size_t bytes = size_for(tag, size, dice); !pair.send(tag, bytes);) {
                for (const bool sleeps = pair.writer.prepare_to_sleep(); sleeps && !woken.exchange(false);) {
                    if (!pause()) {
                        return;
                    }
                }
            }
        }
    }};
    Dice dice{1};
    std::uint32_t received = 0;
    std::uint32_t right = 0;
    const auto deliver = [&](std::uint32_t tag, const std::byte* data, std::size_t bytes) {
        right += tag == received++ && bytes == size_for(tag, size, dice) && is_filled(data, bytes, tag) ? 1 : 0;
    };
    while (received < count && (pair.reader.drain(16, deliver, [&] { woken = true; }) != 0 || pause())) {
    }
    writer.join();
    CHECK(right == count);
}
