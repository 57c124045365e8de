#pragma once

#include <unordered_map>

#include "endpoint.hpp"

namespace ferry::verbs {

/// One worker's connections.
class Port {
public:
    Port(const kit::Scope& its_scope, const Device& its_device, Queues& its_queues, ConnectionManager& its_cm,
         std::uint32_t its_worker, const ferry_btl_upcalls& its_upcalls);

    Endpoint& connect(const Route& route, std::uint32_t peer_worker, void* link);
    bool release(void* link);
    [[nodiscard]] const kit::ActivityWord& activity() const { return cm.activity(worker); }
    int progress() noexcept;
    [[nodiscard]] int descriptor() const { return poller_.descriptor(); }
    bool arm() noexcept;

    // Used by the endpoints.
    const kit::Scope scope;
    const Device& device;
    Queues& queues;
    ConnectionManager& cm;
    const std::uint32_t worker;
    const ferry_btl_upcalls upcalls;
    std::size_t signalled = 0;       // outstanding requests that will produce a completion
    bool has_deferred_work = false;  // an endpoint awaits purge(), or an event is due for a FERRY_RETRY

private:
    int poll_cq();
    void receive(const ibv_wc& done);
    void** link_of(std::uint32_t qp);
    void accept(std::uint32_t qp, kit::Bytes introduction, void*& link);
    [[nodiscard]] bool concerns(const CmEvent& event, PeerWorker peer, void* link) const;
    int poll_cm_events();
    void on_cm_event(const CmEvent& event);
    void report_failed_senders(const CmEvent& event);
    void set_all_failed(const char* reason) noexcept;

    std::array<ibv_wc, Queues::batch> room_{};
    std::span<ibv_wc> polled_;  // completions that arm() has polled, and progress() has not yet handled
    std::vector<std::unique_ptr<Endpoint>> endpoints_;  // by number; null where one has been released
    std::map<PeerWorker, void*> links_;  // null until the sender's introduction arrives, and after its failure
    std::unordered_map<std::uint32_t, void**> links_by_qp_;
    kit::Poller poller_;
};

}  // namespace ferry::verbs
