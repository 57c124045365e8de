#pragma once

#include <ranges>

#include <ferry/kit/posix.hpp>

#include "base/base.hpp"
#include "core/counters.hpp"

namespace ferry::core {

class Worker;

/// One module, as one worker uses it: the module's port, and the counters of what it has carried.
struct Interface {
    static constexpr std::uint64_t always_active = 1;

    [[nodiscard]] bool is_active() const { return __atomic_load_n(activity, __ATOMIC_RELAXED) != 0; }

    [[gnu::always_inline]] void poll(int& events) {
        if (const int count = progress(port); count != 0) [[unlikely]] {
            events += count;
            had_events = true;
        }
    }

    const std::uint64_t* activity = &always_active;
    void* port = nullptr;
    int (*progress)(void* port) = nullptr;
    bool had_events = false;     // since the pending queues last ran; so the module may have room again
    bool has_been_used = false;  // by any endpoint
    const base::Module* module = nullptr;
    Worker* worker = nullptr;
    ferry_btl_upcalls upcalls{};
    Counters counters{};
};

/// Words of which one changes when any of a worker's interfaces has work, so that an idle poll need call none.
class IdleWords {
public:
    /// It has no effect if an active interface has no such words, or has work now.
    void collect(std::span<const Interface> interfaces);
    void forget() { count_ = 0; }

    [[nodiscard, gnu::always_inline]] bool are_unchanged() const {
        const auto change = [](const ferry_btl_idle_word& each) {
            return __atomic_load_n(each.word, __ATOMIC_RELAXED) ^ each.value;
        };
        if (count_ == 0 || (change(words_[0]) | change(words_[1]) | change(words_[2]) | change(words_[3])) != 0) {
            return false;
        }
        for (std::size_t index = usual_count; index < count_; ++index) [[unlikely]] {
            if (change(words_[index]) != 0) {
                return false;
            }
        }
        return true;
    }

private:
    static constexpr std::size_t usual_count = 4;  // which are tested without a loop

    std::size_t count_ = 0;
    std::array<ferry_btl_idle_word, 16> words_{};
};

/// A worker's interfaces, one for each module and in the modules' order. For networks that are opened late, any thread
/// may call open() and publish(); the worker then takes them in by adopt().
class Interfaces {
public:
    /// Each gets a copy of `upcalls` whose `port` is that Interface.
    Interfaces(const base::Modules& modules, Worker& worker, std::uint32_t index, const ferry_btl_upcalls& upcalls);
    Interfaces(const Interfaces&) = delete;
    Interfaces& operator=(const Interfaces&) = delete;
    ~Interfaces() { close(); }

    void open(const base::Modules& modules);
    void publish() { published_ = storage_.size(); }
    void adopt() { interfaces_ = {interfaces_.begin(), interfaces_.begin() + published_}; }

    [[nodiscard]] std::span<Interface> all() { return interfaces_; }
    [[nodiscard]] std::span<const Interface> all() const { return interfaces_; }

    [[gnu::always_inline]] int poll_active() {
        int events = 0;
        for (Interface& interface : interfaces_) {
            if (interface.is_active()) {
                interface.poll(events);
            }
        }
        return events;
    }

    int poll_inactive(bool unused_too);

    int check();
    /// False if one has work now.
    bool arm();
    /// Adds the descriptors that the poller lacks. `watched` counts the interfaces that it has.
    void watch_with(const kit::Poller& poller, std::size_t& watched) const;
    /// See ferry_btl_operations::watch.
    void watch_region(const ferry_btl_key& key, bool watches, std::size_t interfaces) const;
    /// Whether another process's put can land with no wake-up, even in a region that is watched.
    [[nodiscard]] bool has_silent_puts() const;
    /// Whether one cannot wake a sleeper, and so must be polled at intervals.
    [[nodiscard]] bool need_polling() const;
    /// Whether a message that one has accepted may still need this worker's polls. A network's module has a NIC or a
    /// thread for that.
    [[nodiscard]] bool need_draining() const;
    void close() noexcept;

private:
    std::ranges::subrange<Interface*> interfaces_;  // a poll would have to compute a span's end
    std::atomic<std::size_t> published_{0};
    std::vector<Interface> storage_;  // it never moves
    Worker& worker_;
    std::uint32_t index_;
    ferry_btl_upcalls upcalls_;
};

}  // namespace ferry::core
