// Operations that name one of the program's streams, and the driver calls that a transfer costs.
#include <atomic>
#include <climits>

#include "gpu/cuda.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

constexpr std::size_t size = 70000;

/// A stream that stands still until it is released, as behind a long kernel.
struct HeldStream {
    HeldStream() {
        must(DRIVER(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING));
        const auto hold = [](void* flag) { soon([=] { return static_cast<std::atomic<bool>*>(flag)->load(); }); };
        must(DRIVER(cuLaunchHostFunc)(stream, hold, &released));
    }
    HeldStream(const HeldStream&) = delete;
    HeldStream& operator=(const HeldStream&) = delete;
    ~HeldStream() {  // NOLINT(bugprone-exception-escape): the driver is there by now
        released = true;
        DRIVER(cuStreamSynchronize)(stream);
        DRIVER(cuStreamDestroy)(stream);
    }

    void copy(const Space& to, const Space& from) const {
        must(DRIVER(cuMemcpyAsync)(reinterpret_cast<CUdeviceptr>(to.bytes().data()),
                                   reinterpret_cast<CUdeviceptr>(from.bytes().data()), size, stream));
    }

    CUstream stream = nullptr;
    std::atomic<bool> released{false};
};

// A first transfer may wait for the device, to open or pin memory.
void warm_up(GpuJob& job, const Space& source, const Exposed& target) {
    job.pass_on(source.bytes(), target.bytes());
    job.worker.wait(job.worker.put(target.next, source.bytes()));
    job.settle();
}

}  // namespace

TEST_CASE("a send and a put start after the work on their stream, and hold up nothing else") {
    const bool is_put = GENERATE(false, true);
    GpuJob job;
    const Space result{job.context, Place::device, size};
    const Space source{job.context, Place::device, size};
    const Exposed target{job, Place::device, size};
    warm_up(job, source, target);
    result.write(pattern(size, job.rank));
    source.write(pattern(size, 99));

    HeldStream held;
    held.copy(source, result);
    auto sent = is_put ? job.worker.put(After{held.stream}, target.next, source.bytes())
                       : job.worker.tag_send(After{held.stream}, job.next, 2, source.bytes());
    std::array<int, 1> word{};
    job.pass_on(std::array{7}, word);
    job.settle();
    CHECK(word[0] == 7);
    CHECK_FALSE(job.worker.try_probe({job.previous, 2}));
    CHECK(DRIVER(cuStreamQuery)(held.stream) == CUDA_ERROR_NOT_READY);
    job.context.barrier();

    held.released = true;
    if (!is_put) {
        job.worker.wait(job.worker.tag_receive({job.previous, 2}, target.bytes()));
    }
    job.worker.wait(sent, patience);
    job.settle();
    CHECK(is_pattern(target.read(), size, job.previous));
}

TEST_CASE("a receive and a get leave their buffer alone until their stream has read it") {
    const bool is_get = GENERATE(false, true);
    GpuJob job;
    const Space saved{job.context, Place::device, size};
    const Space destination{job.context, Place::device, size};
    const Exposed source{job, Place::device, size};
    warm_up(job, destination, source);
    source.write(pattern(size, job.rank));
    destination.write(pattern(size, 99));
    job.context.barrier();

    HeldStream held;
    held.copy(saved, destination);
    const auto release = [&] {
        job.settle();
        held.released = true;
    };
    if (is_get) {
        auto got = job.worker.get(After{held.stream}, source.next, destination.bytes());
        release();
        job.worker.wait(got, patience);
    } else {
        auto received = job.worker.tag_receive(After{held.stream}, {job.previous, 2}, destination.bytes());
        auto sent = job.worker.tag_send(job.next, 2, source.bytes());
        release();
        CHECK(job.worker.wait(received, patience).size == size);
        job.worker.wait(sent, patience);
    }
    CHECK(is_pattern(saved.read(), size, 99));
    CHECK(is_pattern(destination.read(), size, is_get ? job.next : job.previous));
    job.settle();
}

TEST_CASE("the operations on one stream keep their order, and a waiting receive or watch can be cancelled") {
    GpuJob job;
    const std::array numbers{0, 1, 2};
    std::array<int, 1> word{-1};
    HeldStream held;
    auto cancelled = job.worker.tag_receive(After{held.stream}, {job.previous, 2}, word);
    CHECK(job.worker.cancel(cancelled));
    check_fails([&] { job.worker.wait(cancelled, patience); }, FERRY_ERR_CANCELLED);
    {
        const auto forgotten = job.worker.tag_receive(After{held.stream}, {job.previous, 2}, word);
    }
    std::array<ferry_completion, 3> completions{};
    auto& [forgotten, watch, sends] = completions;
    for (ferry_completion* completion : {&forgotten, &watch}) {
        CHECK(ferry_watch_stream(job.worker.native(), held.stream, completion) == FERRY_POSTED);
    }
    CHECK(ferry_forget(job.worker.native(), &forgotten) == FERRY_DONE);
    for (const int& number : numbers) {
        CHECK(ferry_tag_send_after(job.worker.native(), held.stream, {job.next, 0}, 2, &number, sizeof number, 0,
                                   &sends) == FERRY_POSTED);
    }
    job.settle();
    CHECK(watch.pending == 1);

    held.released = true;
    for (const int number : numbers) {
        job.worker.wait(job.worker.tag_receive({job.previous, 2}, word));
        CHECK(word[0] == number);
    }
    CHECK(ferry_wait(job.worker.native(), &sends, FERRY_FOREVER) == FERRY_DONE);
    CHECK(watch.pending == 0);
    job.settle();
}

