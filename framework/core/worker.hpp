#pragma once

#include "core/departures.hpp"
#include "core/endpoint_table.hpp"
#include "core/pending_send.hpp"
#include "core/stall_report.hpp"
#include "core/watches.hpp"
#include "memory/accelerators.hpp"
#include "support/pool.hpp"
#include "support/scope_exit.hpp"

namespace ferry::core {

/// What the workers of a context share.
struct ContextResources {
    const bootstrap::Job& job;
    std::uint32_t workers;  // the program's; the context may have one more for itself
    const base::OwnAddress& address;
    const base::Modules& modules;
    wireup::Directory& directory;
    memory::Regions& regions;
    memory::RegistrationCache& cache;
    memory::Heap& heap;
    memory::Accelerators& accelerators;
    const base::Settings& settings;
    support::Log& log;
};

/// A progress engine with its endpoints. Its caller sees to it that one thread uses it at a time. worker.cpp has the
/// poll and the end of a worker, and worker_receive.cpp the way of a packet to its handler.
class Worker {
public:
    Worker(const ContextResources& its_resources, std::uint32_t its_index);
    Worker(const Worker&) = delete;
    Worker& operator=(const Worker&) = delete;
    ~Worker() = default;

    // ---- Setting up the layers ----

    void add_layer(Layer& layer) { layers_.push_back(&layer); }

    /// Packets for the service `Id` go to Member(endpoint, header, data) of `owner`, if they are of that kind; an
    /// exception fails the endpoint. A service that takes requests must answer each, now or later. `operation` names
    /// the packets in errors.
    template <std::uint32_t Id, auto Member, Header::Kind Kind = Header::request, class Owner>
    void set_handler(Owner& owner, const char* operation) {
        install<handler_index(Id), dispatch_to_service<Member, Kind, Owner>>(Id, Id + 1, &owner, operation);
    }

    /// The same for all packets that name one of the user's handlers.
    template <auto Member, class Owner>
    void set_user_handler(Owner& owner, const char* operation) {
        install<0, dispatch_to_member<Member, Owner>>(0, first_service, &owner, operation);
    }

    /// Closes the modules' ports. It must come before the end of the layers, whose memory a module may be using.
    void close_interfaces() noexcept { interfaces_.close(); }

    /// For networks that are opened late; see Interfaces.
    void open_interfaces(const base::Modules& networks) { interfaces_.open(networks); }
    void publish_interfaces() { interfaces_.publish(); }

    /// Whether it is the context's own, which talks only to its like.
    [[nodiscard]] bool is_internal() const { return index >= resources.workers; }

    // ---- Endpoints; EndpointTable and Departures have the details ----

    template <class PeerOrKey>
    [[nodiscard, gnu::always_inline]] Endpoint* find_endpoint(const PeerOrKey& to) const {
        return endpoints_.find(to);
    }

    template <class PeerOrKey>
    Endpoint& endpoint(const PeerOrKey& to) {
        return endpoints_.get(to);
    }

    Endpoint& listen_to(ferry_peer peer) { return endpoints_.listen_to(peer); }

    void for_each_endpoint(std::optional<std::uint32_t> rank, const std::function<void(Endpoint&)>& visit) {
        endpoints_.for_each(rank, visit);
    }

    ferry_status remove_peer(std::uint32_t rank, ferry_removal how, ferry_completion* completion) {
        return departures_.remove(rank, how, completion);
    }

    /// While the user builds a message in place, the worker does not poll and sends nothing else to that endpoint.
    void begin_reservation(Endpoint& to) {
        reserved_ = &to;
        to.reserved_ = true;
        to.send_below_ = 0;
    }

    void end_reservation() noexcept;
    /// Null if there is no reservation.
    [[nodiscard]] Endpoint* reserved() const { return reserved_; }

    // ---- Completion; CompletionDispatcher and Watches have the details ----

    void complete_later(ferry_completion* completion, ferry_peer peer, ferry_status status) noexcept {
        completions_.complete_later(completion, peer, status);
    }

    void complete(ferry_completion* completion, ferry_status status) noexcept {
        completions_.complete(completion, {}, status);
    }
    void raise_later(ferry_peer peer, const Error& error) {
        defer([=, this] { completions_.raise(peer, error); });
    }
    ferry_status take_status(ferry_completion& completion) { return completions_.take_status(completion); }
    ferry_status take_unhandled_error() { return completions_.take_unhandled_error(); }
    [[nodiscard]] bool has_unhandled_error() const { return completions_.has_unhandled_error(); }
    void set_error_handler(ferry_error_handler handler, void* arg) { completions_.set_error_handler(handler, arg); }
    void set_peer_handler(ferry_peer_handler handler, void* arg) { completions_.set_peer_handler(handler, arg); }

