// Every kind of transfer, with a device at either end or both.
#include <sys/mman.h>

#include <ferry/kit/posix.hpp>

#include "gpu/cuda.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

// The first is also the first transfer of its job, and crosses the neighbour's.
constexpr std::array<std::size_t, 7> sizes{1, 8, 63, 4096, 70001, 600000, 2500003};
constexpr std::size_t room = 2600000;

struct Ends {
    Place from;
    Place to;

    [[nodiscard]] bool on_devices() const { return from == Place::device && to == Place::device; }
};

Ends any_ends() {
    return GENERATE(Ends{Place::device, Place::device}, Ends{Place::device, Place::host},
                    Ends{Place::heap, Place::device}, Ends{Place::host, Place::device});
}

constexpr std::size_t sum_of_sizes = [] {
    std::size_t sum = 0;
    for (const std::size_t size : sizes) {
        sum += size;
    }
    return sum;
}();

void check_all_went(const Job& job, const std::string& operation, const std::string& path) {
    CAPTURE(operation, path);
    const Counter counter = job.carried(operation, path);
    CHECK(counter.staged_bytes == (path == "staged" ? sum_of_sizes : 0));
    CHECK(job.carried(operation).count == sizes.size());
    // Over a network, a short tagged message is eager, and so staged.
    const bool has_eager = path == "gpudirect" && operation.starts_with("tag-");
    CHECK(counter.count == (has_eager ? 3 : sizes.size()));
    CHECK(counter.bytes == sum_of_sizes - (has_eager ? 1 + 8 + 63 + 4096 : 0));
}

/// Around a transfer's bytes, which begin at `offset`, a few must stay as they are.
struct Landing {
    Landing(const Space& its_space, std::size_t its_offset, std::size_t its_size)
        : space{its_space}, offset{its_offset}, size{its_size} {
        space.write(expected);
    }

    [[nodiscard]] bool holds(std::uint64_t seed) {
        std::ranges::copy(pattern(size, seed), &expected[offset]);
        return same(space.read(0, expected.size()), expected);
    }

    const Space& space;
    std::size_t offset;
    std::size_t size;
    std::vector<std::byte> expected = std::vector(offset + size + 70, std::byte{0x55});
};

}  // namespace

TEST_CASE("a put reaches or leaves a device at any size and offset, by IPC from one byte up") {
    const Ends ends = any_ends();
    GpuJob job;
    const Space source{job.context, ends.from, room};
    const Exposed target{job, ends.to, room};
    for (const std::size_t size : sizes) {
        CAPTURE(ends.from, ends.to, size);
        Landing landing{target, size % 7, size};
        source.write(pattern(size, job.rank + size), size % 5);
        job.context.barrier();
        job.worker.wait(job.worker.put(target.next + landing.offset, source.bytes(size % 5, size)));
        job.context.barrier();
        CHECK(landing.holds(job.previous + size));
    }
    check_all_went(job, "put", ends.on_devices() ? job.device_path() : "staged");
}

TEST_CASE("so does a get") {
    const Ends ends = any_ends();
    GpuJob job;
    const Exposed source{job, ends.from, room};
    const Space destination{job.context, ends.to, room};
    for (const std::size_t size : sizes) {
        CAPTURE(ends.from, ends.to, size);
        Landing landing{destination, size % 7, size};
        source.write(pattern(size, job.rank + size), size % 5);
        job.context.barrier();
        job.worker.wait(job.worker.get(source.next + size % 5, destination.bytes(landing.offset, size)));
        CHECK(landing.holds(job.next + size));
        job.context.barrier();
    }
    check_all_went(job, "get", ends.on_devices() ? job.device_path() : "staged");
}

