#pragma once

#include "connection_manager.hpp"

namespace ferry::verbs {

class Port;

/// A peer's module, and the path to it.
struct Route {
    Identity peer;
    Path path;
};

/// An RC queue pair that sends to one worker of a peer, and its work requests in flight.
///
/// An access that the peer's NIC refuses breaks the queue pair, and no later request is executed. So requests are kept
/// until they complete, and are replayed on a new queue pair.
class Endpoint {
public:
    Endpoint(Port& port, std::uint32_t number, const Route& route, std::uint32_t peer_worker, void* link);
    Endpoint(const Endpoint&) = delete;
    Endpoint& operator=(const Endpoint&) = delete;
    ~Endpoint();

    // Called by ferry.

    [[nodiscard]] bool connecting() const { return !reached_; }
    ferry_status reserve(std::size_t size, void*& buffer);
    void commit(std::uint32_t tag, std::size_t size) noexcept;
    ferry_status drain(void* token);
    ferry_status put(const ferry_btl_access& access);
    ferry_status get(const ferry_btl_access& access);
    ferry_status atomic(const ferry_btl_access& access, const ferry_atomic_args& atomic);
    void disconnect();
    void pause(bool paused);

    // Called by the port.

    static std::uint32_t number_in(std::uint64_t id) { return static_cast<std::uint32_t>(id >> 40U); }
    [[nodiscard]] PeerWorker peer() const { return peer_; }
    [[nodiscard]] void* link() const { return link_; }
    [[nodiscard]] bool is_live() const { return state_ != State::purged; }
    void on_completion(const ibv_wc& done);
    /// For an event that concerns its peer and its link.
    void on_cm_event(const CmEvent& event);
    /// Destroys the queue pair. purge() later fails the outstanding requests and makes the upcalls.
    void set_failed(std::string reason, bool finished) noexcept;
    void purge();

private:
    enum class State : std::uint8_t { connecting, open, failed, purged };

    struct WorkRequest {
        ibv_wr_opcode opcode;
        std::uint32_t tag;
        ibv_sge local;
        bool is_inline;
        bool has_buffer;
        bool signalled;
        void* token;
        void* copy_back_to;
        std::uint64_t remote_address;
        std::uint32_t remote_key;
        std::uint64_t compare_or_add;
        std::uint64_t swap;
        alignas(8) std::array<std::byte, largest_inline> data;
    };

    [[nodiscard]] ferry_btl_connection connection() const;
    void connect();
    void on_established(std::uint32_t peer_qp);
    /// The peer of queue pair `qp` entered the error state before `next_psn`; there may be no error completion here.
    void on_broken(std::uint32_t qp, std::uint32_t next_psn);
    [[nodiscard]] ferry_status room(bool needs_buffer);
    WorkRequest& next_work(ibv_wr_opcode opcode, void* token);
    static void use_buffer(WorkRequest& work, ibv_sge buffer, std::size_t size);
    static void use_inline(WorkRequest& work, const void* data, std::size_t size);
    void send_introduction();
    ferry_status prepare_access(ibv_wr_opcode opcode, const ferry_btl_access& access, WorkRequest*& work);
    void enqueue(WorkRequest& work) noexcept;
    void post_queued() noexcept;
    [[nodiscard]] bool is_broken() const;
    void retire(ferry_status status);
    [[nodiscard]] std::uint32_t packets_of(const WorkRequest& work) const;
    WorkRequest& at(std::uint32_t position) { return ring_[position & (ring_.size() - 1)]; }

    Port& port_;
    std::uint32_t number_;
    Route route_;
    PeerWorker peer_;
    void* link_;
    std::uint64_t request_ = 0;  // the serial of its connect request
    Owned<ibv_qp> qp_;
    std::uint8_t generation_ = 0;  // identifies stale completions of an earlier queue pair
    State state_ = State::connecting;
    bool reached_ = false;
    bool introduced_ = false;
    bool finished_ = false;
    bool wanted_ = true;
    bool pauses_peer_ = false;
    bool paused_by_peer_ = false;
    std::string reason_;

    std::vector<WorkRequest> ring_;
    // Positions in ring_, which wrap: retired <= posted <= queued.
    std::uint32_t retired_ = 0;
    std::uint32_t posted_ = 0;
    std::uint32_t queued_ = 0;
    std::uint32_t unsignalled_ = 0;
    std::uint32_t retired_psn_ = 0;  // the PSN of the oldest outstanding request's first packet

    std::optional<ibv_sge> reserved_buffer_;
    bool reserved_inline_ = false;
    alignas(8) std::array<std::byte, largest_inline> reserved_data_{};
};

}  // namespace ferry::verbs
