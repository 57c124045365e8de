#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <deque>
#include <map>
#include <span>

#include "address_vector.hpp"
#include "completion_queue.hpp"
#include "counter.hpp"
#include "info.hpp"

namespace ferry::fi {

using Buffers = std::span<const iovec>;

/// What the completion of an operation says, whatever its outcome.
struct Report {
    void* context;
    /// Such as FI_TAGGED | FI_SEND. With FI_COMPLETION, success gives an entry too.
    std::uint64_t flags;
};

/// An operation that ferry has not finished within its call.
struct Operation : ferry_completion {
    Report report{};
    Endpoint* endpoint = nullptr;
    ferry_arrival arrival{};  // of a receive; `data` and `size` begin as its buffer
    ferry_peer peer{};        // of a send that a flush completes
    Operation* older = this;  // these two link the active ones in a ring; `older` links the spare ones too
    Operation* newer = this;
    std::vector<std::byte> bounce;  // the data of an access that is injected, or has several buffers
    std::vector<iovec> scatter_to;  // where that goes in the end
};

/// A send, in any of libfabric's forms.
struct Send {
    Buffers buffers;
    fi_addr_t destination;
    std::uint64_t tag;
    std::uint64_t data;
    Report report;
};

/// Where an RMA or atomic operation goes.
struct Target {
    fi_addr_t address;
    std::uint64_t offset;
    std::uint64_t key;
};

/// A reliable datagram endpoint: one context of ferry's, with one worker. endpoint.cpp has its life and its
/// completions; the operations are in messages.cpp, rma.cpp and atomics.cpp.
class Endpoint final : public Object<fid_ep> {
public:
    Endpoint(Domain& domain, const fi_info& info, void* context);
    Endpoint(const Endpoint&) = delete;
    Endpoint& operator=(const Endpoint&) = delete;
    ~Endpoint();

    // ---- Control ----

    int bind(struct fid* other, std::uint64_t flags);
    int control(int command, void* argument);
    int get_name(void* name, std::size_t* size) const;
    void get_option(int level, int option, void* value, std::size_t* size);
    void set_option(int level, int option, const void* value, std::size_t size);

    // ---- For Domain ----

    [[nodiscard]] ferry_context& context() const { return *context_; }
    /// From now on any buffer may lie on a device, if the endpoint has FI_HMEM.
    void expect_devices();

    // ---- Progress, for Waitable ----

    /// Returns whether anything happened. It does nothing while another thread has the endpoint.
    [[gnu::always_inline]] bool poll() {
        if (mutex_.is_needed()) [[unlikely]] {
            return poll_shared();
        }
        return ferry_progress(worker()) != 0;
    }
    /// Unlike all other calls, it leaves sleepers asleep: its caller will either arm() or end_waiting().
    void poll_while_waiting();
    void end_waiting();
    bool arm();
    [[nodiscard]] int descriptor() const { return ferry_worker_descriptor(worker()); }

    // ---- Operations. A report's flags hold the operation's kind and the call's own flags. ----

    /// The flags of a call that has none of its own.
    [[nodiscard]] std::uint64_t usual_flags(std::uint64_t kind) const {
        return kind | side_of(kind).op_flags | side_of(kind).unless_selective;
    }
    /// The same for one that has.
    [[nodiscard]] std::uint64_t given_flags(std::uint64_t kind, std::uint64_t flags) const {
        return kind | flags | side_of(kind).unless_selective;
    }

    ssize_t send(const Send& send);
    ssize_t receive(Buffers buffers, fi_addr_t source, std::uint64_t tag, std::uint64_t ignore, Report report);
    ssize_t peek(fi_addr_t source, std::uint64_t tag, std::uint64_t ignore, Report report);
    ssize_t receive_claimed(Buffers buffers, Report report);
    void cancel(void* context);
    /// A read or a write.
    ssize_t transfer(Buffers buffers, Target target, std::uint64_t data, Report report);
    ssize_t accumulate(ferry_accumulate_args arguments, Buffers operands, Buffers compares, Buffers results,
                       Target target, Report report);

private:
    /// The transmit or the receive side.
    struct Side {
        std::uint64_t op_flags = 0;
        std::uint64_t unless_selective = FI_COMPLETION;
        Use<CompletionQueue> queue{};
    };

    /// A message that a peek has claimed.
    struct Claim {
        ferry_envelope envelope;
        std::uint64_t ticket;
    };