    /// With no endpoint, the completion waits for room; with one, for that peer's end.
    ferry_status watch(const Endpoint* endpoint, ferry_completion& completion);
    ferry_status watch_time(support::Duration delay, ferry_completion& completion);
    void withdraw_watches(ferry_completion& completion) { watches_.withdraw(completion); }
    /// Takes from all operations a completion that its owner is about to destroy.
    void detach(const ferry_completion& completion);

    /// Whether the progress thread is polling, so that the user's code must be deferred.
    [[nodiscard]] bool is_deferring() const { return completions_.is_deferring(); }
    /// Runs the work at the start of the user's next poll.
    void defer(std::function<void()> work, std::size_t bytes = 0) { completions_.defer(std::move(work), bytes); }
    [[nodiscard]] std::size_t deferred_bytes() const { return completions_.deferred_bytes(); }

    // ---- Progress ----

    [[nodiscard]] bool is_polling() const { return polling_; }
    /// Handlers and callbacks may neither wait nor poll, and nor may the holder of a reservation.
    [[nodiscard]] bool may_poll() const { return !polling_ && reserved_ == nullptr; }

    /// Runs the user's code under the rules of a handler.
    void run_as_handler(void (*function)(void*), void* arg) {
        const support::ScopeExit restore{[this, was = std::exchange(polling_, true)] { polling_ = was; }};
        function(arg);
    }

    /// Stands in for a poll that would find nothing. It succeeds only after some such polls in a row.
    [[gnu::always_inline]] bool skip_poll() {
        const bool skips =
            idle_words_.are_unchanged() && polls_until_check_ > 1 && !scheduler_.due && deferred_bytes() == 0;
        if (skips) {
            --polls_until_check_;
        }
        return skips;
    }

    /// Returns how many things happened.
    [[gnu::always_inline]] int poll() noexcept {
        idle_words_.forget();
        polling_ = true;
        int events = deferred_bytes() != 0 && !is_deferring() ? completions_.run_deferred() : 0;
        events += interfaces_.poll_active();
        if (--polls_until_check_ == 0) [[unlikely]] {
            events += check();
        }
        if (scheduler_.due) [[unlikely]] {
            events = run_scheduled(events);
        }
        polling_ = false;
        events_ += static_cast<std::uint64_t>(events);
        return events;
    }

    /// A poll for the progress thread, which defers all of the user's code.
    int poll_deferring() noexcept;
    /// Asks for one call of each Layer::poll(), and keeps the worker from sleeping until then.
    void poll_later() { scheduler_.layer_polls = scheduler_.due = true; }
    [[nodiscard]] std::uint64_t events_so_far() const { return events_; }

    /// For the end of a sleep, whose cause may be one that only the periodic check looks for.
    void check_at_next_poll() {
        poll_all_next();
        next_check_ = {};
    }

    /// Prepares for a sleep on the interfaces' descriptors. False if there is work now.
    bool arm() { return !has_work_for_user() && arm_for_thread(); }
    /// The same for the progress thread, which leaves some work to the user's polls.
    bool arm_for_thread() {
        interfaces_.adopt();
        poll_all_next();  // the work that prevents or ends a sleep may be on an inactive interface
        return !scheduler_.layer_polls && !scheduler_.woken && !scheduler_.room_freed && interfaces_.arm();
    }
    [[nodiscard]] bool has_work_for_user() const {
        return deferred_bytes() != 0 || !scheduler_.failed.empty() || watches_.room_is_due(events_);
    }
    [[nodiscard]] const Interfaces& interfaces() const { return interfaces_; }
    /// Whether a module cannot wake a sleeper, and so must be polled at intervals.
    [[nodiscard]] bool needs_polling() const { return interfaces_.need_polling(); }
    /// How long a wait may sleep before a check is due; negative for ever.
    [[nodiscard]] support::Duration longest_sleep() const;

    // ---- The end of a worker ----

    /// Makes the layers refuse what arrives from now on.
    void close();
    /// Whether an operation still needs this worker's progress.
    [[nodiscard]] bool is_sending();
    /// Ends all that the user still waits for, and leaves the worker as new for its next owner.
    void reset();

    // ---- Diagnosis ----

    void visit_counters(const std::function<void(const ferry_counter&)>& visit) const;
    /// What the worker waits for: a line for itself, and one for each endpoint.
    std::string report();

    /// The general receive path, which also takes fragments, checksums and unknown services.
    static void deliver(void* link, std::uint32_t tag, const void* data, std::size_t size) noexcept;

    const ContextResources resources;
    const std::uint32_t index;
    /// For the copies that the worker makes of messages.
    support::BlockCache blocks;
    /// A layer raises it when it sends what a peer waits for. If it changes during the last flush, that is repeated.
    std::uint64_t send_epoch = 0;

    /// The program does not know of the context's own workers, so those go by their rank alone.
    [[nodiscard]] std::string name_in_report(ferry_peer peer) const;
    /// For a packet that a stalled worker sends or receives at intervals. It must not hide the stall.
    void note_keep_alive() { stall_clock_.note_keep_alive(); }
    /// Names the context's call that polls this worker, for a stall report; null when that returns.
    void set_blocking_call(const char* call) {
        blocking_call_ = call;
        stall_clock_.restart();
    }

private:
    friend class Departures;
    friend class Endpoint;
    friend class EndpointTable;
    friend class PendingSend;

