#pragma once

#include <ferry/kit/btl.hpp>

#include "aries/domain.hpp"

namespace ferry::ugni {

struct Tuning {
    std::uint32_t credits;
    std::uint64_t fma_put_limit;
    std::uint64_t fma_get_limit;
};

struct Statistics {
    std::uint64_t messages = 0;
    std::uint64_t fma = 0;
    std::uint64_t bte = 0;
    std::uint64_t amos = 0;
    std::uint64_t refusals = 0;
    std::uint64_t overruns = 0;
};

/// What the endpoints of one port share.
struct Device {
    aries::Nic& nic;
    aries::Domain domain;
    std::uint32_t worker;
    Tuning tuning;
    kit::Scope scope;
    const ferry_btl_upcalls& upcalls;
    bool retry_event_due = false;  // progress must count an event for an earlier FERRY_RETRY
    bool must_scan = false;        // a mailbox has messages for which no event will come
    Statistics statistics{};
};

/// The datagram with which each side of a connection tells the other its mailbox. Its introduction follows.
struct ConnectRequest {
    aries::NicId nic;
    aries::MailboxId mailbox;
    std::uint32_t worker;
    std::uint32_t credits;  // 0 rejects or aborts the connection; then only a ferry_btl_connection follows
};

aries::MemoryHandle handle_in(const void* key_data);
/// Tells the peer's worker that the connection has ended here, and fails the wire.
void abort_connection(Device& device, aries::Endpoint& wire, std::uint32_t peer_worker,
                      ferry_btl_connection connection);

/// Maps a NIC status to ferry's, and sets the error text where one is needed.
ferry_status translate(aries::Status status);

class Endpoint {
public:
    Endpoint(Device& device, aries::NicId nic, std::uint32_t worker, void* its_link)
        : link{its_link}, device_{device}, peer_nic_{nic}, peer_worker_{worker}, wire_{device.domain.bind(nic, this)} {}

    ferry_status reserve(std::size_t size, void*& buffer);
    void commit(std::uint32_t tag, std::size_t size) noexcept;
    ferry_status drain(void* token);

    void disconnect() { abort_connection(device_, wire_, peer_worker_, kit::connection_of(device_.upcalls, link)); }
    /// Gives back the mailbox and the wire. False while a completion is still to come.
    bool try_to_close();

    void pause(bool paused) { device_.must_scan = (std::exchange(paused_, paused) && !paused) || device_.must_scan; }

    ferry_status put(const ferry_btl_access& access);
    ferry_status get(const ferry_btl_access& access);
    ferry_status atomic(const ferry_btl_access& access, const ferry_atomic_args& atomic);
    ferry_status flush(void* token) {
        return wire_.lost() && wire_.closed_in_order() ? FERRY_DONE : post({aries::Post::Type::fence, token});
    }

    [[nodiscard]] bool is_aborted_by(const ConnectRequest& request, ferry_btl_connection theirs) const {
        return request.nic == peer_nic_ && request.worker == peer_worker_ &&
               kit::is_same_connection(kit::connection_of(device_.upcalls, link), theirs);
    }
    [[nodiscard]] bool owns(aries::MailboxId mailbox) const { return mailbox_ == mailbox; }
    void on_connect_request(const ConnectRequest& request);
    /// Delivers the mailbox's messages. A paused endpoint delivers none, unless `last` says that the peer is gone.
    int receive(bool last = false);
    /// Posts the drains that were waiting for the connection or for room.
    int resume_drains();
    void fail(const char* reason);
    /// For the wire's last event.
    void on_lost() {
        lost_ = true;
        fail("its process has ended");
    }

    void* link;

private:
    void send_connect_request();
    void send_pending();
    ferry_status post(const aries::Post& post);
    ferry_status transfer(aries::Post::Type type, const ferry_btl_access& access);

    Device& device_;
    aries::NicId peer_nic_;
    std::uint32_t peer_worker_;
    aries::Endpoint& wire_;
    std::optional<aries::MailboxId> mailbox_;  // made for the first message in either direction
    std::optional<ConnectRequest> peer_;
    std::vector<std::byte> reserved_;
    std::deque<aries::Nic::Message> pending_;  // sent before the peer's reply; at most a mailbox's worth
    std::vector<void*> drains_;
    std::uint64_t sent_ = 0;
    std::uint64_t released_ = 0;
    bool refused_ = false;
    bool paused_ = false;
    bool failed_ = false;
    bool lost_ = false;
};

}  // namespace ferry::ugni