TEST_CASE("so does a tagged message, whether or not its receive is there first") {
    const Ends ends = any_ends();
    const bool expected = GENERATE(true, false);
    GpuJob job;
    const Space source{job.context, ends.from, room};
    const Space destination{job.context, ends.to, room};
    for (const std::size_t size : sizes) {
        CAPTURE(ends.from, ends.to, size, expected);
        Landing landing{destination, size % 7, size};
        source.write(pattern(size, job.rank + size), size % 5);
        Completion all;
        const auto receive = [&] {
            static_cast<void>(
                job.worker.try_tag_receive({job.previous, size}, destination.bytes(landing.offset, size + 9), all));
        };
        if (expected) {
            receive();
            job.context.barrier();
        }
        auto send = job.worker.tag_send(job.next, size, source.bytes(size % 5, size));
        if (!expected) {
            CHECK(job.worker.probe({job.previous, size}).size == size);
            receive();
        }
        job.worker.wait(all, patience);
        CHECK(landing.holds(job.previous + size));
        job.worker.wait(send, patience);
    }
    job.settle();
    if (ends.from == Place::device) {
        check_all_went(job, "tag-send", ends.on_devices() ? job.message_path() : "staged");
    }
    if (ends.to == Place::device) {
        check_all_went(job, "tag-receive", ends.on_devices() ? job.message_path() : "staged");
    }
}

TEST_CASE("so does a Long, whose handler finds its payload in place") {
    const Ends ends = any_ends();
    const bool negotiates = GENERATE(false, true);
    GpuJob job;
    const Space source{job.context, ends.from, room};
    const Exposed target{job, ends.to, room};
    for (const std::size_t size : sizes) {
        CAPTURE(ends.from, ends.to, size, negotiates);
        Landing landing{target, size % 7, size};
        bool landed = false;
        job.worker.on(first_id, [&](const Message& message) {
            landed = message.data().data() == target.bytes(landing.offset).data() && message.data().size() == size &&
                     landing.holds(job.previous + size);
        });
        source.write(pattern(size, job.rank + size));
        job.context.barrier();
        Completion sent;
        if (negotiates) {
            job.worker
                .prepare(Long{target.next + landing.offset, first_id},
                         {size, size, MessageKind::request, source.bytes().data()})
                .commit(size, &sent);
        } else {
            job.worker.wait(
                job.worker.request(Long{target.next + landing.offset, first_id, {}, source.bytes(0, size)}));
        }
        job.worker.wait(sent, patience);
        job.context.barrier();
        CHECK(landed);
    }
    check_all_went(job, "long-send", ends.on_devices() ? job.device_path() : "staged");
}

TEST_CASE("a Long from a device that nobody follows is copied before the call returns") {
    GpuJob job;
    constexpr std::size_t size = 1500000;
    const Space source{job.context, Place::device, size};
    const Exposed target{job, Place::device, size};
    source.write(pattern(size, job.rank));
    bool landed = false;
    job.worker.on(first_id, [&](const Message&) { landed = true; });
    job.context.barrier();
    job.worker.prepare(Long{target.next, first_id}, {size, size, MessageKind::one_way, source.bytes().data()})
        .commit(size);
    source.write(pattern(size, 99));
    await(job.worker, [&] { return landed; });
    CHECK(is_pattern(target.read(), size, job.previous));
    job.settle();
}

TEST_CASE("a notice follows the last byte of its put") {
    const Ends ends = any_ends();
    GpuJob job;
    const Space source{job.context, ends.from, room};
    const Exposed target{job, ends.to, room};
    source.write(pattern(room, job.rank));
    std::optional<bool> whole;
    job.worker.on(first_id, [&](const Message&) { whole = is_pattern(target.read(), room, job.previous); });
    job.context.barrier();
    job.worker.wait(job.worker.put_notify(target.next, source.bytes(), {first_id}));
    await(job.worker, [&] { return whole.has_value(); });
    CHECK(whole == true);
    job.settle();
}

