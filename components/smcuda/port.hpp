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
         Imports& imports);

    Endpoint& connect(Remote& remote, std::uint32_t worker, void* link);

    int progress() noexcept {
        int events = receiver_.poll();
        if (!sender_.being_helped.empty()) [[unlikely]] {
            events += finish_shared_copies();
        }
        if (!sender_.device_copies.empty()) [[unlikely]] {
            events += sender_.device_copies.poll(upcalls_);
        }
        return sender_.refused.empty() ? events : events + sender_.refused.poll();
    }

    int check() noexcept;
    [[nodiscard]] int descriptor() const { return poller_.descriptor(); }
    bool arm() noexcept;

private:
    int finish_shared_copies() noexcept;
    int look_for_ended_peers();
    int bury(Endpoint& endpoint, const char* reason);

    Sender sender_;
    Receiver receiver_;
    const ferry_btl_upcalls& upcalls_;
    kit::Poller poller_;
    static constexpr std::chrono::milliseconds between_looks{500};
    std::optional<kit::Timer> timer_;  // for peers whose end no descriptor tells
    std::deque<Endpoint> endpoints_;
    std::vector<Endpoint*> live_;
};

}  // namespace ferry::smcuda
