// What device memory cannot do, and what happens when the driver fails.
#include <sys/wait.h>
#include <unistd.h>

#include <ferry/btl.h>

#include "gpu/cuda.hpp"

using namespace ferry;
using namespace ferry::test;

TEST_CASE("what a device's memory cannot do is refused with the reason") {
    GpuJob job;
    Exposed window{job, Place::device, 4096};
    const Exposed read_only{job, Place::device, 4096, {.access = Access::read}};
    const Bytes word = window.bytes(0, 8);
    Worker& worker = job.worker;

    check_fails([&] { worker.send(job.next, first_id, word); }, FERRY_ERR_UNSUPPORTED, {"is device memory", "Long"});
    check_fails([&] { worker.wait(worker.request(job.next, first_id, word)); }, FERRY_ERR_UNSUPPORTED);
    check_fails([&] { worker.send(job.next, Medium{first_id, {1}, word}); }, FERRY_ERR_UNSUPPORTED);
    check_fails([&] { worker.wait(worker.put_notify(window.next, word, {first_id, word})); }, FERRY_ERR_UNSUPPORTED);
    check_fails([&] { return worker.wait(worker.fetch_add(window.next.as<int>(), 1)); }, FERRY_ERR_ACCESS,
                {"does not support atomics"});
    CHECK(job.context.route(window.next.key, Operation::atomic).path == Path::unavailable);
    CHECK(worker.direct_pointer(window.next) == nullptr);

    const Window counter{job, Memory::host, 8};
    const ferry_atomic_args add{FERRY_ATOMIC_ADD, FERRY_UINT64, {}, {}, window.bytes().data()};
    CHECK(ferry_atomic(worker.native(), &counter.next.key, 0, &add, 0, nullptr) == FERRY_ERR_UNSUPPORTED);
    std::vector<std::byte> gathered(job.context.size());
    CHECK(ferry_allgather(job.context.native(), word.data(), gathered.data(), 1) == FERRY_ERR_UNSUPPORTED);
    CHECK(ferry_allgather(job.context.native(), &job.rank, window.bytes().data(), 1) == FERRY_ERR_UNSUPPORTED);

    const std::span beyond{window.bytes(4000).data(), std::size_t{4} << 20U};
    check_fails([&] { worker.wait(worker.tag_send(job.next, 1, beyond)); }, FERRY_ERR_ARGUMENT, {"offset 4000"});
    check_fails([&] { return Region{job.context, beyond}; }, FERRY_ERR_ARGUMENT, {"device allocation"});

    // The owner knows better than the key.
    Remote<> forged = read_only.next;
    reinterpret_cast<ferry_btl_key&>(forged.key).access |= FERRY_ACCESS_WRITE;
    const std::array<std::byte, 8> on_host{};
    for (const Bytes source : {word, Bytes{on_host}}) {
        check_fails([&] { worker.wait(worker.put(forged, source)); }, FERRY_ERR_ACCESS);
    }
    job.context.barrier();
    {
        const Region gone = std::move(window.region);
    }
    job.context.barrier();
    for (const Bytes source : {word, Bytes{on_host}}) {
        check_fails([&] { worker.wait(worker.put(window.next, source)); }, FERRY_ERR_BAD_KEY);
    }
    job.settle();
}

TEST_CASE("once a device's region has ended, no put or get touches it") {
    constexpr std::size_t size = 3 << 20;
    const std::vector<std::byte> poison(size, std::byte{0xee});
    GpuJob job;
    job.worker.connect(job.next);
    for (unsigned round = 0; round < 16; ++round) {
        Exposed window{job, Place::device, size};
        const Space own{job.context, round % 2 == 0 ? Place::device : Place::host, size};
        window.write(std::vector<std::byte>(size));
        own.write(std::vector<std::byte>(size));
        job.context.barrier();
        Completion access;
        ferry_status status = outcome_of([&] {
                                  return round / 2 % 2 == 0 ? job.worker.try_put(window.next, own.bytes(), access)
                                                            : job.worker.try_get(window.next, own.bytes(), access);
                              }).status;
        for (unsigned polls = round / 4 * round; polls != 0; --polls) {
            job.worker.progress();
        }
        {
            const Region gone = std::move(window.region);
        }
        window.write(poison);
        status = std::min(status, outcome_of([&] { job.worker.wait(access); }).status);
        CHECK((status == FERRY_DONE || status == FERRY_ERR_BAD_KEY));
        job.settle();
        CHECK(same(window.read(), poison));
        CHECK(same(own.read(), std::vector<std::byte>(size)));
    }
}