TEST_CASE("a flush covers a thousand puts, and strided transfers take a device's memory too") {
    const Ends ends = any_ends();
    GpuJob job;
    constexpr std::size_t blocks = 1000;
    constexpr std::size_t block = 24;
    const Space local{job.context, ends.from, blocks * block};
    const Exposed target{job, ends.to, 2 * blocks * block};
    local.write(pattern(blocks * block, job.rank));
    Completion all;
    for (std::size_t index = 0; index < blocks; ++index) {
        await(job.worker, [&] {
            return job.worker.try_put(target.next + 2 * index * block, local.bytes(index * block, block), all,
                                      Complete::local) != Post::retry;
        });
    }
    job.settle();
    CHECK(same(target.read(2 * (blocks - 1) * block, block), Bytes{pattern(blocks * block, job.previous)}.last(block)));
    job.worker.wait(all);

    local.write(pattern(blocks * block, 99));
    job.worker.wait(job.worker.get(target.next, local.bytes().data(), {block, {{blocks, block, 2 * block}}}));
    CHECK(is_pattern(local.read(), blocks * block, job.rank));
    job.settle();
}

TEST_CASE("a list of buffers may mix the host's memory and the device's, and a message may be cut short") {
    const std::size_t size = GENERATE(300, 700000);
    GpuJob job;
    const Space source{job.context, Place::device, size};
    const Space destination{job.context, Place::device, size + 8};
    const std::vector<std::byte> whole = pattern(8 + size, job.rank);
    source.write(Bytes{whole}.subspan(8));

    job.pass_on({Bytes{whole}.first(8), source.bytes(0, 100), source.bytes(100)}, destination.bytes());
    CHECK(is_pattern(destination.read(), 8 + size, job.previous));

    std::array<std::byte, 16> head{};
    job.pass_on(source.bytes(), {head, destination.bytes(200, size - 200), destination.bytes(0, 184)});
    const std::vector<std::byte> sent = pattern(8 + size, job.previous);
    CHECK(same(head, Bytes{sent}.subspan(8, 16)));
    CHECK(same(destination.read(200, size - 200), Bytes{sent}.subspan(24, size - 200)));
    CHECK(same(destination.read(0, 184), Bytes{sent}.last(184)));

    Landing landing{destination, 0, 0};
    check_fails([&] { job.pass_on(source.bytes(), destination.bytes(70, 100)); }, FERRY_ERR_TRUNCATED);
    CHECK(landing.holds(0));
    CHECK(same(destination.read(70, 100), Bytes{sent}.subspan(8, 100)));
    job.settle();
}

