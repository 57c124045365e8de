// The protocol of a Courier, over one handler. Every archive is kept until its receiver has read it:
//
//     call      a request, with the arguments
//     taken     if the procedure will answer later. It releases the call, which leaves the caller's window.
//     result    once the procedure has answered, with its value or its error text. It releases the call.
//     release   once a result's chunks have been read, if it had any
//
// All of it runs as a handler, and so needs no lock.
#pragma once

#include <set>
#include <variant>

#include <ferry/serialization/future.hpp>
#include <ferry/serialization/incoming.hpp>
#include <ferry/serialization/outgoing.hpp>

namespace ferry::detail {

/// Adds one to a completion's `pending` for its lifetime. Only for code that runs as a handler.
class PendingGuard {
public:
    explicit PendingGuard(ferry_completion& count) : count_{&count} { add(1); }
    PendingGuard(PendingGuard&& other) noexcept : count_{std::exchange(other.count_, nullptr)} {}
    PendingGuard& operator=(PendingGuard&&) = delete;
    ~PendingGuard() { add(UINT32_MAX); }

private:
    void add(std::uint32_t amount) {
        if (count_ != nullptr) {
            __atomic_store_n(&count_->pending, count_->pending + amount, __ATOMIC_RELEASE);
        }
    }

    ferry_completion* count_;
};

class Dispatcher : public std::enable_shared_from_this<Dispatcher> {
public:
    using Answer = std::variant<Serialized, Future<Serialized>>;

    struct Service {
        std::uint64_t result_type;
        std::function<Answer(Peer caller, IncomingArchive& arguments)> run;
    };

    /// The most calls to one peer whose procedures have not yet run. Further calls are queued at the sender.
    static constexpr std::size_t window = 64;

    Dispatcher(const Worker& its_worker, HandlerId handler, const ArchiveOptions& options)
        : worker{its_worker.native()},
          executor{std::make_shared<Executor>(its_worker.context(), worker)},
          context_{its_worker.context()},
          index_{its_worker.index()},
          handler_{handler},
          options_{options} {}

    /// Any thread may call this.
    template <class... Values>
    [[nodiscard]] Serialized archive(Values&&... values) const {
        return write(context_, index_, options_, PoolKeys::slabs, std::forward<Values>(values)...);
    }

    /// Throws if the call is already known to fail.
    template <class Result>
    void call(std::uint32_t procedure, Serialized arguments, std::shared_ptr<OutcomeOf<Result>> outcome) {
        const auto load = [](Outcome& target, IncomingArchive& archive) {
            static_cast<OutcomeOf<Result>&>(target).value.emplace(archive.load<ValueOf<Result>>());
        };
        const SharedState connection = state_of(outcome->callee);
        PeerState& state = *connection;
        if (state.end) {
            throw Error{*state.end};
        }
        const Header header{Kind::call, procedure, ++serial_, ResultType::of<Result>};
        Call call{{header, std::move(arguments)}, std::move(outcome), load, PendingGuard{calls}};
        if (state.waiting.empty() && state.has_room() && check(request(state, call)) != FERRY_RETRY) {
            state.sent.emplace(serial_, std::move(call));
        } else {
            state.waiting.push_back(std::move(call));
        }
    }

    void receive(const Message& message) {
        const std::span<const std::uint32_t> words = message.arguments();
        Header header{};
        if (words.size_bytes() == sizeof header) {
            std::memcpy(static_cast<void*>(&header), words.data(), sizeof header);
        }
        const SharedState connection = state_of(message.source());
        PeerState& state = *connection;
        if (header.kind == Kind::release) {
            state.awaiting_release.erase(header.serial);
        } else if (header.kind == Kind::taken) {
            if (auto call = state.sent.extract(header.serial)) {
                call.mapped().outgoing.archive = {};
                state.taken.insert(std::move(call));
            }
        } else if (header.kind == Kind::call || header.kind == Kind::result) {
            accept(state, header, message.data());
        } else {
            throw Error{FERRY_ERR_PROTOCOL, "rank " + std::to_string(state.peer.rank) + " sent a message to handler " +
                                                std::to_string(number(handler_)) + ", which belongs to a Courier"};
        }
        progress_peer(state, message.kind() == MessageKind::request ? header.serial : 0);
    }

