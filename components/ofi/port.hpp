#pragma once

#include <ferry/kit/btl.hpp>
#include <ferry/kit/service_thread.hpp>

#include "endpoint.hpp"
#include "spin_lock.hpp"

namespace ferry::ofi {

/// What the ports of a module have in common.
struct Commons {
    kit::Scope scope;
    Domain& domain;
    kit::ServiceThread& keeper;
    const Remote& own;
    Clock::duration peer_timeout;
    bool checks_keys;
    std::vector<Port*>& ports;
    std::optional<Clock::time_point>& goodbye_deadline;  // set by the first that closes
};

/// One worker's sessions with its peers. What happens while another thread polls it is told to ferry later.
class Port final : Channel::Listener {
public:
    Port(const Commons& its_commons, Channel& its_channel, std::uint32_t its_worker,
         const ferry_btl_upcalls& its_upcalls);
    Port(const Port&) = delete;
    Port& operator=(const Port&) = delete;
    ~Port();

    Endpoint& connect(const Remote& remote, std::uint32_t peer_worker, void* link);
    [[nodiscard]] const kit::ActivityWord& activity() const { return activity_; }
    int progress() noexcept;
    int check() noexcept;
    [[nodiscard]] int descriptor() const { return poller_.descriptor(); }
    bool arm() noexcept;

    /// Polls for a worker that does not. Any thread may call it.
    void stand_in() noexcept;

    // For the endpoints.
    /// Makes an upcall with the door open, since a handler may take for ever.
    template <class Upcall>
    void call_up(Upcall upcall) noexcept {
        may_call_up_ = false;
        door.unlock();
        upcall();
        door.lock();
        may_call_up_ = true;
    }
    /// Polls until the condition holds, or nothing more is likely to come.
    void poll_until(const std::function<bool()>& condition);
    void sever_later(Endpoint& endpoint) { severing_.push_back(&endpoint); }

    [[nodiscard]] bool may_call_up() const { return may_call_up_; }
    void count_event() { ++events_; }
    ferry_status refuse_for_now() {
        refused_ = true;
        return FERRY_RETRY;
    }
    /// Requests and memory can come free with no completion, so the next tick counts an event after a shortage.
    bool has_requests() {
        const bool has = channel.has_requests();
        lacked_requests_ = lacked_requests_ || !has;
        return has;
    }
    void note_access() { accessed_ = true; }
    void note_room() { events_ += std::exchange(refused_, false) ? 1 : 0; }
    void complete(void* token, ferry_status status, const Endpoint& endpoint) {
        completions_.push_back({token, status, &endpoint});
    }
    void report_later(Endpoint& endpoint) { reporting_.push_back(&endpoint); }
    void retry_later(Endpoint& endpoint) { stalled_.push_back(&endpoint); }
    void watch_process(int descriptor, Endpoint& endpoint) const { processes_.watch(descriptor, &endpoint); }

    const Commons commons;
    Channel& channel;
    const std::uint32_t worker;
    const ferry_btl_upcalls upcalls;
    Door door;
    kit::PeerClock clock;

private:
    struct Completion {
        void* token;
        ferry_status status;
        const Endpoint* endpoint;
    };

    void arrived(kit::Bytes packet) override;
    void finished(Request& request, int error) override;
    void greeted(const Header& header, kit::Bytes body);
    Endpoint& session_with(const Identity& peer, const std::string& name);
    bool move();
    void tell_ferry();
    void keep_time();
    int poll_and_tell();
    void sever_ended();
    void say_goodbye();
    [[nodiscard]] bool has_news() const {
        return events_ != 0 || !completions_.empty() || !reporting_.empty() || !severing_.empty();
    }

    bool may_call_up_ = false;
    kit::ActivityWord activity_{0};
    std::atomic<bool> attended_{false};
    int events_ = 0;
    bool refused_ = false;
    bool lacked_requests_ = false;
    std::vector<std::unique_ptr<Endpoint>> sessions_;
    std::map<std::pair<std::uint64_t, std::string>, Endpoint*> by_name_;
    std::vector<Completion> completions_;
    std::vector<Endpoint*> reporting_;
    std::vector<Endpoint*> stalled_;
    std::vector<Endpoint*> severing_;
    std::uint64_t recalls_seen_ = 0;

    Clock::duration last_tick_{};
    Clock::time_point last_busy_ = Clock::now();
    Clock::time_point last_access_{};
    bool busy_ = false;      // since the last arm
    bool accessed_ = false;  // likewise
    bool timer_set_ = false;
    kit::Poller poller_;
    kit::Poller processes_;
    kit::Bell bell_;
    kit::Timer timer_;
};

}  // namespace ferry::ofi
