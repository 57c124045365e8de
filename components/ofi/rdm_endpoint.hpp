#pragma once

#include <rdma/fi_endpoint.h>

#include <deque>
#include <map>
#include <optional>

#include <ferry/kit/plugin.hpp>
#include <ferry/kit/posix.hpp>

#include "domain.hpp"

namespace ferry::ofi {

class Endpoint;

/// One operation, with a registered buffer of its own.
struct Request {
    enum class Type : std::uint8_t { receive, packet, put, get, atomic };

    using Stage = std::unique_ptr<std::byte[]>;  // NOLINT(*-avoid-c-arrays): it needs no zeros

    fi_context2 context;  // first, so that a completion points at the request
    std::byte* buffer;
    void* buffer_descriptor;

    Endpoint* owner;  // null while the request is free, or after its endpoint has abandoned it
    Type type;
    bool posted;           // the provider owns the request
    std::uint8_t readers;  // handlers that are reading a receive's buffer; it is reposted only at 0
    std::size_t size;

    // The remaining fields are for RMA and atomics.
    void* token;
    void* local;  // points to `buffer` or `stage` if the data is bounced
    Stage stage;
    void* local_descriptor;
    void* copy_back_to;
    std::uint64_t remote_address;
    std::uint64_t remote_key;
    std::uint32_t atomic_op;
    std::uint32_t atomic_type;
    RegionId key;
    std::uint64_t offset;
    bool under_hold;
};

/// The buffer of an atomic.
struct AtomicWords {
    ferry_atomic_value operand;
    ferry_atomic_value compare;
    ferry_atomic_value result;
};

/// One worker's libfabric endpoint, with its completion queue, address table and buffers.
class RdmEndpoint {
public:
    class Listener {
    public:
        /// May poll recursively, or let another thread poll. The packet is valid until it returns.
        virtual void on_packet(kit::Bytes packet) = 0;
        /// `error` is 0 or one of libfabric's.
        virtual void on_completion(Request& request, int error) = 0;

    protected:
        ~Listener() = default;
    };

    RdmEndpoint(Domain& domain, std::size_t largest_body, bool use_descriptor);

    [[nodiscard]] fid_ep* native() const { return endpoint_.get(); }
    [[nodiscard]] std::size_t buffer_size() const { return packet_size_; }
    [[nodiscard]] std::string name() const;
    /// A name stays in the address table until it has been removed as often as added.
    [[nodiscard]] fi_addr_t add_peer(const std::string& name);
    void remove_peer(const std::string& name) noexcept;

    /// Whether a request is available for a message or an access. A few are reserved for control packets.
    [[nodiscard]] bool has_requests() { return free_.size() > reserve || try_to_grow(); }
    Request& take(Endpoint& owner, Request::Type type) {
        if (free_.empty()) [[unlikely]] {
            grow();
        }
        Request& request = *free_.back();
        free_.pop_back();
        request.owner = &owner;
        request.type = type;
        return request;
    }
    void give_back(Request& request) {
        request.owner = nullptr;
        request.posted = false;
        if (request.stage && spare_stages_.size() < spare_stages_.capacity()) {
            spare_stages_.push_back(std::move(request.stage));
        }
        request.stage.reset();
        free_.push_back(&request);
    }
    /// A buffer of Domain::largest_stage bytes. A few are kept, since a new one costs a page fault for each page.
    Request::Stage take_stage();
    std::deque<Request>& all_requests() { return requests_; }

    /// Returns 0, -FI_EAGAIN or an error. A short packet is injected: its request is freed at once, with no completion.
    ssize_t post(Request& request, fi_addr_t peer) {
        if (request.type == Request::Type::packet && request.size <= inject_size_) [[likely]] {
            const ssize_t result = fi_inject(native(), request.buffer, request.size, peer);
            if (result == 0) [[likely]] {
                give_back(request);
            }
            return result;
        }
        const ssize_t result = post_with_completion(request, peer);
        request.posted = result == 0;
        return result;
    }

    /// Reads the completion queue once, and returns whether it had any entry.
    bool poll(Listener& listener) {
        if (next_entry_ != entry_count_) [[unlikely]] {
            return handle(listener, 0);
        }
        const ssize_t count = fi_cq_read(cq_.get(), entries_.data(), entries_.size());
        if (count == -FI_EAGAIN && unposted_.empty()) [[likely]] {
            return false;
        }
        next_entry_ = 0;
        entry_count_ = static_cast<std::size_t>(std::max<ssize_t>(count, 0));
        return handle(listener, count);
    }

    /// The next error that belongs to no operation.
    [[nodiscard]] std::optional<std::string> take_async_error() const;

    /// -1 if the provider has none.
    [[nodiscard]] int descriptor() const { return descriptor_; }
    /// False if there is work that the descriptor may not signal.
    [[nodiscard]] bool may_sleep() const;

private:
    struct Slab {
        kit::Mapping memory;
        Owned<fid_mr> pinned;
    };

    struct Peer {
        fi_addr_t address = FI_ADDR_NOTAVAIL;
        std::size_t users = 0;
    };

    static constexpr std::size_t reserve = 4;

    void open_cq(bool use_descriptor);
    void add_requests(std::size_t count, std::size_t size, std::vector<Request*>& to);
    void grow();
    bool try_to_grow();
    ssize_t post_with_completion(Request& request, fi_addr_t peer) const;
    ssize_t post_atomic(Request& request, fi_addr_t peer) const;
    bool handle(Listener& listener, ssize_t count);
    void handle_error(Listener& listener);
    void complete(Listener& listener, Request& request, int error);
    void post_receives();

    Domain& domain_;
    std::size_t packet_size_;
    std::size_t inject_size_;
    std::uint64_t write_flags_;
    bool multi_receive_;
    int descriptor_ = -1;
    std::array<fi_cq_data_entry, 16> entries_{};
    std::size_t next_entry_ = 0;
    std::size_t entry_count_ = 0;
    std::deque<Request> requests_;
    std::vector<Request*> free_;
    std::vector<Request*> unposted_;  // receives
    std::vector<Request::Stage> spare_stages_;
    std::map<std::string, Peer> peers_;
    std::vector<Slab> slabs_;
    Owned<fid_eq> eq_;  // null on the software providers, which put nothing there
    Owned<fid_cq> cq_;
    Owned<fid_av> av_;
    Owned<fid_ep> endpoint_;
    std::vector<Owned<fid_mr>> bound_;  // registrations bound to the endpoint; they must be closed before it
};

}  // namespace ferry::ofi