    /// From now on no user code runs, and incoming calls are refused.
    void begin_to_close() {
        executor->close();
        services.clear();
    }

    /// Cancels all that is outstanding.
    void close() {
        const Error reason{FERRY_ERR_CANCELLED, "its Courier was destroyed before the call completed"};
        ferry_refuse_messages(worker, number(handler_));
        while (!peers_.empty()) {
            const SharedState connection = peers_.begin()->second;
            PeerState& state = *connection;
            for (auto& [serial, call] : state.sent) {
                abandon(call.outgoing.archive);
            }
            for (auto& [serial, response] : state.awaiting_release) {
                abandon(response.archive);
            }
            fail_arrived(state, reason);
            for (const std::uint64_t serial : std::exchange(state.unanswered, {})) {
                queue_result(state, serial, {}, reason);
            }
            send_responses(state, 0);
            end_connection(state, reason);
        }
        stalled_.clear();
        ferry_forget(worker, &room_);
        closed_ = true;
    }

    ferry_worker* const worker;
    std::unordered_map<std::uint32_t, std::shared_ptr<Service>> services;
    const std::shared_ptr<Executor> executor;
    ferry_completion calls{};      ///< counts our outstanding calls
    ferry_completion responses{};  ///< counts the results and releases that peers are waiting for

private:
    // The most archives of one peer whose chunks are fetched at once.
    static constexpr std::size_t read_ahead = 8;

    enum class Kind : std::uint32_t { call = 1, result, release, taken };

    struct Header {
        Kind kind;
        std::uint32_t detail;                             // a call's procedure, or a result's negated status
        std::uint64_t serial;                             // identifies the call
        std::uint64_t result_type = ResultType::nothing;  // the type that the caller expects
    };
    struct Outgoing {
        Header header;
        Serialized archive;
    };
    struct Call {
        Outgoing outgoing;
        std::shared_ptr<Outcome> outcome;
        void (*load)(Outcome& target, IncomingArchive& archive);
        PendingGuard pending_guard;
    };
    struct Response : Outgoing {
        PendingGuard pending_guard;
    };
    struct PeerState;
    using SharedState = std::shared_ptr<PeerState>;

    /// A completion with a weak reference to the dispatcher, which may be gone when the callback runs.
    struct Hook : ferry_completion {
        std::weak_ptr<Dispatcher> owner{};
        SharedState state{};
    };

    /// An archive that has arrived. It owns itself while reads are under way.
    struct Incoming : Hook {
        Header header{};
        std::optional<PendingGuard> pending_guard;
        std::optional<Call> call;  // for a result, its call
        std::optional<IncomingArchive> archive;
        std::optional<Error> error;
        bool needs_release = true;  // its sender may hold chunks for it
        bool fetched = false;
        std::shared_ptr<Incoming> self;
    };

    struct RequestCompletion : Hook {
        std::uint64_t serial = 0;
    };

    /// What belongs to one connection. A peer that connects again gets a new one.
    struct PeerState : std::enable_shared_from_this<PeerState> {
        explicit PeerState(Peer its_peer) : peer{its_peer} {}

        [[nodiscard]] bool has_room() const { return sent.size() < window; }

        Peer peer;
        Hook watch{};
        std::optional<Error> end;
        bool stalled = false;  // listed in stalled_
        std::deque<Call> waiting;
        std::map<std::uint64_t, Call> sent;
        std::map<std::uint64_t, Call> taken;
        std::set<std::uint64_t> unanswered;  // its calls whose procedures have returned a Future
        std::deque<Response> unsent_responses;
        std::map<std::uint64_t, Response> awaiting_release;
        std::deque<std::shared_ptr<Incoming>> arrived;
    };

    /// If the peer cannot be watched, the state has ended already, and is not kept.
    SharedState state_of(Peer peer) {
        if (const auto known = peers_.find({peer.rank, peer.worker}); known != peers_.end()) {
            return known->second;
        }
        SharedState state = peers_[{peer.rank, peer.worker}] = std::make_shared<PeerState>(peer);
        state->watch = hook(state.get(), [](ferry_completion* record, ferry_status status) {
            const Hook ended = *static_cast<Hook*>(record);
            resume(ended, [&](Dispatcher& self) { self.end_connection(*ended.state, {status, ferry_last_error()}); });
        });
        if (const ferry_status status = ferry_watch_peer(worker, peer.native(), &state->watch); status < 0) {
            end_connection(*state, {status, ferry_last_error()});
        }
        return state;
    }

