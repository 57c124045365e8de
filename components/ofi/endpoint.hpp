#pragma once

#include <map>
#include <optional>

#include <ferry/kit/liveness.hpp>

#include "address.hpp"
#include "rdm_endpoint.hpp"
#include "tcp_connection.hpp"

namespace ferry::ofi {

class Port;

/// A connection between two workers. It adds what ferry needs and providers lack: message order, credit-based flow
/// control, a check of the peer's identity, and failure detection.
class Endpoint {
public:
    Endpoint(Port& port, std::uint32_t number, const Identity& peer, const std::string& name);
    Endpoint(const Endpoint&) = delete;
    Endpoint& operator=(const Endpoint&) = delete;
    ~Endpoint();

    // Called by ferry.

    [[nodiscard]] bool connecting() const { return connect_was_posted_; }
    ferry_status sendv(std::uint32_t tag, kit::Bytes header, kit::Bytes data);
    ferry_status reserve(std::size_t size, void*& buffer);
    void commit(std::uint32_t tag, std::size_t size) noexcept;
    std::size_t room() noexcept;
    ferry_status drain(void* token);
    ferry_status put(const ferry_btl_access& access) { return transfer(Request::Type::put, access); }
    ferry_status get(const ferry_btl_access& access) { return transfer(Request::Type::get, access); }
    ferry_status atomic(const ferry_btl_access& access, const ferry_atomic_args& atomic);
    void disconnect();
    void pause(bool paused);

    // Called by the port, with its lock held.

    [[nodiscard]] bool is_live() const { return state_ != State::ended || accesses_ != 0; }
    [[nodiscard]] void* link() const { return link_; }
    /// The peer's context, and its endpoint's name.
    using Key = std::pair<std::uint64_t, std::string>;
    [[nodiscard]] Key key() const { return {peer_.context, peer_name_}; }
    /// Whether it can stand for a new link to its peer.
    [[nodiscard]] bool takes_link() const {
        return link_ == nullptr && !released_ && (state_ != State::ended || finished_);
    }
    /// How a connect request from the peer's endpoint of that number stands to this connection.
    [[nodiscard]] std::strong_ordering compare_request(std::uint32_t peer_number) const;
    void connect(void* link);
    void on_connect_request(const Header& header, const Identity& peer, kit::Bytes introduction);
    /// For a peer that has opened a new connection.
    void supersede();
    void receive(const Header& header, kit::Bytes body);
    void on_completion(Request& request, int error);
    void retry();
    /// Sends the open batch, if there is one.
    void end_batching();
    void tick(Clock::duration now);
    void on_process_exit();
    /// After a failure: resets the TCP connection, which stops the provider's transfers on it.
    void reset_connection();
    /// Asks the peer to release the regions that are being deregistered.
    void recall_holds();
    /// Advances an orderly shutdown. Call it until it returns true.
    bool shut_down();
    /// Forgets the link. The endpoint stays while the peer may not know of its end, and answers its pings.
    void release();
    /// Gives back all that it has of the provider's, if it is no longer needed. It must then be destroyed.
    bool try_to_close(Clock::duration now);
    /// Makes the upcalls that are due.
    void report();
    [[nodiscard]] ferry_status explain(ferry_status status) const;

    /// Runs `step`, and fails the endpoint if it throws, for lack of memory say.
    template <class Step>
    void attempt(Step step) noexcept {
        try {
            step();
        } catch (const std::exception& problem) {
            abort(problem.what());
        }
    }

private:
    enum class State : std::uint8_t { unknown, connecting, open, ended };

    struct BufferedMessage {
        std::uint32_t tag;
        std::vector<std::byte> data;
    };

    struct Drain {
        void* token;
        std::uint16_t count;
    };

    /// Our hold on a region of the peer's, from the key query to the release.
    struct Hold {
        std::optional<RegionInfo> region;
        Clock::time_point kept_until{};
        bool recalled = false;
        std::size_t in_flight = 0;
        std::vector<Request*> waiting;  // for the key reply
    };
    using Holds = std::map<RegionId, Hold>;

    /// One of our regions that the peer holds.
    struct Grant {
        std::uint32_t count = 0;  // a key query may overtake the previous release
        bool recalled = false;
    };

