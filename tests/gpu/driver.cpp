// How ferry behaves towards the driver and the program's own use of it.
#include <dlfcn.h>

#include <thread>

#include <ferry/accelerator.h>

#include "gpu/cuda.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

void pass_on_patterns(GpuJob& job, Place place, std::size_t size, std::uint64_t seed) {
    const Space source{job.context, place, size};
    const Space destination{job.context, Place::device, size};
    source.write(pattern(size, seed + job.rank));
    job.pass_on(source.bytes(), destination.bytes());
    REQUIRE(is_pattern(destination.read(), size, seed + job.previous));
}

}  // namespace

TEST_CASE("a program of the host never gets the driver loaded or started, and may start CUDA at any time", "[.first]") {
    Job job;
    const Window window{job, Memory::host, 100000};
    const auto use_the_host = [&] {
        const std::vector<std::byte> data = pattern(100000, 1);
        job.worker.wait(job.worker.put(window.next, data));
        auto receive = job.worker.tag_receive({job.previous, 1}, {});
        job.worker.wait(job.worker.tag_send(job.next, 1, {}));
        job.worker.wait(receive);
        job.settle();
    };
    use_the_host();
    CHECK_FALSE(driver_is_loaded());

    // The watch for the driver keeps nothing else loaded.
    void* const other = dlopen("libBrokenLocale.so.1", RTLD_LAZY);
    REQUIRE(other != nullptr);
    use_the_host();
    dlclose(other);
    CHECK(dlopen("libBrokenLocale.so.1", RTLD_LAZY | RTLD_NOLOAD) == nullptr);

    // Rank 0 alone has a GPU for a while.
    std::optional<Space> on_device;
    if (job.rank == 0) {
        int count = 0;
        CHECK(DRIVER(cuDeviceGetCount)(&count) == CUDA_ERROR_NOT_INITIALIZED);
    }
    use_the_host();
    if (job.rank == 0) {
        int count = 0;
        CHECK(DRIVER(cuDeviceGetCount)(&count) == CUDA_ERROR_NOT_INITIALIZED);
        start_cuda();
        on_device.emplace(job.context, Place::device, 100000).write(pattern(100000, 7));
        job.worker.wait(job.worker.tag_send(1, 2, on_device->bytes()));
    } else if (job.rank == 1) {
        job.worker.wait(job.worker.tag_receive({0, 2}, window.storage.bytes()));
        CHECK(is_pattern(window.storage.bytes(), 100000, 7));
        CHECK_FALSE(driver_is_loaded());
    }
    job.context.barrier();

    // Nothing of ferry's runs between the driver's arrival and the receive.
    if (job.rank == 0) {
        job.worker.wait(job.worker.tag_send(1, 3, on_device->bytes(0, 1)));
        CHECK(job.carried("tag-send", "cuda-ipc").bytes == 1);
    } else if (job.rank == 1) {
        start_cuda();
        job.worker.wait(job.worker.tag_receive({0, 3}, on_device.emplace(job.context, Place::device, 1).bytes()));
        CHECK(same(on_device->read(), Bytes{pattern(100000, 7)}.first(1)));
    }
    job.settle();
}

TEST_CASE("a buffer that is older than the context is known for a device's") {
    start_cuda();
    const Space early{Context{{.bootstrap = Bootstrap{}}}, Place::device, 5000};
    GpuJob job;
    std::vector<std::byte> arrived(5000);
    early.write(pattern(5000, job.rank));
    job.pass_on(early.bytes(), arrived);
    CHECK(is_pattern(arrived, 5000, job.previous));
    job.settle();
}

TEST_CASE("a thread keeps its current context, or its lack of one") {
    const Place place = GENERATE(Place::device, Place::host);
    GpuJob job;
    const Space source{job.context, place, 70000};
    const Space destination{job.context, Place::device, 70000};
    source.write(pattern(70000, job.rank));
    CUcontext own = start_cuda();
    for (CUcontext before : {CUcontext{}, own}) {
        must(DRIVER(cuCtxSetCurrent)(before));
        job.pass_on(source.bytes(), destination.bytes());
        CUcontext after = nullptr;
        must(DRIVER(cuCtxGetCurrent)(&after));
        CHECK(after == before);
    }
    CHECK(is_pattern(destination.read(), 70000, job.previous));
    job.settle();
}