TEST_CASE("the processor faults on the double's device memory", "[double][ipc]") {
    const GpuJob job;
    const Space space{job.context, Place::device, 8};
    std::array<int, 2> ends{};
    REQUIRE(pipe(ends.data()) == 0);
    CHECK(write(ends[1], space.bytes().data(), 8) == -1);
    CHECK(errno == EFAULT);
    close(ends[0]);
    close(ends[1]);
}

TEST_CASE("a child of fork() finds the double unusable", "[double][ipc]") {
    start_cuda();
    const auto initialise = DRIVER(cuInit);
    const pid_t child = fork();
    if (child == 0) {
        _exit(initialise(0));
    }
    int status = 0;
    waitpid(child, &status, 0);
    CHECK(WEXITSTATUS(status) == CUDA_ERROR_NOT_INITIALIZED);
}

TEST_CASE("a freed allocation fails its own operation, and nothing else") {
    GpuJob job;
    const Exposed window{job, Place::device, 100};
    const std::span<std::byte> freed = Space{job.context, Place::device, 7 << 20}.bytes(0, 100);
    Worker& worker = job.worker;
    check_fails([&] { worker.wait(worker.tag_send(job.next, 1, freed)); }, FERRY_ERR_ARGUMENT, {"freed"});
    check_fails([&] { worker.wait(worker.tag_receive({job.previous, 1}, freed)); }, FERRY_ERR_ARGUMENT, {"freed"});
    check_fails([&] { worker.wait(worker.put(window.next, freed)); }, FERRY_ERR_ARGUMENT, {"freed"});
    check_fails([&] { worker.wait(worker.get(window.next, freed)); }, FERRY_ERR_ARGUMENT, {"freed"});
    check_fails([&] { return Region{job.context, freed}; }, FERRY_ERR_ARGUMENT, {"freed"});
    job.pass_on(pattern(100, job.rank), window.bytes());
    CHECK(is_pattern(window.read(), 100, job.previous));
    job.settle();
}

TEST_CASE("after a sticky error the device's memory fails with the driver's reason, and the host's goes on",
          "[.sticky]") {
    GpuJob job;
    const Space on_device{job.context, Place::device, 200};
    job.pass_on(on_device.bytes(0, 100), on_device.bytes(100));
    job.settle();
    DRIVER(cudaDoubleBreak)(CUDA_ERROR_ILLEGAL_ADDRESS);
    check_fails([&] { job.worker.wait(job.worker.tag_send(job.next, 1, on_device.bytes())); }, FERRY_ERR_SYSTEM,
                {"CUDA_ERROR_ILLEGAL_ADDRESS"});
    const Window window{job, Memory::host, 100000};
    job.pass_on(pattern(100000, job.rank), window.storage.bytes());
    CHECK(is_pattern(window.storage.bytes(), 100000, job.previous));
    job.settle();
}

