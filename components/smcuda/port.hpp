#pragma once

#include <optional>

#include "endpoint.hpp"
#include "receiver.hpp"

namespace ferry::smcuda {

class Port {
public:
    struct Tuning {
        std::uint64_t share_from;
        bool expects_answers;
    };

    Port(const Segment& segment, std::uint32_t worker, const ferry_btl_upcalls& upcalls, const Tuning& tuning,
         IpcCache& ipc_cache, kit::ServiceThread& service_thread);

    Endpoint& connect(Remote& remote, std::uint32_t worker, void* link);

    // After 32 empty polls, use a read-only check that needs no stack frame. Before that, the check would only add
    // latency to a reply that is about to arrive.
    int progress() noexcept {
        const bool idle = idle_polls_ == idle_threshold && receiver_.is_quiet() && port_.being_helped.empty() &&
                          port_.device_copies.empty() && port_.refused.empty();
        return idle ? 0 : poll_all();
    }

    int check() noexcept;
    [[nodiscard]] int descriptor() const { return poller_.descriptor(); }
    bool arm() noexcept;

private:
    static constexpr int idle_threshold = 32;

    [[gnu::noinline]] int poll_all() noexcept;
    int finish_shared_copies() noexcept;
    int detect_failed_peers();
    int set_failed(Endpoint& endpoint, const char* reason);

    int idle_polls_ = 0;  // consecutive empty polls, up to idle_threshold
    PortState port_;
    Receiver receiver_;
    const ferry_btl_upcalls& upcalls_;
    kit::Poller poller_;
    static constexpr std::chrono::milliseconds liveness_interval{500};
    std::optional<kit::Timer> timer_;  // for peers that have no pidfd
    std::deque<Endpoint> endpoints_;
    std::vector<Endpoint*> live_;
};

}  // namespace ferry::smcuda