    using Dispatch = void (*)(void* owner, Endpoint& endpoint, Header header, Bytes data);

    struct Handler {
        Dispatch dispatch = nullptr;
        void* owner = nullptr;
        const char* operation = "a packet";
    };

    /// The user's handler ids share entry 0.
    static constexpr std::size_t handler_index(std::uint32_t id) {
        return id < first_service ? 0 : 1 + id - first_service;
    }

    template <auto Member, class Owner>
    [[gnu::always_inline]] static void dispatch_to_member(void* owner, Endpoint& endpoint, Header header, Bytes data) {
        (static_cast<Owner*>(owner)->*Member)(endpoint, header, data);
    }

    template <auto Member, Header::Kind Kind, class Owner>
    [[gnu::always_inline]] static void dispatch_to_service(void* owner, Endpoint& endpoint, Header header, Bytes data) {
        if (header.kind() == Kind) {
            dispatch_to_member<Member, Owner>(owner, endpoint, header, data);
        } else {
            take_answer(endpoint, header, data);
        }
    }

    /// An entry of the table that the modules call. It is compiled for each handler, so that the handler is inlined.
    template <std::size_t Index, Dispatch Function>
    static void receive(void* link, std::uint32_t tag, const void* data, std::size_t size) noexcept {
        Endpoint& endpoint = *static_cast<Endpoint*>(link);
        if (Header{tag}.is_fragment()) [[unlikely]] {
            deliver(link, tag, data, size);
            return;
        }
        ++endpoint.packets_received;
        try {
            Function(endpoint.worker.handlers_[Index].owner, endpoint, Header{tag}, kit::bytes_at(data, size));
        } catch (const std::exception&) {
            endpoint.set_failed(support::status_of_exception());
        }
    }

    template <std::size_t Index, Dispatch Function>
    void install(std::uint32_t first, std::uint32_t end, void* owner, const char* operation) {
        std::get<Index>(handlers_) = {Function, owner, operation};
        if (!resources.settings.checksum) {
            std::fill(&direct_handlers_[first], &direct_handlers_[end], receive<Index, Function>);
            set_checked_delivery(false);
        }
    }

    // worker_receive.cpp
    ferry_btl_upcalls upcalls();
    /// While an endpoint is muted, all packets go through deliver(), so that the direct handlers need not test for it.
    void set_checked_delivery(bool checked) noexcept;
    static void take_answer(Endpoint& endpoint, Header header, Bytes data);
    void reassemble(Endpoint& endpoint, Header header, Bytes fragment, const Handler& handler);

    // worker.cpp
    void poll_all_next() {
        polls_until_check_ = 1;
        next_inactive_poll_ = next_unused_poll_ = {};
    }
    /// For work that runs the user's code.
    void run_or_defer(const std::function<void()>& work) { is_deferring() ? defer(work) : work(); }
    int check() noexcept;
    int check_slowly(support::Duration now) noexcept;
    int run_scheduled(int events) noexcept;
    int run_pending_queues() noexcept;
    [[nodiscard]] bool may_purge(bool any_events);
    void purge_failed() noexcept;
    void purge(Endpoint& endpoint);
    [[nodiscard]] bool is_busy_with(const Endpoint& endpoint) const;

    // stall_report.cpp
    PendingReport pending_with(Endpoint* endpoint);
    std::vector<std::string> report_lines();
    void report_stall();

    bool polling_ = false;
    std::uint32_t polls_until_check_ = 1;
    Endpoint* reserved_ = nullptr;
    std::uint64_t events_ = 0;
    std::uint64_t events_at_check_ = 0;
    IdleWords idle_words_;
    Scheduler scheduler_;
    CompletionDispatcher completions_;
    EndpointTable endpoints_{*this};
    Watches watches_{completions_};
    Departures departures_{*this};
    std::vector<Layer*> layers_;
    support::Pool<PendingSend> pending_sends_;
    std::uint32_t polls_since_failure_ = 0;
    std::uint32_t polls_between_checks_ = 1;
    support::Duration last_clock_reading_{};
    support::Duration next_inactive_poll_{};
    support::Duration next_unused_poll_{};
    support::Duration next_check_{};
    StallClock stall_clock_;
    const char* blocking_call_ = nullptr;
    Error out_of_memory_{FERRY_ERR_RESOURCE, "the connection is broken: out of memory"};  // failing must not need any
    std::array<Handler, 1 + most_services> handlers_{};
    std::array<ferry_btl_handler, FERRY_BTL_HANDLERS> btl_handlers_{};
    std::array<ferry_btl_handler, FERRY_BTL_HANDLERS> direct_handlers_{};
    Interfaces interfaces_;  // last, so that the modules stop before the rest is destroyed
};

}  // namespace ferry::core
