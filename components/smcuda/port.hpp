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

    bool release(void* link);
    void watch(const ferry_btl_key& key, bool watches) const { port_.segment.watch(key, watches); }

    // An idle poll only reads, and needs no stack frame.
    int progress() noexcept { return receiver_.is_quiet() && !port_.has_own_work ? 0 : poll_all(); }

    [[nodiscard]] int idle_words(std::span<ferry_btl_idle_word> words) const noexcept {
        return port_.has_own_work ? -1 : receiver_.idle_words(words);
    }
    int check() noexcept;
    [[nodiscard]] int descriptor() const { return poller_.descriptor(); }
    bool arm() noexcept;

private:
    [[gnu::noinline]] int poll_all() noexcept;
    [[gnu::noinline]] int poll_own_work() noexcept;
    int finish_shared_copies() noexcept;
    int detect_failed_peers();
    int set_failed(Endpoint& endpoint);
    void close(Endpoint& endpoint, bool has_ended);

    PortState port_;
    Receiver receiver_;
    kit::Poller poller_;
    static constexpr std::chrono::milliseconds liveness_interval{500};
    std::optional<kit::Timer> timer_;  // for peers that have no pidfd
    Endpoints endpoints_;
    std::vector<Endpoint*> live_;
};

}  // namespace ferry::smcuda
