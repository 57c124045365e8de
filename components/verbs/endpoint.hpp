#pragma once

#include "connection_manager.hpp"
#include "qp_limit.hpp"
#include "queues.hpp"

namespace ferry::verbs {

class Port;

/// The way to one worker of a peer: the work requests that are under way, and an RC queue pair while it has one.
///
/// Requests are kept until they complete. Without a queue pair they wait, and are posted on the next. A queue pair is
/// closed only when all that was posted on it has completed, so nothing is lost or reordered. An access that the peer's
/// NIC refuses breaks it, and no later request is executed; those are posted again too.
///
/// endpoint.cpp has the requests, and endpoint_connection.cpp the queue pair and the failure.
class Endpoint {
public:
    Endpoint(Port& port, std::uint32_t number, const Route& route, std::uint32_t peer_worker, void* link);
    Endpoint(const Endpoint&) = delete;
    Endpoint& operator=(const Endpoint&) = delete;
    ~Endpoint();

    // Called by ferry.

    [[nodiscard]] static bool connecting() { return true; }
    ferry_status reserve(std::size_t size, void*& buffer);
    void commit(std::uint32_t tag, std::size_t size) noexcept;
    ferry_status drain(void* token);
    ferry_status put(const ferry_btl_access& access);
    ferry_status get(const ferry_btl_access& access);
    ferry_status atomic(const ferry_btl_access& access, const ferry_atomic_args& atomic);
    void disconnect();
    void pause(bool paused);

    // Called by any thread that has the port's lock.

    static std::uint32_t number_in(std::uint64_t id) { return static_cast<std::uint32_t>(id << 2U >> 42U); }
    [[nodiscard]] std::uint32_t number() const { return number_; }
    [[nodiscard]] PeerWorker peer() const { return peer_; }
    [[nodiscard]] void* link() const { return link_; }
    [[nodiscard]] bool is_live() const { return state_ != State::purged; }
    [[nodiscard]] bool is_wanted() const { return wanted_; }
    [[nodiscard]] ferry_status explain(ferry_status status) const;

    /// Asks the port's cache for a queue pair.
    void request_qp();
    void connect(Owned<ibv_qp> qp, Clock::time_point now);
    [[nodiscard]] bool may_close(Clock::time_point now) const;
    /// Gives up its queue pair, as soon as all that has been posted has completed.
    void close(Clock::time_point now);
    [[nodiscard]] bool has_begun_closing_since(Clock::time_point time) const {
        return state_ == State::closing && changed_at_ >= time;
    }
    /// Whether it waits for a completion that must not wait for the worker.
    [[nodiscard]] bool needs_polling() const {
        return state_ == State::closing || (state_ == State::open && posted_ != queued_);
    }
    [[nodiscard]] std::uint64_t last_use() const { return last_use_; }

    void on_completion(const ibv_wc& done);
    void on_grant(const ibv_wc& done);
    /// Whether an event is about its connect request, and so for on_answer().
    [[nodiscard]] bool has_made(std::uint64_t request) const { return qp_ && request == request_; }
    void on_answer(const CmEvent& event);
    /// Destroys the queue pair. With `tells_peer`, the purge also disconnects.
    void set_failed(std::string reason, bool tells_peer, bool finished = false) noexcept;

    /// Runs `step`, and fails the endpoint if it throws.
    template <class Step>
    void attempt(Step step) noexcept {
        try {
            step();
        } catch (const std::exception& problem) {
            set_failed(problem.what(), true);
        }
    }

    // Called by the worker, with that lock.

    /// For a pause or an end that concerns its link.
    void on_peer_event(const CmEvent& event);
    /// Gives it up, as ferry's disconnect does.
    void abort();
    /// Fails the outstanding requests. report_failure() follows their upcalls.
    void purge();
    void report_failure();

private:
    enum class State : std::uint8_t { idle, waiting, connecting, open, closing, failed, purged };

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

        [[nodiscard]] bool is_message() const { return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM; }
        [[nodiscard]] bool is_atomic() const {
            return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
        }
    };

    // endpoint.cpp
    [[nodiscard]] ferry_status room(bool needs_buffer);
    [[nodiscard]] ferry_status room_for_message(bool needs_buffer);
    WorkRequest& next_work(ibv_wr_opcode opcode, void* token);
    static void use_buffer(WorkRequest& work, ibv_sge buffer, std::size_t size);
    static void use_inline(WorkRequest& work, const void* data, std::size_t size);
    void send_introduction();
    ferry_status prepare_access(ibv_wr_opcode opcode, const ferry_btl_access& access, WorkRequest*& work);
    void enqueue(WorkRequest& work) noexcept;
    void post_queued() noexcept;
    [[nodiscard]] bool post(ibv_send_wr& request, std::uint32_t position) noexcept;
    void retire(ferry_status status);
    [[nodiscard]] std::uint64_t id_for(Work kind, std::uint32_t position = 0) const {
        return work_id(kind, std::uint64_t{number_} << 40U | std::uint64_t{generation_} << 32U | position);
    }
    [[nodiscard]] bool is_current(const ibv_wc& done) const;
    WorkRequest& at(std::uint32_t position) { return ring_[position & (ring_.size() - 1)]; }

    // endpoint_connection.cpp
    [[nodiscard]] ferry_btl_connection connection() const;
    void on_established(const CmEvent& event);
    void on_broken(std::uint32_t next_psn);
    void post_grant_receive();
    void take_credits(std::uint32_t granted);
    void drop_qp();
    [[nodiscard]] std::uint32_t packets_of(const WorkRequest& work) const;

    Port& port_;
    std::uint32_t number_;
    Route route_;
    PeerWorker peer_;
    void* link_;
    ferry_btl_connection first_connection_;  // for the service thread, which may not ask ferry

    State state_ = State::idle;
    std::uint64_t place_ = 0;    // in the cache's line
    std::uint64_t request_ = 0;  // the serial of its connect request
    Owned<ibv_qp> qp_;
    std::uint8_t generation_ = 0;     // identifies stale completions of an earlier queue pair
    Clock::time_point changed_at_{};  // when it began to connect, to be open or to close
    std::uint64_t last_use_ = 0;
    bool is_late_ = false;
    bool is_reclaimed_ = false;

    bool reached_ = false;
    bool introduced_ = false;
    bool finished_ = false;
    bool tells_peer_ = false;
    bool wanted_ = true;
    bool pauses_peer_ = false;
    bool paused_by_peer_ = false;
    std::string reason_;

    std::vector<WorkRequest> ring_;  // empty while it is not needed
    // Positions in ring_, which wrap: retired <= posted <= queued.
    std::uint32_t retired_ = 0;
    std::uint32_t posted_ = 0;
    std::uint32_t queued_ = 0;
    std::uint32_t unsignalled_ = 0;
    std::uint32_t retired_psn_ = 0;  // the PSN of the oldest outstanding request's first packet

    // Counts of messages. The first two are for this queue pair, and wrap.
    std::uint32_t granted_ = 0;
    std::uint32_t sent_ = 0;
    std::uint32_t unposted_messages_ = 0;

    bool has_reservation_ = false;
    std::optional<ibv_sge> reserved_buffer_;
    bool reserved_inline_ = false;
    alignas(8) std::array<std::byte, largest_inline> reserved_data_{};
};

}  // namespace ferry::verbs
