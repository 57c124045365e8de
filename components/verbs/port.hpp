#pragma once

#include <unordered_map>

#include "endpoint.hpp"

namespace ferry::verbs {

/// One worker's connections.
class Port {
public:
    Port(const kit::Scope& its_scope, const Device& its_device, Queues& its_queues, Switchboard& its_switchboard,
         std::uint32_t its_worker, const ferry_btl_upcalls& its_upcalls);

    Endpoint& connect(const Route& route, std::uint32_t peer_worker, void* link);
    [[nodiscard]] const kit::ActivityWord& activity() const { return switchboard.activity(worker); }
    int progress() noexcept;
    [[nodiscard]] int descriptor() const { return poller_.descriptor(); }
    bool arm() noexcept;

    // For the endpoints.
    const kit::Scope scope;
    const Device& device;
    Queues& queues;
    Switchboard& switchboard;
    const std::uint32_t worker;
    const ferry_btl_upcalls upcalls;
    std::size_t signalled = 0;  // work that will make a completion
    bool any_ended = false;

private:
    int take_completions();
    void receive(const ibv_wc& done);
    void*& link_of(std::uint32_t queue);
    int take_news();
    void act_on(const News& news);
    void report_to_callers(const News& news);
    void end_all(const char* reason) noexcept;

    std::array<ibv_wc, Queues::batch> room_{};
    std::span<ibv_wc> polled_;  // by arm, and not yet handled
    std::vector<std::unique_ptr<Endpoint>> endpoints_;
    std::map<Caller, void*> links_;  // null until it has greeted, and after its end
    std::unordered_map<std::uint32_t, void**> links_by_queue_;
    kit::Poller poller_;
};

}  // namespace ferry::verbs
