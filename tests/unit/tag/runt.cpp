#include "tag/runt.hpp"

#include <array>
#include <random>

#include "core/packet.hpp"
#include "harness/catch.hpp"

using namespace ferry::tag;

TEST_CASE("the runt has the sizes of libfabric's EFA provider") {
    struct Row {
        ferry_memory_kind memory;
        bool in_order;
        std::uint64_t budget, in_flight, length, runt;
    };
    constexpr auto host = FERRY_MEMORY_HOST;
    constexpr auto cuda = FERRY_MEMORY_DEVICE;
    for (const Row& row : std::initializer_list<Row>{{host, false, 1000, 1001, 12000, 0},
                                                     {host, false, 1004, 1000, 12000, 0},
                                                     {host, false, 16384, 0, 1111, 1104},
                                                     {host, false, 11111, 10000, 12000, 1104},
                                                     {cuda, false, 1048, 1000, 12000, 0},
                                                     {cuda, false, 16384, 0, 12000, 11968},
                                                     {cuda, false, 16384, 10000, 12000, 6336},
                                                     {cuda, false, 2000, 1000, 12000, 960},
                                                     {cuda, true, 16384, 10240, 12000, 6144},
                                                     {cuda, true, 1004, 512, 12000, 384},
                                                     {cuda, true, 1048, 1000, 12000, 0},
                                                     {cuda, true, 16384, 0, 12000, 11904},
                                                     {host, true, 16384, 0, 12000, 11904}}) {
        INFO("budget " << row.budget << ", in flight " << row.in_flight << ", length " << row.length);
        CHECK(runt_size(row.budget, row.in_flight, row.length, runt_alignment(row.memory, row.in_order)) == row.runt);
    }
}

TEST_CASE("a runt is the largest aligned size that fits, and none of its packets is empty or unaligned") {
    std::mt19937_64 random{5};
    const auto any_size = [&] { return random() % (std::uint64_t{2} << random() % 18); };
    for (int round = 0; round < 20000; ++round) {
        const std::uint64_t alignment = std::array{8U, 64U, 128U}.at(random() % 3);
        const std::uint64_t budget = any_size();
        const std::uint64_t in_flight = any_size();
        const std::uint64_t length = any_size();
        const std::uint64_t capacity = alignment + any_size();
        const std::uint64_t runt = runt_size(budget, in_flight, length, alignment);
        const auto fits = [&](std::uint64_t size) { return size <= length && in_flight + size <= budget; };
        bool sound = runt % alignment == 0 && (runt == 0 || fits(runt)) && !fits(runt + alignment);

        std::uint64_t packets = 0;
        for (std::uint64_t left = runt; left != 0 && sound; ++packets) {
            const std::uint64_t packet = ferry::core::next_fragment(left, capacity, alignment);
            sound = packet != 0 && packet % alignment == 0 && packet <= capacity && packet <= left;
            left -= packet;
        }
        const std::uint64_t usable = capacity / alignment * alignment;
        INFO(budget << " " << in_flight << " " << length << " " << alignment << " " << capacity);
        REQUIRE((sound && packets == (runt + usable - 1) / usable));
    }
}

TEST_CASE("an unaligned run of bytes has one unaligned packet, its last") {
    for (std::uint64_t length = 1; length < 1000; ++length) {
        for (std::uint64_t left = length; left != 0;) {
            const std::uint64_t packet = ferry::core::next_fragment(left, 300, 128);
            REQUIRE(
                (packet != 0 && packet <= std::min<std::uint64_t>(left, 300) && (packet % 128 == 0 || packet == left)));
            left -= packet;
        }
    }
}
