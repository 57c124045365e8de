#include "memory/registration_cache.hpp"

#include <sys/syscall.h>

#include <ferry/kit/shared_file.hpp>

#include "harness/catch.hpp"
#include "harness/confine.hpp"
#include "support/error.hpp"
#include "unit/fixtures.hpp"

using namespace ferry;
using namespace ferry::memory;
using namespace ferry::test;

namespace {

const std::size_t page = kit::page_size();

/// Like a NIC, it goes on seeing the pages that it pinned: it notes the mark at the start of each.
struct Nic {
    explicit Nic(CacheLimits limits = {64, SIZE_MAX}) : cache{regions, heap, limits, log, false} {
        regions.add_registrar({add, remove, this, 0, true});
    }

    static ferry_status add(void* self, const ferry_btl_region* region, void*) {
        Nic& nic = *static_cast<Nic*>(self);
        const ferry_btl_key& key = *region->key;
        const std::scoped_lock lock{nic.mutex};
        if (nic.pinned + key.size > nic.room) {
            return support::fail(FERRY_ERR_RESOURCE, "no room");
        }
        nic.pinned += key.size;
        ++nic.registrations;
        for (std::uintptr_t at = kit::round_up(key.address, page); at < key.address + key.size; at += page) {
            nic.marks[key.stamp][at] = *reinterpret_cast<std::uint64_t*>(at);
        }
        return FERRY_DONE;
    }

    static void remove(void* self, const ferry_btl_key* key, const void*) {
        Nic& nic = *static_cast<Nic*>(self);
        const std::scoped_lock lock{nic.mutex};
        nic.pinned -= key->size;
        nic.marks.erase(key->stamp);
    }

    Registration use(std::byte* memory, std::size_t size, std::uint32_t access = 0, std::uint32_t worker = 0) {
        return cache.acquire({memory, size}, access, worker);
    }

    /// What a transfer of all the memory would carry from one of its pages.
    std::uint64_t sees(const kit::Mapping& memory, std::size_t index) {
        const Registration registration = use(memory.data(), memory.size());
        const std::scoped_lock lock{mutex};
        return marks[registration->key.stamp][reinterpret_cast<std::uintptr_t>(memory.data() + index * page)];
    }

    std::mutex mutex;
    std::map<std::uint64_t, std::map<std::uintptr_t, std::uint64_t>> marks;
    std::size_t room = SIZE_MAX;
    std::size_t pinned = 0;
    std::size_t registrations = 0;
    HeldLog log;
    Heap heap;
    Regions regions{1, 0, heap, 2};
    RegistrationCache cache;
};

kit::Mapping pages(std::size_t count) { return {-1, 0, count * page}; }

// Changes the pages under one address in every way, and counts the transfers that would carry old bytes.
int stale_transfers(Nic& nic, int rounds) {
    const kit::Mapping memory = pages(4);
    int stale = 0;
    for (int round = 1; round <= rounds; ++round) {
        const std::size_t index = round / 4 % 4;
        replace_pages(static_cast<Replacement>(round % 4), {memory.data(), memory.size()}, index);
        *memory.at<std::uint64_t>(index * page) = round;
        stale += nic.sees(memory, index) != static_cast<std::uint64_t>(round) ? 1 : 0;
    }
    return stale;
}

bool keeps_anonymous_memory(Nic& nic) {
    const kit::Mapping memory = pages(2);
    const Registration first = nic.use(memory.data(), memory.size());
    return nic.use(memory.data(), memory.size()) == first;
}

}  // namespace

TEST_CASE("a cached registration serves any part of its memory, with no more rights, for the same worker") {
    Nic nic;
    const kit::Mapping memory = pages(8);
    const Registration whole = nic.use(memory.data() + 100, 5 * page, FERRY_BTL_ACCESS_LOCAL_WRITE);
    CHECK((whole->key.access & FERRY_ACCESS_ALL) == 0);
    CHECK(nic.use(memory.data() + page, 10) == whole);
    CHECK(nic.use(memory.data(), 6 * page, FERRY_BTL_ACCESS_LOCAL_WRITE) == whole);
    CHECK(nic.use(memory.data(), 6 * page + 1) != whole);
    CHECK(nic.use(memory.data(), page, 0, 1)->key.worker == 1);
    const Registration source = nic.use(memory.data() + 7 * page, page);
    CHECK(nic.use(memory.data() + 7 * page, page, FERRY_BTL_ACCESS_LOCAL_WRITE) != source);
}

TEST_CASE("the cache is never stale after pages are unmapped, moved or discarded, for an ordinary user too") {
    const auto claim = [] {
        Nic nic;
        return keeps_anonymous_memory(nic) && stale_transfers(nic, 10000) == 0 && nic.marks.size() == 1;
    };
    CHECK(claim());
    CHECK(holds_in_a_child([&] { return become_ordinary_user() && claim(); }));
}

TEST_CASE("the cache is never stale when one thread is given the address that another has just unmapped") {
    Nic nic;
    std::atomic<std::uint64_t> next_mark{1};
    std::atomic<int> stale{0};
    const auto churn = [&] {
        for (int round = 0; round < 3000; ++round) {
            const kit::Mapping memory = pages(2);
            const std::uint64_t mark = *memory.at<std::uint64_t>() = next_mark++;
            stale += nic.sees(memory, 0) != mark ? 1 : 0;
        }
    };
    {
        const std::array threads{std::jthread{churn}, std::jthread{churn}, std::jthread{churn}};
    }
    CHECK(stale == 0);
}

