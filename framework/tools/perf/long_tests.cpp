#include "tools/perf/gpu.hpp"
#include "tools/perf/tests.hpp"

namespace ferry::perf {
namespace {

constexpr HandlerId ping{Bench::first_free_handler};
constexpr HandlerId pong{Bench::first_free_handler + 1};

/// A Long request and its Long reply, which land in a region of each rank.
Result ping_pong(Bench& bench, std::size_t size, bool negotiates) {
    const bool verifies = bench.options.verify;
    const bool on_device = bench.options.memory == "cuda";
    const Payload source{bench.context, bench.options.memory, size};
    const Payload destination{bench.context, bench.options.memory, size};
    const Region region{bench.context, destination.bytes(), {.access = Access::write}};
    const Remote<> there = bench.context.exchange(region.remote()).at(bench.other);
    Completion completion;

    // False if there is no room.
    const auto send = [&](const Message* request, std::uint32_t serial) {
        Long message{there, request != nullptr ? pong : ping, {serial}};
        if (verifies) [[unlikely]] {
            fill(source.bytes(), serial);
        }
        if (!negotiates) {
            message.data = source.bytes();
            return (request != nullptr ? request->reply(message, completion)
                                       : bench.worker.try_request(message, completion)) != Post::retry;
        }
        Prepared prepared = bench.worker.try_prepare(
            message, {size, size, request != nullptr ? MessageKind::reply : MessageKind::request});
        if (!prepared) {
            return false;
        }
        if (on_device) {
            gpu::copy(prepared.data().data(), source.bytes().data(), size);
        } else {
            std::ranges::copy(source.bytes(), prepared.data().begin());
        }
        prepared.commit(size, &completion);
        return true;
    };
    const auto take = [&](const Message& message) {
        if (verifies) [[unlikely]] {
            verify(message.data(), size, message.arguments()[0]);
        }
        if (message.kind() == MessageKind::request) {
            send(&message, message.arguments()[0] + 1);
        }
    };
    bench.worker.on(ping, take);
    bench.worker.on(pong, take);

    std::uint32_t serial = 0;
    const auto step = [&] {
        serial += 2;
        while (!send(nullptr, serial)) {
            bench.worker.wait_any();
        }
        bench.worker.wait(completion);
    };
    return bench.measure(size, {"long-send", repeating(step), 2});
}

}  // namespace

Result long_lat(Bench& bench, std::size_t size) { return ping_pong(bench, size, false); }
Result npam_lat(Bench& bench, std::size_t size) { return ping_pong(bench, size, true); }

}  // namespace ferry::perf