    // ---- Callbacks ----

    Hook hook(PeerState* state, void (*callback)(ferry_completion*, ferry_status)) {
        return {{callback, 0, FERRY_DONE}, weak_from_this(), state != nullptr ? state->shared_from_this() : nullptr};
    }

    template <class Step>
    static void resume(const Hook& hook, Step step) {
        if (const std::shared_ptr<Dispatcher> self = hook.owner.lock(); self && !self->closed_) {
            call_from_c([&] { step(*self); });
        }
    }

    void await_room(PeerState& state) {
        if (!std::exchange(state.stalled, true)) {
            stalled_.push_back(state.shared_from_this());
        }
        if (room_.pending == 0) {
            room_ = hook(nullptr, [](ferry_completion* record, ferry_status) {
                resume(*static_cast<Hook*>(record), [](Dispatcher& self) {
                    for (const SharedState& each : std::exchange(self.stalled_, {})) {
                        each->stalled = false;
                        self.progress_peer(*each);
                    }
                });
            });
            ferry_watch_room(worker, &room_);
        }
    }

    // A request that failed never reached a Courier, so no result will come.
    static void request_ended(ferry_completion* record, ferry_status status) {
        const std::unique_ptr<RequestCompletion> completion{static_cast<RequestCompletion*>(record)};
        if (status < 0) {
            resume(*completion, [&](Dispatcher& self) {
                PeerState& state = *completion->state;
                const Error reason{status, ferry_last_error()};
                // Before the watch says so, since the call's continuation may connect again.
                if (status == FERRY_ERR_PEER_FAILED) {
                    self.end_connection(state, reason);
                } else if (auto lost = state.sent.extract(completion->serial)) {
                    complete_call(state, std::move(lost.mapped()), reason);
                    self.progress_peer(state);
                }
            });
        }
    }

    static void read_ended(ferry_completion* record, ferry_status status) {
        auto& incoming = *static_cast<Incoming*>(record);
        if (status < 0 && !incoming.error) {
            call_from_c([&] { incoming.error.emplace(status, ferry_last_error()); });
        }
        if (incoming.pending == 0) {
            const std::shared_ptr<Incoming> last = std::move(incoming.self);
            resume(incoming, [&](Dispatcher& self) { self.progress_peer(*incoming.state); });
        }
    }

    // ---- Sending ----

    ferry_status post(PeerState& state, const Outgoing& outgoing, MessageKind kind, ferry_completion* completion) {
        const auto words = std::bit_cast<std::array<std::uint32_t, sizeof(Header) / 4>>(outgoing.header);
        const Medium message{handler_, std::span{words.data(), words.size()}, outgoing.archive.message};
        const ferry_am am = message.native(kind, state.peer);
        const ferry_status status = ferry_am_send(worker, &am, completion);
        if (status == FERRY_RETRY) {
            await_room(state);
        }
        return status;
    }

    ferry_status request(PeerState& state, const Call& call) {
        auto completion = std::make_unique<RequestCompletion>(
            RequestCompletion{hook(&state, request_ended), call.outgoing.header.serial});
        const ferry_status status = post(state, call.outgoing, MessageKind::request, completion.get());
        if (status == FERRY_POSTED) {
            [[maybe_unused]] const RequestCompletion* const owns_itself = completion.release();
        }
        return status;
    }

    void send_calls(PeerState& state) {
        while (!state.waiting.empty() && state.has_room()) {
            const ferry_status status = request(state, state.waiting.front());
            if (status == FERRY_RETRY) {
                return;
            }
            Call call = std::move(state.waiting.front());
            state.waiting.pop_front();
            if (status < 0) {
                complete_call(state, std::move(call), Error{status, ferry_last_error()});
            } else {
                state.sent.emplace(call.outgoing.header.serial, std::move(call));
            }
        }
    }

