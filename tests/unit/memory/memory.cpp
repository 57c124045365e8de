#include <sys/stat.h>

#include <algorithm>
#include <thread>

#include "harness/catch.hpp"
#include "memory/regions.hpp"
#include "support/error.hpp"
#include "unit/fixtures.hpp"

using namespace ferry;
using namespace ferry::memory;
using namespace ferry::test;

namespace {

constexpr std::size_t mebibyte = 1U << 20U;

ferry_btl_region place_of(const Heap& heap, const void* memory, std::size_t size) {
    ferry_btl_region place{};
    heap.locate(memory, size, place);
    return place;
}

std::size_t bytes_backed(int file) {
    struct stat status{};
    REQUIRE(fstat(file, &status) == 0);
    return static_cast<std::size_t>(status.st_blocks) * 512;
}

/// A block of the heap, with a mark in its first and last bytes.
struct Block {
    Block(Heap& heap, std::size_t its_size, std::size_t alignment, std::size_t its_mark)
        : data{static_cast<std::byte*>(heap.allocate(its_size, alignment))},
          size{its_size},
          mark{static_cast<std::byte>(its_mark % 255 + 1)} {
        data[0] = data[size - 1] = mark;
    }

    [[nodiscard]] bool intact() const { return data[0] == mark && data[size - 1] == mark; }
    [[nodiscard]] bool overlaps(const Block& other) const {
        return data < other.data + other.size && other.data < data + size;
    }

    std::byte* data;
    std::size_t size;
    std::byte mark;
};

template <class Item>
Item take_any(std::vector<Item>& items, Dice& dice) {
    std::swap(items[dice.below(items.size())], items.back());
    const Item item = items.back();
    items.pop_back();
    return item;
}

/// A module that counts the regions it knows, and writes its letter into their keys.
struct Module {
    Registrar registrar(std::uint32_t key_offset) {
        operations.register_memory = [](void* self, const ferry_btl_region*, void* key_data) {
            Module& module = *static_cast<Module*>(self);
            if (module.full) {
                return support::fail(FERRY_ERR_RESOURCE, "the device is full");
            }
            ++module.regions;
            *static_cast<char*>(key_data) = module.letter;
            return FERRY_DONE;
        };
        operations.deregister_memory = [](void* self, const ferry_btl_key*, const void* key_data) {
            Module& module = *static_cast<Module*>(self);
            module.regions -= *static_cast<const char*>(key_data) == module.letter ? 1 : 0;
        };
        return {operations.register_memory, operations.deregister_memory, this, key_offset};
    }

    char letter;
    bool full = false;
    int regions = 0;
    ferry_btl_operations operations{};
};

struct Table {
    ferry_status resolve(const ferry_btl_key& key, std::uint64_t offset = 0, std::uint64_t size = 0,
                         std::uint32_t needed = 0) {
        return regions.resolve(key.slot, key.stamp, offset, size, needed, landed);
    }

    Heap heap;
    Regions regions{77, 3, heap};
    std::array<std::byte, 1000> buffer{};
    void* landed = nullptr;
};

Region& add(Regions& regions, void* memory, std::size_t size, const ferry_region_options& options) {
    return regions.add(regions.draft(memory, size, options));
}

}  // namespace

TEST_CASE("heap blocks are aligned, apart and undisturbed by others coming and going") {
    const std::uint64_t seed = GENERATE(1, 2, 3);
    INFO("seed " << seed);
    Dice dice{seed};
    Heap heap;
    std::vector<Block> live;
    for (std::size_t step = 0; step < 1500; ++step) {
        if (dice.below(100) < live.size()) {
            const Block block = take_any(live, dice);
            REQUIRE(block.intact());
            heap.free(block.data);
            continue;
        }
        const std::size_t alignment = dice.one_in(2) ? 0 : std::size_t{1} << dice.below(23);
        const Block block{heap, 1 + dice.below(dice.one_in(20) ? 3 * mebibyte : 5000), alignment, step};
        REQUIRE(reinterpret_cast<std::uintptr_t>(block.data) % std::max<std::size_t>(alignment, 64) == 0);
        REQUIRE(std::ranges::none_of(live, [&](const Block& other) { return block.overlaps(other); }));
        live.push_back(block);
    }
    CHECK(std::ranges::all_of(live, &Block::intact));
}

TEST_CASE("freed neighbours merge, in whatever order") {
    Dice dice{GENERATE(1U, 2U, 3U)};
    Heap heap;
    std::vector<void*> blocks(200);
    std::ranges::generate(blocks, [&] { return heap.allocate(4096, 0); });
    void* const first = blocks.front();
    while (!blocks.empty()) {
        heap.free(take_any(blocks, dice));
    }
    CHECK(heap.allocate(200 * 4096 + 1, 0) == first);
}

