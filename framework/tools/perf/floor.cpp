#include "tools/perf/floor.hpp"

#include <sched.h>

#include <atomic>

#include <ferry/kit/neighbour.hpp>
#include <ferry/kit/shared_file.hpp>

namespace ferry::perf {
namespace {

using Clock = std::chrono::steady_clock;

// A cache line's latency depends on the slice of the shared cache that its address maps to, so average over many.
constexpr std::size_t line = 64;
constexpr std::size_t lines = 512;
constexpr std::size_t size = 2 * lines * line;
constexpr int warm_up_turns = 64;
constexpr int timed_turns = 1024;

std::atomic<std::uint64_t>& word(const kit::Mapping& memory, std::size_t direction, std::uint64_t turn) {
    return *memory.at<std::atomic<std::uint64_t>>((direction * lines + turn % lines) * line);
}

void await(const std::atomic<std::uint64_t>& word, std::uint64_t turn) {
    std::optional<Clock::time_point> since;
    for (std::uint32_t spins = 1; word.load(std::memory_order_acquire) != turn; ++spins) {
        // Yield now and then, because both ranks may share one processor.
        if (spins % 8192 == 0) {
            sched_yield();
            since = since.value_or(Clock::now());
            if (Clock::now() - *since > std::chrono::seconds{30}) {
                throw Error{FERRY_ERR_TIMEOUT, "the other rank stopped while the floor was measured"};
            }
        }
    }
}

}  // namespace

Floor::Floor(Context& context) {
    struct Offer {
        kit::ProcessName process;
        kit::FileName file;
    };
    const kit::Descriptor file = kit::create_shared_file("ferry-floor");
    kit::reserve_shared(file.get(), 0, context.rank() == 0 ? size : 0);
    const Offer own{kit::ProcessName::own(), kit::FileName::of(file.get())};
    const Offer first = context.exchange(own).front();
    if (context.size() > 1 && context.rank() < 2 &&
        context.route(1 - context.rank()).locality != Locality::other_node) {
        try {
            lines_ = {kit::Neighbour{own.process, first.process, first.file}.open_file(first.file).get(), 0, size,
                      MAP_POPULATE};
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): then there is no floor to report
        }
    }
    available_ = std::ranges::count(context.exchange(lines_ ? 1 : 0), 1) == 2;
}

double Floor::lead() {
    Clock::time_point start;
    for (int done = -warm_up_turns; done < timed_turns; ++done) {
        start = done == 0 ? Clock::now() : start;
        ++turn_;
        word(lines_, 0, turn_).store(turn_, std::memory_order_release);
        await(word(lines_, 1, turn_), turn_);
    }
    return std::chrono::duration<double, std::nano>{Clock::now() - start}.count() / (2 * timed_turns);
}

void Floor::follow() {
    for (int done = -warm_up_turns; done < timed_turns; ++done) {
        ++turn_;
        await(word(lines_, 0, turn_), turn_);
        word(lines_, 1, turn_).store(turn_, std::memory_order_release);
    }
}

}  // namespace ferry::perf
