// Every way in which a program gets memory on a device.
#include <filesystem>

#include "gpu/cuda.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

// More than two granules of the virtual-memory API, and than two chunks on the device.
constexpr std::size_t large = 4500007;

bool has_handle(Place place) { return place == Place::device || place == Place::shared_pool || place == Place::mapped; }

struct Pair {
    Place from;
    Place to;
};

Pair any_pair() {
    using enum Place;
    return GENERATE(Pair{shared_pool, shared_pool}, Pair{mapped, mapped}, Pair{pooled, device}, Pair{mapped, managed},
                    Pair{pooled, pooled}, Pair{managed, mapped_private}, Pair{mapped_in_pieces, mapped_in_pieces});
}

void move_in_every_way(GpuJob& job, Pair places, std::size_t size) {
    const Exposed source{job, places.from, large};
    const Exposed destination{job, places.to, large};
    const std::size_t offset = large - size;
    for (const std::string operation : {"tag-receive", "put", "get"}) {
        CAPTURE(operation);
        source.write(pattern(size, job.rank + operation.size()), offset);
        destination.write(pattern(size, 99), offset);
        job.context.barrier();
        if (operation == "put") {
            job.worker.wait(job.worker.put(destination.next + offset, source.bytes(offset)));
        } else if (operation == "get") {
            job.worker.wait(job.worker.get(source.next + offset, destination.bytes(offset)));
        } else {
            job.pass_on(source.bytes(offset), destination.bytes(offset));
        }
        job.settle();
        CHECK(is_pattern(destination.read(offset), size,
                         (operation == "get" ? job.next : job.previous) + operation.size()));
        job.context.barrier();
    }
}

}  // namespace

TEST_CASE("every kind of allocation takes part in every kind of transfer") {
    const Pair places = any_pair();
    CAPTURE(places.from, places.to);
    GpuJob job;
    move_in_every_way(job, places, 9);
    move_in_every_way(job, places, large);
}

TEST_CASE("on a node none of them passes through the host, and one handle is enough for a single copy", "[ipc]") {
    const Pair places = any_pair();
    CAPTURE(places.from, places.to);
    GpuJob job;
    move_in_every_way(job, places, large);
    for (const char* operation : {"tag-send", "tag-receive", "put"}) {
        CAPTURE(operation);
        CHECK(job.carried(operation, has_handle(places.from) || has_handle(places.to) ? "cuda-ipc" : "device-staged")
                  .bytes == large);
    }
    CHECK(job.carried("get", "staged").count == 0);
    CHECK(job.warnings.empty());
}

TEST_CASE("nor does the driver see a copy to the host, and a shared allocation is opened once", "[ipc][double]") {
    GpuJob job;
    for (const auto& [place, opener] : {std::pair{Place::pooled, "cuIpcOpenMemHandle"},
                                        {Place::mapped, "cuMemImportFromShareableHandle"},
                                        {Place::shared_pool, "cuMemPoolImportPointer"}}) {
        CAPTURE(place);
        const Space source{job.context, place, 70000};
        const Space destination{job.context, place, 70000};
        const long long copies = double_count("host copies");
        const long long opens = double_count(opener);
        for (int round = 0; round < 5; ++round) {
            job.pass_on(source.bytes(), destination.bytes());
        }
        job.settle();
        CHECK(double_count("host copies") == copies);
        CHECK(double_count(opener) == opens + 1);
    }
}

TEST_CASE("an address that is freed and used again never gives the old bytes") {
    const Place place = GENERATE(Place::device, Place::pooled, Place::mapped, Place::shared_pool);
    GpuJob job;
    for (std::uint64_t round = 0; round < 12; ++round) {
        // Small allocations share a block, and large ones do not.
        const std::size_t size = round / 3 % 2 == 0 ? 70000 : 1100000;
        const Space source{job.context, place, size};
        const Space destination{job.context, Place::device, size};
        source.write(pattern(size, 10 * round + job.rank));
        job.pass_on(source.bytes(), destination.bytes());
        REQUIRE(is_pattern(destination.read(), size, 10 * round + job.previous));
    }
    job.settle();
}

TEST_CASE("a mapping that is replaced within its reserved range never gives or takes the old bytes") {
    GpuJob job;
    const Space pieces{job.context, Place::mapped_in_pieces, large};
    const std::size_t last = pieces.last_mapping();
    const Space other{job.context, Place::pooled, 150000};
    for (std::uint64_t round = 0; round < 3; ++round) {
        pieces.write(pattern(80000, 10 * round + job.rank), last);
        job.pass_on({pieces.bytes(0, 70000), pieces.bytes(last, 80000)}, other.bytes());
        CHECK(is_pattern(other.read(70000), 80000, 10 * round + job.previous));
        job.settle();
        pieces.unmap_last();
        check_contains(outcome_of([&] { const Region<> region{job.context, pieces.bytes()}; }).text, "is not mapped");
        pieces.map_last();
        other.write(pattern(80000, 20 * round + job.rank), 70000);
        job.pass_on(other.bytes(), {pieces.bytes(0, 70000), pieces.bytes(last, 80000)});
        CHECK(is_pattern(pieces.read(last, 80000), 80000, 20 * round + job.previous));
        job.settle();
    }
}