TEST_CASE("a peer that maps an arena sees its blocks, in a later arena too") {
    Heap heap;
    std::set<std::uint32_t> arenas;
    for (const std::size_t size : {std::size_t{100}, std::size_t{100}, 17 * mebibyte}) {
        const Block block{heap, size, 0, size};
        const ferry_btl_region place = place_of(heap, block.data + 1, size - 1);
        const kit::Mapping view{place.file, place.arena_offset, place.arena_size};
        CHECK(view.data()[place.offset - 1] == block.mark);
        CHECK(view.data()[place.offset + size - 2] == block.mark);
        arenas.insert(place.arena);
    }
    CHECK(arenas.size() == 2);
}

TEST_CASE("a block has its pages from the start, and a large one gives them back") {
    Heap heap;
    const int file = place_of(heap, heap.allocate(0, 0), 0).file;
    CHECK(bytes_backed(file) <= 2 * mebibyte);
    void* const large = heap.allocate(8 * mebibyte, 0);
    CHECK(bytes_backed(file) >= 8 * mebibyte);
    heap.free(large);
    CHECK(bytes_backed(file) <= 4 * mebibyte);
}

TEST_CASE("the heap refuses what it cannot do, and works on") {
    Heap heap;
    const Block block{heap, 128, 0, 1};
    check_fails([&] { return heap.allocate(8, 24); }, FERRY_ERR_ARGUMENT, {"power of two"});
    check_fails([&] { return heap.allocate(SIZE_MAX, 0); }, FERRY_ERR_RESOURCE);
    check_fails([&] { heap.free(block.data + 64); }, FERRY_ERR_ARGUMENT);
    check_fails([&] { return place_of(heap, block.data + 1, 128); }, FERRY_ERR_OUT_OF_BOUNDS);
    check_fails([&] { return place_of(heap, block.data + 1, SIZE_MAX); }, FERRY_ERR_OUT_OF_BOUNDS);
    CHECK(place_of(heap, &heap, 1).file == -1);
    CHECK(block.intact());
    heap.free(block.data);
    check_fails([&] { heap.free(block.data); }, FERRY_ERR_ARGUMENT, {"freed before"});
    check_fails([&] { return place_of(heap, block.data, 1); }, FERRY_ERR_OUT_OF_BOUNDS);
}

TEST_CASE("a shortage of memory is an error that leaves no arena behind") {
    Heap heap;
    check_fails([&] { return heap.allocate(std::size_t{1} << 44U, 0); }, FERRY_ERR_RESOURCE);
    // Else each peer would have to map it for the sake of this block.
    CHECK(place_of(heap, heap.allocate(8, 0), 8).arena_size <= 64 * mebibyte);

    rlimit usual{};
    REQUIRE(getrlimit(RLIMIT_FSIZE, &usual) == 0);
    const rlimit tight{mebibyte, usual.rlim_max};
    REQUIRE(setrlimit(RLIMIT_FSIZE, &tight) == 0);
    const Outcome outcome = outcome_of([&] { return heap.allocate(2 * mebibyte, 0); });
    REQUIRE(setrlimit(RLIMIT_FSIZE, &usual) == 0);
    check_outcome(outcome, FERRY_ERR_RESOURCE, {"ulimit -f"});
    CHECK(Block{heap, 2 * mebibyte, 0, 1}.intact());
}

TEST_CASE_METHOD(Table, "a key describes its region") {
    const ferry_btl_key& key = add(regions, buffer.data(), 100, {.worker = 2, .atomic_ops = 5}).key;
    CHECK(key.owner == 77);
    CHECK(key.rank == 3);
    CHECK(key.worker == 2);
    CHECK(key.address == reinterpret_cast<std::uintptr_t>(buffer.data()));
    CHECK(key.size == 100);
    CHECK(key.access == FERRY_ACCESS_ALL);
    CHECK(key.atomic_ops == 5);
    CHECK(key.atomic_types == (1U << FERRY_ATOMIC_TYPES) - 1);
    CHECK(key.memory_kind == FERRY_MEMORY_HOST);
    CHECK(add(regions, heap.allocate(8, 0), 8, {}).key.memory_kind == FERRY_MEMORY_HEAP);
}

