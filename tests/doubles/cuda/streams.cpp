// Streams, events and copies.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>
#include <utility>

#include "state.hpp"

namespace cuda_double {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Kind = Allocation::Kind;

// Whether it has ended.
bool advance(const std::shared_ptr<Work>& work) {
    if (work && !work->done && std::ranges::all_of(work->after, advance) && std::exchange(work->asked, true) &&
        Clock::now() >= work->due && work->run()) {
        *work = {.done = true};
    }
    return !work || work->done;
}

template <class Object>
Object& checked(Object* object) {
    require(object != nullptr, CUDA_ERROR_INVALID_HANDLE);
    if (object->destroyed) {
        misuse("using a stream or event that has been destroyed");
    }
    return *object;
}

CUstream_st& stream_of(CUstream stream) {
    if (stream == nullptr || stream == CU_STREAM_LEGACY) {
        refuse_legacy_stream_during_capture();
        return current_context()->default_stream;
    }
    require(!is_captured(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    if (stream == CU_STREAM_PER_THREAD) {
        thread_local std::map<unsigned long long, CUstream> by_context;
        CUstream& own = by_context[current_context()->id];
        own = own != nullptr ? own : &state().streams.emplace_back(CUstream_st{current_context()});
        return *own;
    }
    require(checked(stream).context == current_context(), CUDA_ERROR_INVALID_HANDLE);
    return *stream;
}

void enqueue(CUstream_st& stream, std::function<bool()> run) {
    std::vector after{stream.last};
    if (&stream == &stream.context->default_stream) {
        for (const CUstream_st& other : state().streams) {
            if (other.context == stream.context && other.blocking) {
                after.push_back(other.last);
            }
        }
    } else if (stream.blocking) {
        after.push_back(stream.context->default_stream.last);
    }
    stream.last = std::make_shared<Work>(Work{std::move(after), std::move(run), Clock::now() + 20us});
}

/// One end of a copy.
struct End {
    End(CUdeviceptr its_address, std::size_t size)
        : allocation{allocation_at(its_address, size)}, address{its_address} {
        require(!allocation || allocation->is_accessible);
    }

    [[nodiscard]] bool is_pageable() const { return !allocation; }
    [[nodiscard]] std::byte* bytes() const {
        if (allocation && allocation->gone) {
            misuse("memory was freed, closed or unregistered while a copy was using it");
        }
        return allocation ? allocation->contents + (address - allocation->address)
                          : reinterpret_cast<std::byte*>(address);
    }

    std::shared_ptr<Allocation> allocation;
    CUdeviceptr address;
};

// Whatever the call, pageable memory is free when it returns, and the device's may not have been written.
void copy(CUstream_st& stream, CUdeviceptr destination, CUdeviceptr source, std::size_t size) {
    const End to{destination, size};
    const End from{source, size};
    const auto staged = std::make_shared<std::vector<std::byte>>();
    if (from.is_pageable()) {
        staged->assign(from.bytes(), from.bytes() + size);
    }
    enqueue(stream, [=] {
        std::memcpy(to.bytes(), from.is_pageable() ? staged->data() : from.bytes(), size);
        return true;
    });
    if (to.is_pageable()) {
        await(stream.last);
    }
}

void count_copy(CUdeviceptr destination, CUdeviceptr source) {
    const auto to = allocation_at(destination);
    const auto from = allocation_at(source);
    state().counts["pageable copies"] += !to || !from ? 1 : 0;
    state().counts["host copies"] += !to || !from || to->kind == Kind::pinned || from->kind == Kind::pinned ? 1 : 0;
}

// Ends a synchronous copy or memset, which waits only if it is asked to or if pinned memory takes part.
void end_memop(const CUstream_st& stream, std::initializer_list<CUdeviceptr> addresses) {
    bool waits = (stream.context->flags & CU_CTX_SYNC_MEMOPS) != 0;
    for (const CUdeviceptr address : addresses) {
        if (const auto allocation = allocation_at(address)) {
            allocation->last_memop = stream.last;
            waits = waits || allocation->sync_memops || allocation->kind == Kind::pinned;
        }
    }
    if (waits) {
        await(stream.last);
    }
}

}  // namespace

void await(const std::shared_ptr<Work>& work) {
    while (!advance(work)) {
        std::this_thread::yield();
    }
}

void synchronise() {
    for (const CUctx_st& context : state().contexts) {
        await(context.default_stream.last);
    }
    for (const CUstream_st& stream : state().streams) {
        await(stream.last);
    }
}

}  // namespace cuda_double

using namespace cuda_double;

CUresult cuStreamCreate(CUstream* phStream, unsigned Flags) {
    return call(__func__, [&] {
        require(Flags <= CU_STREAM_NON_BLOCKING);
        *phStream = &state().streams.emplace_back(CUstream_st{current_context(), Flags == CU_STREAM_DEFAULT});
    });
}

CUresult cuStreamDestroy(CUstream hStream) {
    return call(__func__, [&] { checked(hStream).destroyed = true; });
}

CUresult cuStreamGetCtx(CUstream hStream, CUcontext* pctx) {
    return call(__func__, [&] {
        const bool is_special = hStream == nullptr || hStream == CU_STREAM_LEGACY || hStream == CU_STREAM_PER_THREAD;
        *pctx = is_special ? current_context() : checked(hStream).context;
    });
}

CUresult cuStreamQuery(CUstream hStream) {
    return call(__func__, [&] { require(advance(stream_of(hStream).last), CUDA_ERROR_NOT_READY); });
}

CUresult cuStreamSynchronize(CUstream hStream) {
    return call(__func__, [&] { await(stream_of(hStream).last); });
}

CUresult cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void* userData) {
    return call(__func__, [&] {
        enqueue(stream_of(hStream), [=, returned = std::make_shared<std::atomic<bool>>(), started = false]() mutable {
            if (!std::exchange(started, true)) {
                std::thread{[=] {
                    fn(userData);
                    *returned = true;
                }}.detach();
            }
            return returned->load();
        });
    });
}