TEST_CASE("if a handle cannot be exported, or a descriptor opened, the owner copies", "[double][ipc]") {
    const auto [function, place] =
        GENERATE(std::pair{"cuIpcGetMemHandle", Place::device}, std::pair{"cuMemMap", Place::mapped},
                 std::pair{"cuMemPoolImportPointer", Place::shared_pool});
    GpuJob job;
    const Space source{job.context, place, 70000};
    const Space destination{job.context, Place::device, 70000};
    source.write(pattern(70000, job.rank));
    DRIVER(cudaDoubleFail)(function, 0, CUDA_ERROR_INVALID_VALUE);
    job.pass_on(source.bytes(), destination.bytes());
    CHECK(is_pattern(destination.read(), 70000, job.previous));
    CHECK(job.carried("tag-receive", "cuda-ipc").count == 1);
    CHECK(double_count("open handles") == 1);
    job.settle();
}

TEST_CASE("a handle that cannot be opened is staged, with the driver's reason", "[double][ipc]") {
    const std::string function = "cuIpcOpenMemHandle";
    GpuJob job;
    const Space source{job.context, Place::device, 70000};
    const Space destination{job.context, Place::device, 70000};
    source.write(pattern(70000, job.rank));
    DRIVER(cudaDoubleFail)(function.c_str(), 0, CUDA_ERROR_INVALID_VALUE);
    job.pass_on(source.bytes(), destination.bytes());
    CHECK(is_pattern(destination.read(), 70000, job.previous));
    CHECK(job.carried("tag-receive", "staged").count == 1);
    REQUIRE(job.warnings.size() == 1);
    check_contains(job.warnings[0], function + ": CUDA_ERROR_INVALID_VALUE");

    job.pass_on(destination.bytes(), source.bytes());
    CHECK(job.carried("tag-receive", "cuda-ipc").count == 1);
    job.settle();
}

TEST_CASE("when the driver has no room for a handle, the idle ones make way", "[double][ipc]") {
    GpuJob job;
    const Space one{job.context, Place::device, 100};
    const Space other{job.context, Place::device, 200};
    job.pass_on(one.bytes(), other.bytes());
    DRIVER(cudaDoubleFail)("cuIpcOpenMemHandle", 0, CUDA_ERROR_OUT_OF_MEMORY);
    job.pass_on(other.bytes(0, 100), one.bytes());
    CHECK(job.carried("tag-receive", "cuda-ipc").count == 2);
    CHECK(double_count("open handles") == 1);
    job.settle();
}

TEST_CASE("an allocation for which there was no room is tried again", "[double][ipc]") {
    GpuJob job;
    const Space source{job.context, Place::device, 100};
    const Exposed target{job, Place::device, 100};
    DRIVER(cudaDoubleFail)("cuIpcOpenMemHandle", 0, CUDA_ERROR_OUT_OF_MEMORY);
    for (int round = 0; round < 100; ++round) {
        job.worker.wait(job.worker.put(target.next, source.bytes()));
    }
    CHECK(job.carried("put", "staged").count != 0);
    CHECK(job.carried("put", "cuda-ipc").count != 0);
    job.settle();
}

TEST_CASE("a worker ends only when its copies have, and an ended peer's memory is closed", "[double][ipc]") {
    std::optional<GpuJob> job{std::in_place};
    const Space source{job->context, Place::device, 70000};
    std::optional<Exposed> target{std::in_place, *job, Place::device, 70000};
    source.write(pattern(70000, 3));
    job->context.barrier();
    if (job->rank != 0) {
        await(job->worker, [&] { return job->worker.try_probe({0, 1}).has_value(); });
        job->worker.wait(job->worker.tag_receive({0, 1}, {}));
        CHECK((job->rank != 1 || is_pattern(target->read(), 70000, 3)));
        return;
    }
    const Context context = job->context;
    const Remote<> there = target->next;
    CHECK(ferry_put(job->worker.native(), &there.key, 0, source.bytes().data(), 70000, 0, nullptr) == FERRY_POSTED);
    {
        const Worker ending = std::move(job->worker);
    }
    CHECK(double_count("open handles") == 1);
    Worker worker{context};
    for (Rank rank = 1; rank < context.size(); ++rank) {
        worker.wait(worker.tag_send(rank, 1, {}));
    }
    await(worker, [] { return double_count("open handles") == 0; });
}