TEST_CASE("a device's buffer is found midway between two of the host's") {
    constexpr std::size_t size = 64;
    GpuJob job;
    const Space middle{job.context, Place::device, size};
    const Space destination{job.context, Place::device, 3 * size};
    const std::vector<std::byte> whole = pattern(3 * size, job.rank);
    middle.write(Bytes{whole}.subspan(size, size));

    // The nearest distance at which both neighbours' pages are free.
    auto unmap = [](std::byte* page) { munmap(page, 1); };
    using Page = std::unique_ptr<std::byte, decltype(unmap)>;
    const auto address = reinterpret_cast<std::uintptr_t>(middle.bytes().data());
    const std::uintptr_t offset = address % kit::page_size();
    const auto map = [&](std::uintptr_t at) {
        void* const page = mmap(reinterpret_cast<void*>(at - offset), 1, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
        return Page{page != MAP_FAILED ? static_cast<std::byte*>(page) : nullptr};
    };
    Page before;
    Page after;
    for (std::uintptr_t distance = 1 << 20; !(before && after) && distance < 1ULL << 36; distance += 1 << 20) {
        before = map(address - distance);
        after = map(address + distance);
    }
    REQUIRE((before && after));
    const std::span first{before.get() + offset, size};
    const std::span last{after.get() + offset, size};
    std::ranges::copy(Bytes{whole}.first(size), first.begin());
    std::ranges::copy(Bytes{whole}.last(size), last.begin());

    job.pass_on({first, middle.bytes(), last}, destination.bytes());
    CHECK(is_pattern(destination.read(), 3 * size, job.previous));
    job.settle();
}

TEST_CASE("messages from the host and from a device keep their order") {
    GpuJob job;
    constexpr std::size_t count = 400;
    constexpr std::size_t size = 50;
    const std::vector<std::byte> on_host = pattern(count * size, job.rank);
    const Space on_device{job.context, Place::device, count * size};
    const Space destination{job.context, Place::device, count * size};
    on_device.write(on_host);
    Completion all;
    for (std::size_t index = 0; index < count; ++index) {
        const Bytes message = (index % 3 == 0 ? Bytes{on_host} : on_device.bytes()).subspan(index * size, size);
        await(job.worker, [&] { return job.worker.try_tag_send(job.next, 1, message, all) != Post::retry; });
    }
    for (std::size_t index = 0; index < count; ++index) {
        static_cast<void>(job.worker.try_tag_receive({job.previous, 1}, destination.bytes(index * size, size), all));
    }
    job.worker.wait(all, patience);
    CHECK(is_pattern(destination.read(), count * size, job.previous));
    job.settle();
}

TEST_CASE("a send may copy its data from a device, and ferry_copy moves data between any memory") {
    GpuJob job;
    constexpr std::size_t size = 1200000;
    const Space source{job.context, Place::device, size};
    const Space other{job.context, Place::pooled, size};
    std::vector<std::byte> on_host = pattern(size, job.rank);
    CHECK(ferry_copy(job.worker.native(), other.bytes().data(), on_host.data(), size) == FERRY_DONE);
    CHECK(ferry_copy(job.worker.native(), source.bytes().data(), other.bytes().data(), size) == FERRY_DONE);
    ferry_completion sent{};
    await(job.worker, [&] {
        return ferry_tag_send(job.worker.native(), {job.next, 0}, 1, source.bytes().data(), size, FERRY_SEND_COPY,
                              &sent) != FERRY_RETRY;
    });
    source.write(pattern(size, 99));
    job.worker.wait(job.worker.tag_receive({job.previous, 1}, other.bytes()));
    CHECK(ferry_wait(job.worker.native(), &sent, FERRY_FOREVER) == FERRY_DONE);
    CHECK(ferry_copy(job.worker.native(), on_host.data(), other.bytes().data(), size) == FERRY_DONE);
    CHECK(is_pattern(on_host, size, job.previous));
    job.settle();
}

TEST_CASE("cuda_eager_limit keeps small transfers off IPC", "[ipc]") {
    GpuJob job{{{"btl_smcuda_cuda_eager_limit", "100"}}};
    const Space source{job.context, Place::device, 101};
    const Exposed target{job, Place::device, 101};
    for (const std::size_t size : {100, 101}) {
        source.write(pattern(size, job.rank));
        job.pass_on(source.bytes(0, size), target.bytes());
        CHECK(is_pattern(target.read(0, size), size, job.previous));
        job.context.barrier();
        job.worker.wait(job.worker.put(target.next, source.bytes(0, size)));
        job.context.barrier();
    }
    for (const char* operation : {"tag-send", "put"}) {
        CHECK(job.carried(operation, "staged").bytes == 100);
        CHECK(job.carried(operation, "cuda-ipc").bytes == 101);
    }
    CHECK(job.carried("get").count == 1);
}

TEST_CASE("a runt from a device is cut at a multiple of 64 bytes") {
    GpuJob job{{{"btl_base_protocol", "runting-read"}, {"btl_" + component_under_test() + "_runt_size", "1000"}}};
    constexpr std::size_t size = 100000;
    const Space source{job.context, Place::device, size};
    const Space destination{job.context, Place::device, size};
    source.write(pattern(size, job.rank));
    job.pass_on(source.bytes(), destination.bytes());
    CHECK(is_pattern(destination.read(), size, job.previous));
    if (job.has("get")) {
        const bool sends_no_runt = job.context.route(job.next, Operation::send, Memory::device).path == Path::native;
        CHECK(job.carried("get").bytes == (sends_no_runt ? size : size - 960));
    }
    job.settle();
}