TEST_CASE("the cache is not stale after more changes than the monitor's log holds") {
    Nic nic;
    const kit::Mapping first = pages(1);
    const kit::Mapping second = pages(1);
    nic.sees(first, 0);
    nic.sees(second, 0);
    madvise(first.data(), page, MADV_DONTNEED);
    for (int change = 0; change < 3000; ++change) {
        madvise(second.data(), page, MADV_DONTNEED);
    }
    *first.at<std::uint64_t>() = 7;
    CHECK(nic.sees(first, 0) == 7);
}

TEST_CASE("memory that has been cached works as before: read() fills it, and mremap() takes all of it") {
    Nic nic;
    auto* const memory =
        static_cast<std::byte*>(mmap(nullptr, 8 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    nic.use(memory + page, page);
    const kit::Descriptor zeros{open("/dev/zero", O_RDONLY | O_CLOEXEC)};
    CHECK(read(zeros.get(), memory, 8 * page) == static_cast<ssize_t>(8 * page));
    void* const moved = mremap(memory, 8 * page, 800 * page, MREMAP_MAYMOVE);
    REQUIRE(moved != MAP_FAILED);
    munmap(moved, 800 * page);
    for (int attempt = 0; attempt < 100000 && nic.pinned != 0; ++attempt) {
        nic.cache.release_unmapped();
        std::this_thread::yield();
    }
    CHECK(nic.pinned == 0);
}

TEST_CASE("shared memory is not cached, since its pages can change unseen; ferry's heap is, until it is freed") {
    Nic nic;
    const kit::Descriptor file = kit::create_shared_file("test");
    kit::reserve_shared(file.get(), 0, page);
    const kit::Mapping shared{file.get(), 0, page};
    nic.use(shared.data(), page);
    CHECK(nic.pinned == 0);

    auto* const block = static_cast<std::byte*>(nic.heap.allocate(100, 0));
    nic.use(block, 100);
    nic.use(block + 1, 99);
    CHECK(nic.registrations == 2);
    nic.cache.invalidate({block, 100});
    CHECK(nic.pinned == 0);
}

TEST_CASE("parts of one heap block share a registration, unless it grants peers something") {
    Nic nic;
    auto* const block = static_cast<std::byte*>(nic.heap.allocate(16 * page, 0));
    const Registration first = nic.use(block, page);
    CHECK(nic.use(block + 8 * page, page) == first);
    CHECK(nic.use(block + page, page, FERRY_ACCESS_READ)->key.size == page);
}

TEST_CASE("the cache keeps within its bounds, and drops the least recently used first") {
    for (const CacheLimits limits : {CacheLimits{3, SIZE_MAX}, CacheLimits{100, 3 * page}}) {
        Nic nic{limits};
        const kit::Mapping memory = pages(4);
        for (const std::size_t index : {0, 1, 2, 0, 3, 0, 2, 3}) {
            nic.use(memory.data() + index * page, page);
        }
        CHECK(nic.registrations == 4);
        CHECK(nic.pinned == 3 * page);
    }
    Nic off{{0, SIZE_MAX}};
    CHECK(!keeps_anonymous_memory(off));
}

TEST_CASE("the bounds hold for all workers together") {
    Nic nic{{2, SIZE_MAX}};
    const kit::Mapping memory = pages(3);
    nic.use(memory.data(), page, 0, 0);
    nic.use(memory.data() + page, page, 0, 1);
    nic.use(memory.data() + 2 * page, page, 0, 1);
    nic.use(memory.data() + page, page, 0, 1);
    CHECK(nic.registrations == 3);
    CHECK(nic.pinned == 2 * page);
}

TEST_CASE("memory that the cache cannot keep is reported once it has cost something") {
    Nic nic;
    const kit::Descriptor file = kit::create_shared_file("test");
    kit::reserve_shared(file.get(), 0, page);
    const kit::Mapping shared{file.get(), 0, page};
    for (int use = 0; use < 1000; ++use) {
        CHECK(nic.log.held_warnings().empty());
        nic.use(shared.data(), page);
    }
    check_contains(nic.log.held_warnings().at(0), "because it is shared memory or part of a file");
}

TEST_CASE("when a NIC has no room, idle registrations make way and those in use do not") {
    Nic nic;
    nic.room = 4 * page;
    const kit::Mapping memory = pages(8);
    const Registration busy = nic.use(memory.data(), page);
    nic.use(memory.data() + page, 3 * page);
    CHECK(nic.use(memory.data() + 4 * page, 3 * page) != nullptr);
    check_fails([&] { return nic.use(memory.data() + 4 * page, 4 * page); }, FERRY_ERR_RESOURCE, {"no room"});
    CHECK(nic.pinned == page);
    CHECK(nic.use(memory.data(), page) == busy);
}

TEST_CASE("without userfaultfd, nothing is taken for unchanged") {
    CHECK(holds_in_a_child([] {
        deny_system_calls({SYS_userfaultfd});
        Nic nic;
        return !keeps_anonymous_memory(nic) && stale_transfers(nic, 100) == 0 &&
               outcome_of([] { const support::UnmapMonitor trial; }).text.starts_with("userfaultfd is unavailable");
    }));
}
