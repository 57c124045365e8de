#include "device/buffer.hpp"

#include "unit/fixtures.hpp"
#include "unit/loop.hpp"

using namespace ferry;

namespace {

/// Runs of equal segments that go up, go down, touch each other or are empty, and the place of each of their bytes.
struct Layout {
    Layout(std::span<std::byte> memory, test::Dice& dice) {
        for (std::size_t runs = dice.below(6), start = 0; runs != 0; --runs) {
            const std::size_t size = dice.one_in(2) ? 4U << dice.below(3) : dice.below(20);
            const std::size_t stride = size + (dice.one_in(3) ? 0 : dice.below(9));
            const std::size_t count = 1 + dice.below(8);
            const bool goes_down = dice.one_in(4);
            for (std::size_t index = 0; index < count; ++index) {
                const std::size_t offset = start + (goes_down ? count - 1 - index : index) * stride;
                segments.push_back({&memory[offset], size});
                for (std::size_t byte = 0; byte < size; ++byte) {
                    places.push_back(&memory[offset + byte]);
                }
            }
            start += (count - 1) * stride + size + dice.below(2);
        }
    }

    std::vector<ferry_segment> segments;
    std::vector<std::byte*> places;
};

}  // namespace

TEST_CASE("any range of a buffer of many segments is read, written and visited as those segments in turn") {
    const test::Loop loop{{}};
    memory::DeviceFinder& finder = loop.worker.native()->finder;
    test::Dice dice{1};
    device::Buffer buffer;
    for (int round = 0; round < 3000; ++round) {
        std::vector<std::byte> memory = test::noise(1200);
        const Layout layout{memory, dice};
        buffer.set(layout.segments, finder);
        REQUIRE(buffer.size() == layout.places.size());
        const std::size_t from = dice.below(buffer.size() + 1);
        const std::span places = std::span{layout.places}.subspan(from, dice.below(buffer.size() - from + 1));

        std::vector<std::byte*> visited;
        buffer.for_each(from, from + places.size(), [&](const device::Buffer::Part& part) {
            std::ranges::transform(part.first, std::back_inserter(visited), [](std::byte& byte) { return &byte; });
            return true;
        });
        REQUIRE(std::ranges::equal(visited, places));

        std::vector<std::byte> bytes(places.size());
        buffer.read(from, bytes);
        REQUIRE(std::ranges::equal(bytes, places, {}, {}, [](const std::byte* place) { return *place; }));

        std::vector<std::byte> expected = memory;
        for (std::size_t index = 0; index < places.size(); ++index) {
            expected.at(places[index] - memory.data()) = bytes[index] = ~bytes[index];
        }
        buffer.write(from, bytes);
        REQUIRE(std::ranges::equal(memory, expected));
    }
}