    // A response that cannot be sent is dropped: its peer is gone.
    void send_responses(PeerState& state, std::uint64_t open_request) {
        while (!state.unsent_responses.empty()) {
            Response& response = state.unsent_responses.front();
            const bool replies = response.header.kind == Kind::result && response.header.serial == open_request;
            const ferry_status status =
                post(state, response, replies ? MessageKind::reply : MessageKind::one_way, nullptr);
            if (status == FERRY_RETRY) {
                return;
            }
            if (status >= 0 && response.archive.size.chunks != 0) {
                state.awaiting_release.emplace(response.header.serial, std::move(response));
            }
            state.unsent_responses.pop_front();
        }
    }

    // ---- Receiving ----

    /// Catches all that the user's code or an archive may throw.
    template <class Step>
    static std::optional<Error> failure_of(Step step) {
        try {
            step();
            return std::nullopt;
        } catch (const Error& problem) {
            return problem;
        } catch (const std::bad_alloc& problem) {
            return Error{FERRY_ERR_RESOURCE, problem.what()};
        } catch (const std::exception& problem) {
            return Error{FERRY_ERR_PROTOCOL, problem.what()};
        } catch (...) {
            return Error{FERRY_ERR_PROTOCOL, "an exception that is not a std::exception"};
        }
    }

    void accept(PeerState& state, const Header& header, Bytes message) {
        const auto incoming = std::make_shared<Incoming>();
        static_cast<Hook&>(*incoming) = hook(&state, read_ended);
        incoming->header = header;
        incoming->pending_guard.emplace(responses);
        for (std::map<std::uint64_t, Call>* const open : {&state.sent, &state.taken}) {
            if (header.kind == Kind::result && open->contains(header.serial)) {
                incoming->call.emplace(std::move(open->extract(header.serial).mapped())).outgoing.archive = {};
            }
        }
        incoming->error = failure_of(
            [&] { incoming->needs_release = !incoming->archive.emplace(context_, message).chunks_.empty(); });
        state.arrived.push_back(incoming);
    }

    /// True once the fetch has completed or failed.
    bool fetch(PeerState& state, const std::shared_ptr<Incoming>& incoming) {
        if (!incoming->fetched && !incoming->error) {
            incoming->error = failure_of([&] {
                if (incoming->header.kind == Kind::call) {
                    service_for(incoming->header);  // throws early for an unknown procedure
                }
                const Post fetching = incoming->archive->fetch_some(worker, *incoming);
                incoming->fetched = fetching == Post::done;
                if (fetching == Post::retry) {
                    await_room(state);
                }
            });
            incoming->self = incoming->pending != 0 ? incoming : nullptr;
        }
        return incoming->pending == 0 && (incoming->fetched || incoming->error);
    }

    const std::shared_ptr<Service>& service_for(const Header& call) const {
        const auto found = services.find(call.detail);
        if (found == services.end()) {
            throw executor->is_closed()
                ? Error{FERRY_ERR_CANCELLED, "the target's Courier is being destroyed"}
                : Error{FERRY_ERR_NO_HANDLER, "the target does not serve it; call serve() there before progressing"};
        }
        if (!ResultType::may_agree(call.result_type, found->second->result_type)) {
            throw Error{FERRY_ERR_PROTOCOL, "the target serves it with another result type"};
        }
        return found->second;
    }

    void progress_peer(PeerState& state, std::uint64_t open_request = 0) {
        while (!state.arrived.empty() && fetch(state, state.arrived.front())) {
            const std::shared_ptr<Incoming> incoming = std::move(state.arrived.front());
            state.arrived.pop_front();
            call_from_c([&] { dispatch(state, *incoming, incoming->error); });
        }
        for (std::size_t place = 1; place < std::min(state.arrived.size(), read_ahead); ++place) {
            fetch(state, state.arrived[place]);
        }
        send_responses(state, open_request);
        send_calls(state);
    }

