// cudaMemcpy and cudaMemset may return before they end. No case here synchronises after them.
// The cases run in a job apart, since they change the context's flags and use up warnings that are said once.
#include <cstdlib>

#include "gpu/cuda.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

constexpr std::size_t size = 70000;

CUdeviceptr address_of(Bytes memory) { return reinterpret_cast<CUdeviceptr>(memory.data()); }
void copy(const Space& to, Bytes from) { must(DRIVER(cuMemcpy)(address_of(to.bytes()), address_of(from), size)); }
void clear(const Space& space) { must(DRIVER(cuMemsetD8)(address_of(space.bytes()), 0, size)); }

/// The context's flags as a program has them that never heard of CU_CTX_SYNC_MEMOPS.
struct PlainJob : GpuJob {
    PlainJob() {
        if (std::getenv("CUDA_DOUBLE_12_0") == nullptr) {
            must(DRIVER(cuCtxSetFlags)(CU_CTX_SCHED_YIELD));
        }
    }
};

unsigned context_flags() {
    unsigned flags = 0;
    must(DRIVER(cuCtxGetFlags)(&flags));
    return flags;
}

}  // namespace

TEST_CASE("a send follows the copies and memsets of its source, from the buffer's first use on", "[.memops]") {
    const Place place = GENERATE(Place::device, Place::pooled);
    const std::string function = GENERATE("cuMemcpy", "cuMemcpy_ptds");
    CAPTURE(place, function);
    PlainJob job;
    const Space source{job.context, place, size};
    const Space other{job.context, Place::device, size};
    std::vector<std::byte> arrived(size);
    const auto copy_to_source = [&](Bytes from) {
        const auto call = reinterpret_cast<decltype(&cuMemcpy)>(driver_symbol(function.c_str()));
        must(call(address_of(source.bytes()), address_of(from), size));
    };

    copy_to_source(pattern(size, job.rank));
    job.pass_on(source.bytes(), arrived);
    CHECK(is_pattern(arrived, size, job.previous));

    other.write(pattern(size, job.rank + 10));
    copy_to_source(other.bytes());
    job.pass_on(source.bytes(), arrived);
    CHECK(is_pattern(arrived, size, job.previous + 10));

    clear(source);
    job.pass_on(source.bytes(), arrived);
    CHECK(same(arrived, std::vector<std::byte>(size)));
    job.settle();
}

TEST_CASE("a memset of a destination does not wipe what arrives after it", "[.memops]") {
    const Place place = GENERATE(Place::device, Place::pooled);
    PlainJob job;
    const Space destination{job.context, place, size};
    for (const std::uint64_t seed : {10, 20}) {
        CAPTURE(place, seed);
        const std::vector<std::byte> data = pattern(size, job.rank + seed);
        clear(destination);
        job.pass_on(data, destination.bytes());
        CHECK(is_pattern(destination.read(), size, job.previous + seed));
    }
    job.settle();
}

TEST_CASE("a peer reads what was copied to a region, before its registration or after", "[.memops][flags]") {
    const Place place = GENERATE(Place::device, Place::pooled);
    PlainJob job;
    const Space source{job.context, place, size};
    const Space destination{job.context, Place::device, size};
    copy(source, pattern(size, job.rank + 10));
    const Region region{job.context, source.bytes()};
    const Remote<> there = job.context.exchange(region.remote())[job.next];
    for (const std::uint64_t seed : {10, 20}) {
        CAPTURE(place, seed);
        job.worker.wait(job.worker.get(there, destination.bytes()));
        job.context.barrier();
        CHECK(is_pattern(destination.read(), size, job.next + seed));
        copy(source, pattern(size, job.rank + seed + 10));
        job.context.barrier();
    }
    must(DRIVER(cuStreamSynchronize)(nullptr));
}

TEST_CASE("the wait at a buffer's first use spoils no capture, on any kind of stream", "[.memops]") {
    const Place place = GENERATE(Place::device, Place::pooled);
    const int kind = GENERATE(0, 1, 2);
    CAPTURE(place, kind);
    PlainJob job;
    const Space source{job.context, place, size};
    std::vector<std::byte> arrived(size);
    CUstream own = nullptr;
    CUgraph graph = nullptr;
    must(DRIVER(cuStreamCreate)(&own, kind == 0 ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT));
    CUstream stream = kind == 2 ? CU_STREAM_PER_THREAD : own;
    copy(source, pattern(size, job.rank));
    must(DRIVER(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    job.pass_on(source.bytes(), arrived);
    must(DRIVER(cuStreamEndCapture)(stream, &graph));
    must(DRIVER(cuStreamDestroy)(own));
    CHECK(is_pattern(arrived, size, job.previous));
    job.settle();
}

TEST_CASE("an allocation is marked once, and the context only for memory that refuses the mark",
          "[.memops][flags][double]") {
    PlainJob job;
    std::vector<std::byte> arrived(size);
    const auto send_twice = [&](Place place) {
        const Space source{job.context, place, size};
        job.pass_on(source.bytes(), arrived);
        job.pass_on(source.bytes(100), arrived);
    };
    const long long marks = double_count("cuPointerSetAttribute");
    const long long flaggings = double_count("cuCtxSetFlags");
    send_twice(Place::device);
    send_twice(Place::device);
    CHECK(double_count("cuPointerSetAttribute") == marks + 2);
    CHECK(context_flags() == CU_CTX_SCHED_YIELD);
    send_twice(Place::pooled);
    CHECK(double_count("cuCtxSetFlags") == flaggings + 1);
    CHECK(context_flags() == (unsigned{CU_CTX_SCHED_YIELD} | CU_CTX_SYNC_MEMOPS));
    job.settle();
}