CUresult cuEventCreate(CUevent* phEvent, unsigned) {
    return call(__func__, [&] { *phEvent = &state().events.emplace_back(CUevent_st{current_context()}); });
}

CUresult cuEventDestroy(CUevent hEvent) {
    return call(__func__, [&] { checked(hEvent).destroyed = true; });
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
    return call(__func__, [&] {
        CUstream_st& stream = stream_of(hStream);
        require(checked(hEvent).context == stream.context, CUDA_ERROR_INVALID_HANDLE);
        if (stream.blocking) {
            enqueue(stream, [] { return true; });  // the event takes its turn with the default stream too
        }
        hEvent->work = stream.last;
    });
}

// A failure that was asked for stands for one of the work, and so comes at its end.
CUresult cuEventQuery(CUevent hEvent) {
    return call(__func__, [&] {
        require(advance(checked(hEvent).work), CUDA_ERROR_NOT_READY);
        fail_if_asked("cuEventQuery");
    });
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, std::size_t ByteCount, CUstream hStream) {
    return call(__func__, [&] {
        copy(stream_of(hStream), dst, src, ByteCount);
        count_copy(dst, src);
    });
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* pCopy, CUstream hStream) {
    return call(__func__, [&] {
        const CUDA_MEMCPY2D shape = *pCopy;
        const auto end_of = [&](CUmemorytype type, CUdeviceptr first, std::size_t pitch) {
            require(type == CU_MEMORYTYPE_UNIFIED && pitch >= shape.WidthInBytes && pitch <= INT32_MAX);
            const End end{first, (shape.Height - 1) * pitch + shape.WidthInBytes};
            require(!end.is_pageable(), CUDA_ERROR_NOT_SUPPORTED);  // the driver takes it, but the double has no need
            return end;
        };
        enqueue(stream_of(hStream), [shape, to = end_of(shape.dstMemoryType, shape.dstDevice, shape.dstPitch),
                                     from = end_of(shape.srcMemoryType, shape.srcDevice, shape.srcPitch)] {
            for (std::size_t row = 0; row < shape.Height; ++row) {
                std::memcpy(to.bytes() + row * shape.dstPitch, from.bytes() + row * shape.srcPitch, shape.WidthInBytes);
            }
            return true;
        });
        count_copy(shape.dstDevice, shape.srcDevice);
    });
}

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, std::size_t ByteCount) {
    return call(__func__, [&] {
        CUstream_st& stream = stream_of(nullptr);
        copy(stream, dst, src, ByteCount);
        end_memop(stream, {dst, src});
    });
}

// What cuMemcpy becomes in a program that is compiled for per-thread default streams.
extern "C" [[gnu::visibility("default")]] CUresult cuMemcpy_ptds(CUdeviceptr dst, CUdeviceptr src,
                                                                 std::size_t ByteCount) {
    return call(__func__, [&] {
        CUstream_st& stream = stream_of(CU_STREAM_PER_THREAD);
        copy(stream, dst, src, ByteCount);
        end_memop(stream, {dst, src});
    });
}

CUresult cuMemsetD8(CUdeviceptr dstDevice, unsigned char uc, std::size_t N) {
    return call(__func__, [&] {
        CUstream_st& stream = stream_of(nullptr);
        enqueue(stream, [=, to = End{dstDevice, N}] {
            std::memset(to.bytes(), uc, N);
            return true;
        });
        end_memop(stream, {dstDevice});
    });
}