TEST_CASE("allocations that come and go leave the program its descriptors", "[ipc][double]") {
    GpuJob job;
    const auto descriptors = [] { return std::ranges::distance(std::filesystem::directory_iterator{"/proc/self/fd"}); };
    const Space destination{job.context, Place::pooled, 70000};
    const auto before = descriptors();
    for (int round = 0; round < 400; ++round) {
        const Space source{job.context, Place::shared_pool, 70000};
        job.pass_on(source.bytes(), destination.bytes());
    }
    CHECK(descriptors() <= before + 80 + double_count("open handles"));
    job.settle();
}

TEST_CASE("the GPU gets freed memory back without the program's help, whoever had it open", "[double]") {
    const Place place = GENERATE(Place::device, Place::mapped, Place::shared_pool);
    GpuJob job;
    const Space destination{job.context, Place::device, large};
    job.pass_on(destination.bytes(0, 1000000), destination.bytes(1000000));
    job.settle();
    const long long before = double_count("held bytes");
    {
        const Space source{job.context, place, large};
        job.pass_on(source.bytes(), destination.bytes());
        CHECK(double_count("held bytes") > before);
    }
    CHECK(soon([&] { return double_count("held bytes") <= before; }));
    job.settle();
}

TEST_CASE("with no room on the GPU for a buffer, the data passes through the host", "[ipc][double]") {
    GpuJob job;
    const Space source{job.context, Place::pooled, large};
    const Space destination{job.context, Place::pooled, large};
    source.write(pattern(large, job.rank));
    DRIVER(cudaDoubleLimitMemory)(0);
    job.pass_on(source.bytes(), destination.bytes());
    DRIVER(cudaDoubleLimitMemory)(-1);
    CHECK(is_pattern(destination.read(), large, job.previous));
    CHECK(job.carried("tag-receive", "staged").count == 1);
    REQUIRE(job.warnings.size() == 1);
    check_contains(job.warnings[0], "cuMemAlloc: CUDA_ERROR_OUT_OF_MEMORY");
    job.settle();
}

#if CUDA_VERSION >= 12020
TEST_CASE("memory that cuMemCreate has placed on the host is the host's", "[double]") {
    GpuJob job;
    constexpr std::size_t size = 2 << 20;
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle{};
    CUdeviceptr address = 0;
    must(DRIVER(cuMemCreate)(&handle, size, &properties, 0));
    must(DRIVER(cuMemAddressReserve)(&address, size, 0, 0, 0));
    must(DRIVER(cuMemMap)(address, size, 0, handle, 0));
    must(DRIVER(cuMemSetAccess)(address, size, &access, 1));
    const std::span memory{reinterpret_cast<std::byte*>(address), size};
    std::ranges::copy(pattern(100, job.rank), memory.begin());
    job.pass_on(memory.first(100), memory.last(100));
    CHECK(is_pattern(memory.last(100), 100, job.previous));
    CHECK(job.carried("tag-send", job.message_path()).count == 0);
    job.settle();
    must(DRIVER(cuMemUnmap)(address, size));
    must(DRIVER(cuMemRelease)(handle));
    must(DRIVER(cuMemAddressFree)(address, size));
}
#endif

TEST_CASE("a NIC registers an allocation once, and what it has written is flushed for the next kernel", "[.nic]") {
    GpuJob job;
    const Space source{job.context, Place::device, large};
    const Exposed destination{job, Place::device, large};
    const auto transfer = [&] {
        job.pass_on(source.bytes(), destination.bytes());
        job.worker.wait(job.worker.get(destination.next, source.bytes(0, 8)));
        job.settle();
    };
    transfer();
    const long long exports = double_count("cuMemGetHandleForAddressRange");
    const long long flushes = double_count("cuFlushGPUDirectRDMAWrites");
    const long long copies = double_count("cuMemcpyAsync");
    transfer();
    CHECK(double_count("cuMemGetHandleForAddressRange") == exports);
    CHECK(double_count("cuFlushGPUDirectRDMAWrites") == flushes + 2);
    CHECK(double_count("cuMemcpyAsync") == copies);
    CHECK(job.warnings.empty());
}

TEST_CASE("a new registration asks the driver nothing about the cached ones", "[.nic]") {
    GpuJob job;
    const Space source{job.context, Place::device, large};
    const Space destination{job.context, Place::device, large};
    const long long before = double_count("cuPointerGetAttributes");
    for (std::size_t slice = 0; slice < 100; ++slice) {
        job.pass_on(source.bytes(slice * 1000, 200000), destination.bytes(slice * 1000, 200000));
    }
    CHECK(double_count("cuPointerGetAttributes") - before < 1500);  // the sweep adds 20 a second
    job.settle();
}

TEST_CASE("memory that no NIC may register is staged, with the reason", "[.nic]") {
    GpuJob job;
    move_in_every_way(job, {Place::managed, Place::managed}, large);
    CHECK(job.carried("put", "staged").count == 1);
    REQUIRE(job.warnings.size() == 1);
    check_contains(job.warnings[0], "managed memory");
}