    void dispatch(PeerState& state, Incoming& incoming, std::optional<Error> error) {
        const Header& header = incoming.header;
        incoming.pending_guard.reset();
        if (header.kind == Kind::call) {
            Answer answer;
            error = error ? error : failure_of([&] {
                const std::shared_ptr<Service> service = service_for(header);  // it may replace itself
                answer = service->run(state.peer, *incoming.archive);
            });
            if (auto* const later = std::get_if<Future<Serialized>>(&answer)) {
                await_answer(state, header.serial, std::move(*later));
            } else {
                queue_result(state, header.serial, std::move(std::get<Serialized>(answer)), error);
            }
            return;
        }
        if (incoming.needs_release) {
            queue_response(state, {Kind::release, 0, header.serial}, {});
        }
        if (incoming.call) {
            error = error ? error : failure_of([&] {
                if (header.detail != 0) {
                    throw Error{static_cast<ferry_status>(
                                    -static_cast<int>(std::min(header.detail, number(-FERRY_ERR_REMOTE)))),
                                incoming.archive->load<std::string>()};
                }
                incoming.call->load(*incoming.call->outcome, *incoming.archive);
            });
            Call call = std::move(*incoming.call);
            incoming.call.reset();
            complete_call(state, std::move(call), error);
        }
    }

    void await_answer(PeerState& state, std::uint64_t serial, Future<Serialized> answer) {
        state.unanswered.insert(serial);
        if (!answer.ready()) {
            queue_response(state, {Kind::taken, 0, serial}, {});
        }
        std::move(answer).then(
            [weak = state.weak_from_this(), owner = weak_from_this(), serial](Future<Serialized> ready) {
                Serialized result;
                const std::optional<Error> error = failure_of([&] { result = ready.get(); });
                const SharedState caller = weak.lock();
                if (const std::shared_ptr<Dispatcher> self = owner.lock();
                    self && caller && caller->unanswered.erase(serial) != 0) {
                    self->queue_result(*caller, serial, std::move(result), error);
                    self->send_responses(*caller, 0);
                }
            });
    }

    void queue_result(PeerState& state, std::uint64_t serial, Serialized result, const std::optional<Error>& error) {
        queue_response(state, {Kind::result, error ? number(-error->status()) : 0, serial},
                       error ? archive(std::string{error->what()}.substr(0, 4096)) : std::move(result));
    }

    // A procedure that has destroyed its Courier still answers.
    void queue_response(PeerState& state, const Header& header, Serialized archive) {
        if (!state.end || closed_) {
            state.unsent_responses.push_back({{header, std::move(archive)}, PendingGuard{responses}});
        }
    }

    // ---- Ends ----

    static void complete_call(const PeerState& state, Call call, const std::optional<Error>& error) {
        call.outgoing.archive = {};  // before another thread can see the call complete
        if (error) {
            call.outcome->failure = std::make_exception_ptr(Error{
                error->status(), "the call of procedure " + std::to_string(call.outgoing.header.detail) + " on rank " +
                                     std::to_string(state.peer.rank) + " failed: " + error->what()});
        }
        call.outcome->finish();
    }

    void fail_arrived(PeerState& state, const Error& reason) {
        for (const std::shared_ptr<Incoming>& incoming : std::exchange(state.arrived, {})) {
            dispatch(state, *incoming, reason);
        }
    }

    /// The caller holds the state.
    void end_connection(PeerState& state, const Error& reason) {
        if (state.end) {
            return;
        }
        state.end = reason;
        peers_.erase({state.peer.rank, state.peer.worker});
        ferry_forget(worker, &state.watch);
        state.watch.state = nullptr;
        fail_arrived(state, reason);
        state.unanswered.clear();
        state.unsent_responses.clear();
        state.awaiting_release.clear();
        state.sent.merge(state.taken);
        for (auto& [serial, call] : std::exchange(state.sent, {})) {
            complete_call(state, std::move(call), reason);
        }
        for (Call& call : std::exchange(state.waiting, {})) {
            complete_call(state, std::move(call), reason);
        }
    }

    // A live peer may still read these blocks, and must not find other data there. So they are leaked until the context
    // is destroyed.
    static void abandon(Serialized& archive) {
        for (Block& block : archive.blocks) {
            [[maybe_unused]] const std::byte* const still_held = block.release();
        }
    }

    Context context_;
    std::uint32_t index_;
    HandlerId handler_;
    ArchiveOptions options_;
    std::map<std::pair<Rank, std::uint32_t>, SharedState> peers_;
    std::vector<SharedState> stalled_;
    Hook room_{};
    std::uint64_t serial_ = 0;
    bool closed_ = false;
};

}  // namespace ferry::detail