TEST_CASE_METHOD(Table, "an access is checked against the region's bounds and rights") {
    const ferry_btl_key key = add(regions, buffer.data(), 100, {.access = FERRY_ACCESS_READ}).key;
    CHECK(resolve(key, 60, 40, FERRY_ACCESS_READ) == FERRY_DONE);
    CHECK(landed == &buffer[60]);
    CHECK(resolve(key, 100, 0) == FERRY_DONE);
    CHECK(resolve(key, 60, 41) == FERRY_ERR_OUT_OF_BOUNDS);
    CHECK(resolve(key, 101, 0) == FERRY_ERR_OUT_OF_BOUNDS);
    CHECK(resolve(key, 8, UINT64_MAX) == FERRY_ERR_OUT_OF_BOUNDS);
    CHECK(resolve(key, UINT64_MAX, 8) == FERRY_ERR_OUT_OF_BOUNDS);
    CHECK(resolve(key, 0, 1, FERRY_ACCESS_READ | FERRY_ACCESS_WRITE) == FERRY_ERR_ACCESS);
    CHECK(resolve({.stamp = key.stamp, .slot = UINT32_MAX}) == FERRY_ERR_BAD_KEY);
    CHECK(resolve({.stamp = key.stamp + 1, .slot = key.slot}) == FERRY_ERR_BAD_KEY);
}

TEST_CASE_METHOD(Table, "memory that is not there cannot be registered") {
    void* const unmapped = kit::Mapping{-1, 0, kit::page_size()}.data();
    check_fails([&] { add(regions, unmapped, 1, {}); }, FERRY_ERR_ARGUMENT, {"is not mapped in this process"});
    check_fails([&] { add(regions, nullptr, 1, {}); }, FERRY_ERR_ARGUMENT);
    check_fails([&] { add(regions, buffer.data(), SIZE_MAX, {}); }, FERRY_ERR_ARGUMENT);
    check_fails([&] { add(regions, heap.allocate(64, 0), 65, {}); }, FERRY_ERR_OUT_OF_BOUNDS);
    check_fails([&] { add(regions, buffer.data(), 1, {.access = 8}); }, FERRY_ERR_ARGUMENT, {"access", "0x8"});
    CHECK(resolve(add(regions, nullptr, 0, {}).key) == FERRY_DONE);
}

TEST_CASE_METHOD(Table, "a key works until its region is removed, and never again") {
    const std::uint64_t seed = GENERATE(1, 2);
    INFO("seed " << seed);
    Dice dice{seed};
    std::vector<Region*> live;
    std::vector<ferry_btl_key> dead;
    std::size_t most_live = 0;
    for (int step = 0; step < 4000; ++step) {
        if (dice.below(1200) < live.size()) {
            Region* const region = take_any(live, dice);
            dead.push_back(region->key);
            regions.remove(*region);
            REQUIRE(resolve({.stamp = 0, .slot = dead.back().slot}) == FERRY_ERR_BAD_KEY);
        } else {
            live.push_back(&add(regions, &buffer.at(dice.below(900)), 100, {}));
            most_live = std::max(most_live, live.size());
            REQUIRE(live.back()->key.slot < most_live);
        }
    }
    CHECK(most_live > 2 * Regions::chunk_size);
    CHECK(std::ranges::all_of(dead, [&](const ferry_btl_key& key) { return resolve(key) == FERRY_ERR_BAD_KEY; }));
    CHECK(std::ranges::all_of(live, [&](const Region* region) {
        return resolve(region->key) == FERRY_DONE && reinterpret_cast<std::uintptr_t>(landed) == region->key.address;
    }));
}

TEST_CASE("modules hear of each region's start and end once, also when one refuses") {
    Module first{'a'};
    Module second{'b'};
    {
        Table table;
        table.regions.add_registrar(first.registrar(0));
        table.regions.add_registrar(second.registrar(8));
        add(table.regions, table.buffer.data(), 1, {});
        Region& region = add(table.regions, table.buffer.data(), 1, {});
        CHECK(region.key.module_data[0] == 'a');
        CHECK(region.key.module_data[8] == 'b');
        table.regions.remove(region);
        table.regions.remove(region);
        second.full = true;
        check_fails([&] { add(table.regions, table.buffer.data(), 1, {}); }, FERRY_ERR_RESOURCE, {"device is full"});
        CHECK(first.regions == 1);
        CHECK(second.regions == 1);
    }
    CHECK(first.regions == 0);
    CHECK(second.regions == 0);
}

TEST_CASE_METHOD(Table, "threads share a heap and its regions") {
    std::atomic<int> mistakes = 0;
    const auto work = [&](std::size_t mark) {
        for (std::size_t size = 1; size < 3000; ++size) {
            const Block block{heap, size, 0, mark};
            Region& region = add(regions, block.data, size, {});
            const ferry_btl_key key = region.key;
            void* memory = nullptr;
            regions.resolve(key.slot, key.stamp, 0, size, 0, memory);
            regions.remove(region);
            const bool refused = regions.resolve(key.slot, key.stamp, 0, 0, 0, memory) == FERRY_ERR_BAD_KEY;
            mistakes += memory == block.data && refused && block.intact() ? 0 : 1;
            heap.free(block.data);
        }
    };
    std::thread other{work, 1};
    work(2);
    other.join();
    CHECK(mistakes == 0);
}
