#pragma once

#include <ferry/kit/posix.hpp>

#include "base/modules.hpp"
#include "core/counters.hpp"

namespace ferry::base {

class Worker;

inline constexpr std::uint32_t always_active = 1;

/// A module's share of one worker.
struct Interface {
    void* handle = nullptr;
    int (*progress)(void* handle) = nullptr;
    const Module* module = nullptr;
    Worker* worker = nullptr;
    ferry_btl_upcalls upcalls{};
    Counters counters{};
    const std::uint32_t* activity = &always_active;
};

/// A worker's interfaces, one for each module and in their order.
class Interfaces {
public:
    /// Each port gets a copy of `upcalls` whose `port` is that Interface.
    Interfaces(const Modules& modules, Worker& worker, std::uint32_t index, const ferry_btl_upcalls& upcalls);
    Interfaces(const Interfaces&) = delete;
    Interfaces& operator=(const Interfaces&) = delete;
    ~Interfaces() { close(); }

    [[nodiscard]] std::span<Interface> all() { return interfaces_; }
    [[nodiscard]] std::span<const Interface> all() const { return interfaces_; }

    [[gnu::always_inline]] int progress(bool inactive_too) {
        int events = 0;
        for (const Interface& port : interfaces_) {
            events +=
                inactive_too || __atomic_load_n(port.activity, __ATOMIC_RELAXED) != 0 ? port.progress(port.handle) : 0;
        }
        return events;
    }

    int check();
    /// False if one has work now.
    bool arm();
    void watch_with(const kit::Poller& poller) const;
    /// Whether one cannot wake a sleeper, and so must be polled at intervals.
    [[nodiscard]] bool need_polling() const;

private:
    void close() noexcept;

    std::vector<Interface> interfaces_;
};

}  // namespace ferry::base