TEST_CASE("a stream that is being captured is refused, and its capture goes on") {
    GpuJob job;
    CUstream stream = nullptr;
    CUgraph graph = nullptr;
    const std::array word{1};
    must(DRIVER(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING));
    must(DRIVER(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    check_fails([&] { return job.worker.tag_send(After{stream}, job.next, 2, word); }, FERRY_ERR_UNSUPPORTED,
                {"captured"});
    must(DRIVER(cuStreamEndCapture)(stream, &graph));
    must(DRIVER(cuStreamDestroy)(stream));
}

TEST_CASE("a message costs each end one pointer query, whatever its memory and however many its segments",
          "[double][ipc]") {
    const Place place = GENERATE(Place::host, Place::device, Place::pooled, Place::mapped);
    const std::size_t length = GENERATE(std::size_t{8}, size);
    CAPTURE(place, length);
    GpuJob job;
    const Space source{job.context, place, size};
    const Exposed destination{job, place, size};
    const auto queries_of = [&](const std::function<void()>& transfer) {
        transfer();
        job.settle();
        const long long before = double_count("cuPointerGetAttributes");
        transfer();
        const long long after = double_count("cuPointerGetAttributes");
        job.settle();
        return after - before;
    };
    CHECK(queries_of([&] { job.pass_on(source.bytes(0, length), destination.bytes()); }) == 2);
    CHECK(queries_of([&] { job.worker.wait(job.worker.put(destination.next, source.bytes(0, length))); }) == 1);
    if (place != Place::host) {
        CHECK(queries_of([&] {
                  job.pass_on({source.bytes(0, 8), source.bytes(100, 8), source.bytes(200, 8), source.bytes(900, 50)},
                              destination.bytes());
              }) == 2);
    }
}

TEST_CASE("a column of a matrix takes a few 2-D copies, in any direction and by any path", "[double]") {
    const auto [local_place, remote_place] =
        GENERATE(std::pair{Place::device, Place::device}, std::pair{Place::device, Place::host},
                 std::pair{Place::host, Place::device}, std::pair{Place::pooled, Place::pooled});
    CAPTURE(local_place, remote_place);
    constexpr std::size_t rows = 2000;
    constexpr std::size_t width = 16;
    GpuJob job;
    const Space local{job.context, local_place, 3 * rows * width};
    const Exposed remote{job, remote_place, 2 * rows * width};
    const auto column_of = [](const std::vector<std::byte>& matrix) {
        std::vector<std::byte> column;
        for (auto row = matrix.begin(); row != matrix.end(); row += std::ssize(matrix) / std::ptrdiff_t{rows}) {
            column.insert(column.end(), row, row + width);
        }
        return column;
    };
    const auto column_from = [&](Rank rank) { return column_of(pattern(local.bytes().size(), rank)); };
    local.write(pattern(local.bytes().size(), job.rank));
    const long long before = double_count("cuMemcpyAsync") + double_count("cuMemcpy2DAsync");

    const Shape shape{width, {{rows, 3 * width, 2 * width}}};
    job.worker.wait(job.worker.put(remote.next, local.bytes().data(), shape));
    job.settle();
    CHECK(same(column_of(remote.read()), column_from(job.previous)));
    local.write(pattern(local.bytes().size(), 99));
    job.worker.wait(job.worker.get(remote.next, local.bytes().data(), shape));
    CHECK(same(column_of(local.read()), column_from(job.rank)));
    job.settle();

    std::vector<Bytes> list;
    list.reserve(rows);
    for (std::size_t row = 0; row < rows; ++row) {
        list.emplace_back(local.bytes(3 * row * width, width));
    }
    job.pass_on(list, remote.bytes());
    CHECK(same(remote.read(0, rows * width), column_from(job.previous)));
    job.settle();
    CHECK(double_count("cuMemcpyAsync") + double_count("cuMemcpy2DAsync") - before < std::ptrdiff_t{rows} / 10);
}

TEST_CASE("blocks that go downwards, or whose pitch the driver refuses, are copied one by one", "[double]") {
    const bool goes_down = GENERATE(false, true);
    GpuJob job;
    const Space local{job.context, Place::device, 64};
    const Exposed remote{job, Place::device, 128};
    local.write(pattern(64, job.rank));
    DRIVER(cudaDoubleFail)("cuMemcpy2DAsync", 0, CUDA_ERROR_INVALID_VALUE);
    job.worker.wait(
        job.worker.put(remote.next, local.bytes(goes_down ? 48 : 0).data(), {16, {{4, goes_down ? -16 : 16, 32}}}));
    job.settle();
    DRIVER(cudaDoubleFail)("cuMemcpy2DAsync", INT_MAX, CUDA_SUCCESS);
    const std::vector<std::byte> sent = pattern(64, job.previous);
    for (std::size_t row = 0; row < 4; ++row) {
        CHECK(same(remote.read(32 * row, 16), Bytes{sent}.subspan(16 * (goes_down ? 3 - row : row), 16)));
    }
}