TEST_CASE("the program may capture a graph meanwhile") {
    const Place place = GENERATE(Place::device, Place::host);
    GpuJob job;
    const Space source{job.context, place, 70000};
    const Space destination{job.context, Place::device, 70000};
    source.write(pattern(70000, job.rank));
    CUstream stream = nullptr;
    CUgraph graph = nullptr;
    must(DRIVER(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING));
    must(DRIVER(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    job.pass_on(source.bytes(), destination.bytes());
    must(DRIVER(cuStreamEndCapture)(stream, &graph));
    must(DRIVER(cuStreamDestroy)(stream));
    CHECK(is_pattern(destination.read(), 70000, job.previous));
    job.settle();
}

TEST_CASE("transfers do not wait for the program's streams") {
    GpuJob job;
    const Space source{job.context, Place::device, 70000};
    const Space destination{job.context, Place::device, 70000};
    // The first may, since opening and pinning memory can make the driver wait.
    job.pass_on(source.bytes(), destination.bytes());
    job.settle();
    source.write(pattern(70000, job.rank));

    static std::atomic<bool> released;
    released = false;
    const auto hold = [](void*) {
        for (const auto end = std::chrono::steady_clock::now() + 20s;
             !released && std::chrono::steady_clock::now() < end;) {
            std::this_thread::sleep_for(1ms);
        }
    };
    must(DRIVER(cuLaunchHostFunc)(nullptr, hold, nullptr));
    job.pass_on(source.bytes(), destination.bytes());
    job.settle();
    CHECK(DRIVER(cuStreamQuery)(nullptr) == CUDA_ERROR_NOT_READY);
    released = true;
    CHECK(is_pattern(destination.read(), 70000, job.previous));
}

TEST_CASE("over 10,000 allocations, open handles stay within their bounds and each is closed once", "[double][ipc]") {
    start_cuda();
    const long long opened = double_count("cuIpcOpenMemHandle");
    double_count("most open handles");
    {
        // However small an allocation is, its handle holds a block of 2 MiB.
        GpuJob job{{{"btl_smcuda_cuda_ipc_cache_bytes", "6M"}}};
        const Space destination{job.context, Place::device, 4000};
        std::array<std::optional<Space>, 7> sources;
        for (std::uint64_t round = 0; round < 10000; ++round) {
            const std::size_t size = 1000 + round % 4 * 1000;
            const Space& source = sources.at(round * round % sources.size()).emplace(job.context, Place::device, size);
            source.write(pattern(8, round + job.rank));
            job.pass_on(source.bytes(0, 8), destination.bytes());
            if (!is_pattern(destination.read(0, 8), 8, round + job.previous)) {
                FAIL("stale bytes in round " << round);
            }
        }
        CHECK(job.carried("tag-receive", "cuda-ipc").count == 10000);
        job.settle();
    }
    CHECK(double_count("cuIpcOpenMemHandle") == opened + 10000);
    CHECK(double_count("cuIpcCloseMemHandle") == opened + 10000);
    CHECK(double_count("most open handles") == 3);
}

TEST_CASE("an allocation is opened once, unless the cache is off or too small", "[double][ipc]") {
    const auto [handles, bytes, opens] = GENERATE(std::tuple{"256", "4G", 2}, std::tuple{"1", "4G", 4},
                                                  std::tuple{"256", "1", 4}, std::tuple{"0", "4G", 12});
    GpuJob job{{{"btl_smcuda_cuda_ipc_cache_handles", handles}, {"btl_smcuda_cuda_ipc_cache_bytes", bytes}}};
    const Space one{job.context, Place::device, 1000};
    const Space other{job.context, Place::device, 1000};
    const Space destination{job.context, Place::device, 10};
    const long long before = double_count("cuIpcOpenMemHandle");
    for (std::size_t round = 0; round < 12; ++round) {
        job.pass_on((round / 3 % 2 == 0 ? one : other).bytes(10 * round, 10), destination.bytes());
    }
    CHECK(double_count("cuIpcOpenMemHandle") == before + opens);
    job.settle();
}

TEST_CASE("a peer's allocation is closed when it is no longer used, without the program's help", "[double][ipc]") {
    GpuJob job;
    const Space destination{job.context, Place::device, 1000};
    {
        const Space source{job.context, Place::device, 1000};
        job.pass_on(source.bytes(), destination.bytes());
        CHECK(job.carried("tag-receive", "cuda-ipc").count == 1);
    }
    CHECK(soon([] { return double_count("open handles") == 0; }));
    job.settle();
}

TEST_CASE("an idle handle of one context does not keep another from opening what has taken its place",
          "[double][ipc]") {
    GpuJob first;
    pass_on_patterns(first, Place::device, 1500000, 1);
    first.settle();
    GpuJob second;
    pass_on_patterns(second, Place::device, 1500000, 2);
    CHECK(second.carried("tag-receive", "cuda-ipc").count == 1);
    second.settle();
}

TEST_CASE("staging uses pinned memory, and a context leaves nothing in the driver", "[double]") {
    {
        GpuJob job;
        for (const Place place : {Place::device, Place::host}) {
            pass_on_patterns(job, place, 100, 1);
            pass_on_patterns(job, place, 1500000, 2);
        }
        const Space pooled{job.context, Place::pooled, 200};
        job.pass_on(pooled.bytes(0, 100), pooled.bytes(100));
        job.settle();
    }
    CHECK(double_count("cuMemHostRegister") != 0);
    CHECK(double_count("pageable copies") == 0);
    CHECK(double_count("cuMemHostUnregister") == double_count("cuMemHostRegister"));
    CHECK(double_count("cuStreamDestroy") == double_count("cuStreamCreate"));
    CHECK(double_count("cuEventDestroy") == double_count("cuEventCreate"));
    CHECK(double_count("open handles") == 0);
    CHECK(soon([] { return double_count("held bytes") == 0; }));
}

TEST_CASE("a worker that is host-only asks the driver nothing", "[double]") {
    start_cuda();
    const Context context{{.bootstrap = Bootstrap{}}};
    for (const Buffers buffers : {Buffers::host_only, Buffers::anywhere}) {
        Worker worker{context, Threads::one_at_a_time, buffers};
        const long long before = double_count("cuPointerGetAttributes");
        std::array<int, 1> value{};
        auto received = worker.tag_receive({0, 1}, value);
        worker.wait(worker.tag_send(0, 1, std::array{1}));
        worker.wait(std::move(received));
        CHECK((double_count("cuPointerGetAttributes") == before) == (buffers == Buffers::host_only));
    }
}

TEST_CASE("the program may reset its device between transfers, and before the context ends", "[.reset]") {
    GpuJob job;
    for (int round = 0; round < 2; ++round) {
        start_cuda();
        pass_on_patterns(job, Place::device, 70000, round);
        pass_on_patterns(job, Place::host, 70000, round);
        pass_on_patterns(job, Place::pooled, 70000, round);
        job.settle();
        must(DRIVER(cuDevicePrimaryCtxReset)(own_gpu()));
        job.context.barrier();
    }
    CHECK(job.carried("tag-receive", "cuda-ipc").count == 4);
    CHECK((dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cudaDoubleCount") == nullptr ||
           double_count("pageable copies") == 0));
}

TEST_CASE("finish_copies ends a device's copies during a capture too, and has none to end after a reset", "[.reset]") {
    // A context is the easiest way to have the plugin loaded.
    const Context context{{.bootstrap = Bootstrap{}}};
    start_cuda();
    void* const plugin = dlopen("mca_accelerator_cuda.so", RTLD_NOW | RTLD_NOLOAD);
    REQUIRE(plugin != nullptr);
    static constexpr ferry_host host{.struct_size = sizeof(ferry_host), .set_error = [](const char*) {}};
    const auto entry = reinterpret_cast<ferry_plugin_entry>(dlsym(plugin, "mca_accelerator_cuda_component"));
    const auto& cuda = *static_cast<const ferry_accelerator_operations*>(
        entry(FERRY_PLUGIN_ABI_MAJOR, FERRY_PLUGIN_ABI_MINOR, &host)->operations);
    void* instance = nullptr;
    REQUIRE(cuda.open(nullptr, &instance) == FERRY_DONE);
    ferry_device_allocation allocation{.struct_size = sizeof allocation};
    {
        const Space space{context, Place::device, 200};
        REQUIRE(cuda.query_pointer(instance, space.bytes().data(), &allocation) == FERRY_DONE);
        CUstream stream = nullptr;
        CUgraph graph = nullptr;
        void* event = nullptr;
        must(DRIVER(cuStreamCreate)(&stream, CU_STREAM_DEFAULT));
        must(DRIVER(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        REQUIRE(cuda.start_copy(allocation.device, FERRY_COPY_BETWEEN_DEVICES, space.bytes().data(),
                                space.bytes(100).data(), 100, &event) == FERRY_DONE);
        CHECK(cuda.finish_copies(allocation.device) == FERRY_DONE);
        CHECK(cuda.test_event(allocation.device, event) == FERRY_DONE);
        must(DRIVER(cuStreamEndCapture)(stream, &graph));
    }
    must(DRIVER(cuDevicePrimaryCtxReset)(own_gpu()));
    CHECK(cuda.finish_copies(allocation.device) == FERRY_DONE);
    cuda.close(instance);
    dlclose(plugin);
}
