#include <fmt/core.h>

#include "tools/perf/gpu.hpp"
#include "tools/perf/tests.hpp"

namespace ferry::perf {
namespace {

constexpr HandlerId fill_window{Bench::first_free_handler};
constexpr HandlerId verify_window{Bench::first_free_handler + 1};

/// A local buffer on rank 0, and a registered region on its peer.
struct Window {
    Window(Bench& its_bench, std::size_t size, const RegionOptions& options = {})
        : bench{its_bench},
          local{bench.context, bench.options.memory, bench.context.rank() == 0 ? size : 0},
          exposed{bench.context, bench.options.memory, bench.context.rank() == bench.peer ? size : 0},
          region{bench.context, exposed.bytes(), options},
          remote{bench.context.exchange(region.remote()).at(bench.peer)} {
        bench.worker.on(fill_window,
                        [this](const Message& message) { fill(exposed.bytes(), message.as<std::uint64_t>()); });
        bench.worker.on(verify_window, [this, size](const Message& message) {
            verify(exposed.bytes(), size, message.as<std::uint64_t>());
        });
    }

    void ask(HandlerId id) { bench.worker.wait(bench.worker.request(bench.peer, id, bytes_of(serial))); }

    /// `transfer(n)` runs and completes n transfers. When verifying, each runs alone, and the checks are not timed.
    template <class Transfer>
    Result measure(std::string_view operation, std::size_t size, Transfer transfer) {
        const auto round = [&](std::uint64_t iterations) {
            if (!bench.options.verify) {
                return timed([&] { transfer(iterations); });
            }
            Clock::duration total{};
            for (std::uint64_t done = 0; done < iterations; ++done, ++serial) {
                if (operation == "get") {
                    ask(fill_window);
                } else {
                    fill(local.bytes(), serial);
                }
                total += timed([&] { transfer(1); });
                if (operation == "get") {
                    verify(local.bytes(), size, serial);
                } else {
                    ask(verify_window);
                }
            }
            return total;
        };
        return bench.measure(size, {operation, round});
    }

    template <class Attempt>
    void post(Attempt attempt) {
        while (attempt() == Post::retry) [[unlikely]] {
            bench.worker.wait_any();
        }
    }

    Bench& bench;
    Payload local;
    Payload exposed;
    Region<> region;
    Remote<> remote;
    std::uint64_t serial = 0;
};

template <class Word>
Result fetch_and_add(Bench& bench) {
    // Declare only this atomic, so that a NIC which lacks others can still be used.
    const Window window{bench, sizeof(Word), {.atomic_ops = {AtomicOp::add}, .atomic_types = {atomic_type_of<Word>}}};
    std::ranges::fill(window.exposed.bytes(), std::byte{});
    const Remote<Word> word = window.remote.as<Word>();
    Word expected = 0;
    const auto round = [&](std::uint64_t iterations) {
        return timed([&] {
            for (std::uint64_t done = 0; done < iterations; ++done, ++expected) {
                const Word old = bench.worker.wait(bench.worker.fetch_add(word, 1));
                if (old != expected) [[unlikely]] {
                    throw Error{FERRY_ERR_PROTOCOL,
                                fmt::format("verification failed: fetched {}, not {}", old, expected)};
                }
            }
        });
    };
    return bench.measure(sizeof(Word), {"atomic", round});
}

}  // namespace

Result put_lat(Bench& bench, std::size_t size) {
    Window window{bench, size};
    return window.measure("put", size, [&](std::uint64_t count) {
        for (; count != 0; --count) {
            bench.worker.wait(bench.worker.put(window.remote, window.local.bytes()));
        }
    });
}

Result get_lat(Bench& bench, std::size_t size) {
    Window window{bench, size};
    return window.measure("get", size, [&](std::uint64_t count) {
        for (; count != 0; --count) {
            bench.worker.wait(bench.worker.get(window.remote, window.local.bytes()));
        }
    });
}

Result put_bw(Bench& bench, std::size_t size) {
    Window window{bench, size};
    return window.measure("put", size, [&](std::uint64_t count) {
        Completion all;
        for (; count != 0; --count) {
            window.post(
                [&] { return bench.worker.try_put(window.remote, window.local.bytes(), all, Complete::local); });
        }
        bench.worker.wait(bench.worker.flush(bench.peer));
        bench.worker.wait(all);
    });
}

Result get_bw(Bench& bench, std::size_t size) {
    Window window{bench, size};
    return window.measure("get", size, [&](std::uint64_t count) {
        Completion all;
        for (; count != 0; --count) {
            window.post([&] { return bench.worker.try_get(window.remote, window.local.bytes(), all); });
        }
        bench.worker.wait(all);
    });
}

Result fadd_lat(Bench& bench, std::size_t size) {
    return size == 4 ? fetch_and_add<std::uint32_t>(bench) : fetch_and_add<std::uint64_t>(bench);
}

namespace {

// On a GPU it waits after each `window` copies.
Result copy_plainly(Bench& bench, std::size_t size, std::uint64_t window) {
    const Payload source{bench.context, bench.options.memory, size};
    const Payload own{bench.context, bench.options.memory, size};
    const bool on_gpu = bench.options.memory == "cuda";
    std::shared_ptr<std::byte> mapping;
    if (on_gpu && bench.peer != 0) {
        const gpu::IpcHandle handle = bench.context.exchange(gpu::export_handle(own.bytes().data())).at(bench.peer);
        mapping = bench.context.rank() == 0 ? gpu::open_handle(handle) : nullptr;
    }
    std::byte* const destination = mapping ? mapping.get() : own.bytes().data();
    fill(source.bytes(), 0);
    const auto round = [&](std::uint64_t count) {
        const Clock::duration taken = timed([&] {
            if (on_gpu) {
                gpu::copy(destination, source.bytes().data(), size, count, window);
                return;
            }
            for (; count != 0; --count) {
                std::memcpy(destination, source.bytes().data(), size);
                asm volatile("" ::: "memory");
            }
        });
        if (bench.options.verify) {
            verify({destination, size}, size, 0);
        }
        return taken;
    };
    Result result = bench.measure(size, {"", round});
    mapping.reset();
    bench.context.barrier();  // before the owner frees it
    return result;
}

}  // namespace

Result copy_lat(Bench& bench, std::size_t size) { return copy_plainly(bench, size, 1); }

Result copy_bw(Bench& bench, std::size_t size) { return copy_plainly(bench, size, 256); }

}  // namespace ferry::perf