    /// Counts the injected sends that ferry has not finished, which have no context.
    struct Injected : ferry_completion {
        Endpoint* endpoint;
        std::uint64_t kind;
    };

    /// A send that waits for room.
    struct HeldSend {
        Send send;
        std::vector<iovec> buffers;
    };

    struct RoomWatch : ferry_completion {
        Endpoint* endpoint;
    };

    /// Holds the endpoint for one call. The call may undo arm(), so it wakes the threads that sleep on the endpoint.
    class Turn {
    public:
        [[gnu::always_inline]] explicit Turn(Endpoint& endpoint) : lock_{endpoint.mutex_} {
            if (endpoint.has_sleepers_) [[unlikely]] {
                endpoint.wake_sleepers();
            }
        }

    private:
        std::scoped_lock<OptionalMutex> lock_;
    };

    static constexpr std::array<std::uint64_t, 4> counted_kinds{FI_SEND, FI_RECV, FI_READ, FI_WRITE};
    static constexpr std::uint64_t entry_flags =
        FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE;
    /// The id of the handler for the data of fi_writedata().
    static constexpr std::uint32_t write_notice = 0;

    [[nodiscard]] ferry_worker* worker() const { return worker_.get(); }
    [[nodiscard]] const Side& side_of(std::uint64_t flags) const {
        return (flags & FI_RECV) != 0 ? receive_ : transmit_;
    }
    [[nodiscard]] Counter* counter_for(std::uint64_t flags) const {
        return counters_[(flags & FI_SEND) != 0   ? 0
                         : (flags & FI_RECV) != 0 ? 1
                         : (flags & FI_READ) != 0 ? 2
                                                  : 3]
            .get();
    }

    [[gnu::always_inline]] fi_addr_t source_of(ferry_peer peer) noexcept {
        return (permitted_ & FI_SOURCE) != 0 ? peers_->address_of(peer) : FI_ADDR_NOTAVAIL;
    }

    [[gnu::always_inline]] void check_permitted(std::uint64_t flags) const {
        if ((flags & entry_flags & ~permitted_) != 0) [[unlikely]] {
            refuse_operation();
        }
    }

    [[gnu::always_inline]] Operation& begin(Report report, decltype(ferry_completion::callback) callback) {
        if (spare_ == nullptr) [[unlikely]] {
            add_spare();
        }
        Operation& operation = *std::exchange(spare_, spare_->older);
        operation.newer = &active_;
        operation.older = std::exchange(active_.older, &operation);
        operation.older->newer = &operation;
        operation.callback = callback;
        operation.status = FERRY_DONE;
        operation.report = report;
        return operation;
    }

    [[gnu::always_inline]] void end(Operation& operation) noexcept {
        operation.older->newer = operation.newer;
        operation.newer->older = operation.older;
        operation.older = std::exchange(spare_, &operation);
    }

    /// Completes an operation of the transmit side. With an error, ferry_last_error() explains it.
    [[gnu::always_inline]] void complete(Report report, ferry_status status) noexcept {
        if (status < 0) [[unlikely]] {
            fail({{report.context, report.flags & entry_flags, 0, nullptr, 0, 0}}, status);
            return;
        }
        if ((report.flags & FI_COMPLETION) != 0) {
            transmit_.queue->write({{report.context, report.flags & entry_flags, 0, nullptr, 0, 0}});
        }
        count_success(report.flags);
    }

    [[gnu::always_inline]] void count_success(std::uint64_t flags) const noexcept {
        if (Counter* const counter = counter_for(flags)) {
            counter->add(Counter::successes, 1);
        }
    }

    /// The result of a call, after ferry has answered its post with `status`.
    [[gnu::always_inline]] ssize_t conclude(Operation& operation, ferry_status status) {
        if (status != FERRY_POSTED) {
            return conclude_now(operation, status);
        }
        side_of(operation.report.flags).queue->expect_completion();
        return 0;
    }

    // endpoint.cpp
    void bind_queue(CompletionQueue& queue, std::uint64_t flags);
    void bind_counter(Counter& counter, std::uint64_t flags);
    void enable();
    void detach() noexcept;
    template <class Visit>
    void for_each_waitable(Visit visit) const;
    bool poll_shared();
    void wake_sleepers();
    void add_spare();
    [[noreturn, gnu::cold]] void refuse_operation() const;
    ssize_t conclude_now(Operation& operation, ferry_status status);
    ssize_t refusal(ferry_status status);
    [[gnu::cold]] void fail(Completion completion, ferry_status status) noexcept;
    static void transmitted(ferry_completion* completion, ferry_status status) noexcept;