    // endpoint.cpp
    void watch_process();
    void send_connect_request();
    void open(std::uint32_t peer_number);
    void find_accepted_socket(std::uint64_t port);
    [[nodiscard]] ferry_status status_when_not_open() const;
    ferry_status room_for_message();
    void send_packet(Request& request, Kind kind, std::uint32_t tag, std::size_t size);
    void post_packet(Request& request, Kind kind, std::uint32_t tag, std::size_t size, std::uint16_t sequence);
    void send_control(Kind kind, kit::Bytes body = {});
    void ping();
    void submit(Request& request);
    bool try_post(Request& request);
    ssize_t post(Request& request);
    void check_socket(Clock::duration silence);
    void on_acks(const Header& header);
    void on_message(const Header& header, kit::Bytes body);
    void on_control(const Header& header, kit::Bytes body);
    void deliver(std::uint32_t tag, kit::Bytes data);
    bool accept_peer();
    void schedule_report();
    void schedule_failure_report();
    void set_failed(std::string reason, bool orderly = false);
    void abort(const char* reason) noexcept;

    // endpoint_batch.cpp
    /// What the buffers at both ends hold.
    [[nodiscard]] std::size_t max_send_size() const;
    bool is_in_burst(std::size_t size);
    void add_to_batch(std::uint32_t tag, kit::Bytes header, kit::Bytes data);
    void send_batch();
    void on_batch(Header header, kit::Bytes body);

    // endpoint_rma.cpp
    ferry_status transfer(Request::Type type, const ferry_btl_access& access);
    [[nodiscard]] ferry_status room_for_access();
    ferry_status start(Request& request, const ferry_btl_access& access);
    void post_access(Request& request, const RegionInfo& region);
    void send_access_notice();
    void on_key_reply(const RegionInfo& region);
    void on_recall(RegionId key);
    void release_if_idle(RegionId key);
    void release_idle_holds();
    void on_key_query(RegionId key);
    void on_release(RegionId key);
    void drop_grants() noexcept;
    void finish_access(Request& request, ferry_status status);
    /// Drops queued packets and fails accesses. Without `posted_too`, accesses that the provider owns are left to
    /// complete.
    void purge_requests(bool posted_too);

    Port& port_;
    std::uint32_t number_;
    Identity peer_;
    std::string peer_name_;
    TcpConnection connection_;
    fi_addr_t peer_address_ = FI_ADDR_NOTAVAIL;
    std::optional<std::uint32_t> peer_number_;
    kit::Descriptor process_;  // a pidfd, if the peer is on this node
    void* link_ = nullptr;
    std::vector<std::byte> peer_introduction_;  // kept until the upcall `accept`

    State state_ = State::unknown;
    bool connect_was_posted_ = false;
    bool reported_reached_ = true;
    bool reported_failure_ = false;
    bool reporting_ = false;
    bool finished_ = false;  // the peer has shut down in order
    bool sent_shutdown_ = false;
    bool process_ended_ = false;
    bool reset_pending_ = false;
    bool paused_ = false;
    bool seen_lost_ = false;
    bool released_ = false;
    bool has_abandoned_posts_ = false;
    std::uint64_t told_port_ = 0;  // in the connect request
    std::string reason_;

    std::uint16_t sent_ = 0;
    std::uint16_t peer_received_ = 0;
    std::uint16_t peer_delivered_ = 0;
    std::uint16_t received_ = 0;
    std::uint16_t delivered_ = 0;
    std::uint16_t acked_delivered_ = 0;
    bool pinging_ = false;
    Request* reserved_ = nullptr;
    Request* batch_ = nullptr;       // its size is that of its entries
    std::uint16_t batch_start_ = 0;  // the sequence number of its first message
    bool is_batching_ = false;       // the port will call end_batching()
    std::uint32_t burst_length_ = 0;
    std::uint64_t polls_at_last_send_ = 0;
    Clock::time_point last_send_{};
    Request* connect_request_ = nullptr;  // until it has been posted
    std::uint32_t packets_posted_ = 0;
    std::deque<std::optional<BufferedMessage>> reorder_queue_;  // indexed by sequence number, from the next to deliver
    std::vector<Request*> pending_;  // refused by the provider with FI_EAGAIN, and retried in order
    std::vector<Drain> drains_;

    kit::KeepAlive keep_alive_;
    kit::Handshake handshake_;
    Clock::duration socket_checked_at_{};  // when the socket was last checked, as a length of the current silence

    std::uint32_t accesses_ = 0;
    std::uint64_t access_bytes_ = 0;
    Clock::time_point noticed_at_{};  // of the last access notice
    std::uint64_t unnoticed_bytes_ = 0;
    Holds holds_;
    std::map<RegionId, Grant> grants_;
};

}  // namespace ferry::ofi