    // messages.cpp
    ferry_status post(const Send& send, ferry_peer peer, ferry_completion* completion);
    Operation& begin_send(const Send& send, ferry_peer peer);
    ssize_t hold_back(const Send& send, ferry_peer peer);
    void drain_backlog(ferry_peer peer, std::deque<HeldSend>& backlog);
    static void room_returned(ferry_completion* completion, ferry_status status) noexcept;
    static void sent_locally(ferry_completion* completion, ferry_status status) noexcept;
    static void injected(ferry_completion* completion, ferry_status status) noexcept;
    ferry_peer source_at(fi_addr_t source);
    Operation& begin_receive(Buffers buffers, Report report);
    Completion describe(const ferry_arrival& arrival, Report report, std::uint64_t released) noexcept;
    static void received(ferry_completion* completion, ferry_status status) noexcept;
    ssize_t redeem(const Claim& claim, Buffers buffers, Report report);

    // rma.cpp
    template <class Post>
    ssize_t access(Target target, Report report, Post post);
    void gather(Buffers buffers, std::vector<std::byte>& into);
    std::span<std::byte> contiguous(Operation& operation, Buffers buffers, bool is_source, bool on_host = false);
    static void notified(void* self, const ferry_message* notice) noexcept;

    OptionalMutex mutex_;
    bool has_sleepers_ = false;
    std::uint64_t permitted_ = 0;  // the capabilities, once it is enabled
    std::optional<Peers> peers_;
    Side transmit_;
    Side receive_;
    std::array<Use<Counter>, counted_kinds.size()> counters_;
    Operation* spare_ = nullptr;
    Operation active_{};  // no operation, but the head of their ring
    std::deque<Operation> operations_;
    std::array<Injected, 2> injected_{};                      // untagged, and tagged
    std::map<std::uint32_t, std::deque<HeldSend>> backlogs_;  // by rank; none is empty
    std::size_t longest_backlog_;
    RoomWatch room_watch_{{room_returned, 0, FERRY_DONE}, this};
    std::uint64_t capabilities_;
    std::size_t min_multi_receive_ = 64;
    std::unordered_map<void*, Claim> claims_;         // by context
    std::array<std::vector<std::byte>, 2> gathered_;  // the operands and the compares of an atomic
    bool expects_devices_ = false;
    bool has_alerted_ = false;
    bool is_closing_ = false;
    Name name_{};
    Use<Domain> domain_;
    std::unique_ptr<ferry_context, decltype(&ferry_context_destroy)> context_{nullptr, ferry_context_destroy};
    std::unique_ptr<ferry_worker, decltype(&ferry_worker_destroy)> worker_{nullptr, ferry_worker_destroy};
};

extern constinit fi_ops_msg message_table;
extern constinit fi_ops_tagged tagged_table;
extern constinit fi_ops_rma rma_table;
extern constinit fi_ops_atomic atomic_table;

/// The entry for fi_query_atomic().
int query_atomic(fid_domain* domain, fi_datatype type, fi_op op, fi_atomic_attr* attributes,
                 std::uint64_t flags) noexcept;

/// Throws unless the list is within the limit.
template <class Buffer>
std::span<const Buffer> checked_list(const Buffer* buffers, std::size_t count) {
    require(count <= iov_limit && (buffers != nullptr || count == 0), FI_EINVAL,
            "a list of buffers is NULL, or longer than iov_limit");
    return {buffers, count};
}

[[gnu::always_inline]] inline std::size_t size_of(Buffers buffers) {
    std::size_t size = 0;
    for (const iovec& buffer : buffers) {
        size += buffer.iov_len;
    }
    return size;
}

[[gnu::always_inline]] inline void Waitable::progress() {
    bool is_idle = true;
    if (const std::unique_lock lock{mutex_, std::try_to_lock}; lock) [[likely]] {
        for (Endpoint* endpoint : endpoints_) {
            is_idle = !endpoint->poll() && is_idle;
        }
    }
    count_poll(is_idle);
}

}  // namespace ferry::fi
