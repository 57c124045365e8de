// The protocol of a Courier, over one handler. Every archive is kept until its receiver has read it:
//
//     call      a request, with the arguments
//     result    once the procedure has run, with its value or the words of its error. It releases the call.
//     release   once a result's chunks have been read, if it had any
//
// All of it runs as a handler, and so needs no lock.
#pragma once

#include <ferry/serialization/future.hpp>
#include <ferry/serialization/outgoing.hpp>

namespace ferry::detail {

class Dispatcher : public std::enable_shared_from_this<Dispatcher> {
public:
    struct Service {
        std::uint64_t result_type;
        std::function<Written(Peer caller, IncomingArchive& arguments)> run;
    };

    /// How many calls to one peer may lack their results. More wait at the sender.
    static constexpr std::size_t window = 64;

    Dispatcher(const Worker& its_worker, HandlerId handler, const ArchiveOptions& options)
        : worker{its_worker.native()},
          failures{std::make_shared<Failures>(its_worker.context(), worker)},
          context_{its_worker.context()},
          index_{its_worker.index()},
          handler_{handler},
          options_{options} {}

    /// Any thread may call this.
    template <class... Values>
    [[nodiscard]] Written archive(Values&&... values) const {
        return write(context_, index_, options_, PoolKeys::slabs, std::forward<Values>(values)...);
    }

    /// Throws if it is known by now that the call cannot succeed.
    void call(Peer to, std::uint32_t procedure, Written arguments, std::shared_ptr<Outcome> outcome) {
        Line& line = line_to(to);
        watch(line);
        const Head head{Kind::call, procedure, ++serial_, outcome->type};
        Call call{{head, std::move(arguments)}, std::move(outcome), Unfinished{calls}};
        if (line.waiting.empty() && line.sent.size() < window && check(request(line, call)) != FERRY_RETRY) {
            line.sent.emplace(serial_, std::move(call));
        } else {
            line.waiting.push_back(std::move(call));
        }
    }

    void receive(const Message& message) {
        const std::span<const std::uint32_t> words = message.arguments();
        Head head{};
        if (words.size_bytes() == sizeof head) {
            std::memcpy(static_cast<void*>(&head), words.data(), sizeof head);
        }
        Line& line = line_to(message.source());
        if (head.kind == Kind::release) {
            line.lent.erase(head.serial);
        } else if (head.kind == Kind::call || head.kind == Kind::result) {
            accept(line, head, message.data());
        } else {
            throw Error{FERRY_ERR_PROTOCOL, "rank " + std::to_string(line.peer.rank) + " sent a message to handler " +
                                                std::to_string(number(handler_)) + ", which belongs to a Courier"};
        }
        advance(line, message.kind() == MessageKind::request ? head.serial : 0);
    }

    /// From now on it runs none of the user's code, and turns calls away.
    void begin_to_close() {
        closing_ = true;
        services.clear();
        failures->close();
    }

    /// Gives up what is left.
    void close() {
        const Error reason{FERRY_ERR_CANCELLED, "its Courier was destroyed before it had ended"};
        ferry_refuse_messages(worker, number(handler_));
        for (auto& [key, line] : lines_) {
            for (auto& [serial, call] : line.sent) {
                abandon(call.parcel.archive);
            }
            for (auto& [serial, loan] : line.lent) {
                abandon(loan.archive);
            }
            for (const std::shared_ptr<Delivery>& delivery : std::exchange(line.arrived, {})) {
                conclude(line, *delivery, reason);
            }
            send_answers(line, 0);
            end(line, reason);
            ferry_forget(worker, &line.watch);
        }
        ferry_forget(worker, &room_);
        closed_ = true;
    }

    ferry_worker* const worker;
    std::unordered_map<std::uint32_t, std::shared_ptr<Service>> services;
    const std::shared_ptr<Failures> failures;
    ferry_completion calls{};   ///< our own that have not ended
    ferry_completion duties{};  ///< what we still owe to peers

private:
    // Only so many archives of one peer are read ahead of their turn.
    static constexpr std::size_t read_ahead = 8;

    enum class Kind : std::uint32_t { call = 1, result, release };

    struct Head {
        Kind kind;
        std::uint32_t detail;                             // a call's procedure, or a result's negated status
        std::uint64_t serial;                             // of the call
        std::uint64_t result_type = ResultType::nothing;  // that a call expects
    };
    struct Parcel {
        Head head;
        Written archive;
    };
    struct Call {
        Parcel parcel;
        std::shared_ptr<Outcome> outcome;
        Unfinished unfinished;
    };
    struct Answer : Parcel {
        Unfinished unfinished;
    };
    struct Line;

    /// A callback that finds its way back, if the dispatcher is still open.
    struct Hook : ferry_completion {
        std::weak_ptr<Dispatcher> owner{};
        Line* line = nullptr;
    };

    /// An archive that has arrived. It owns itself while reads are under way.
    struct Delivery : Hook {
        Head head{};
        std::optional<Unfinished> unfinished;
        std::optional<Call> call;  // that a result is for
        std::optional<IncomingArchive> archive;
        std::optional<Error> error;
        bool lent = true;  // its sender may hold chunks for it
        bool fetched = false;
        std::shared_ptr<Delivery> self;
    };

    struct Receipt : Hook {
        std::uint64_t serial = 0;
    };

    struct Line {
        Peer peer;
        Hook watch{};
        bool stalled = false;  // it waits for room
        std::deque<Call> waiting{};
        std::map<std::uint64_t, Call> sent{};
        std::deque<Answer> answers{};
        std::map<std::uint64_t, Answer> lent{};
        std::deque<std::shared_ptr<Delivery>> arrived{};
    };

    Line& line_to(Peer peer) {
        const auto known = lines_.find({peer.rank, peer.worker});
        return known != lines_.end() ? known->second
                                     : lines_.emplace(std::pair{peer.rank, peer.worker}, Line{peer}).first->second;
    }

    // ---- Callbacks ----

    Hook hook(Line* line, void (*callback)(ferry_completion*, ferry_status)) {
        return {{callback, 0, FERRY_DONE}, weak_from_this(), line};
    }

    template <class Step>
    static void resume(const Hook& hook, Step step) {
        if (const std::shared_ptr<Dispatcher> self = hook.owner.lock(); self && !self->closed_) {
            call_from_c([&] { step(*self); });
        }
    }

    void watch(Line& line) {
        if (line.watch.pending == 0) {
            line.watch = hook(&line, [](ferry_completion* record, ferry_status status) {
                const Hook& ended = *static_cast<Hook*>(record);
                resume(ended, [&](Dispatcher& self) { self.end(*ended.line, {status, ferry_last_error()}); });
            });
            check(ferry_watch_peer(worker, line.peer.native(), &line.watch));
        }
    }

    void await_room(Line& line) {
        if (!std::exchange(line.stalled, true)) {
            stalled_.push_back(&line);
        }
        if (room_.pending == 0) {
            room_ = hook(nullptr, [](ferry_completion* record, ferry_status) {
                resume(*static_cast<Hook*>(record), [](Dispatcher& self) {
                    for (Line* each : std::exchange(self.stalled_, {})) {
                        each->stalled = false;
                        self.advance(*each);
                    }
                });
            });
            ferry_watch_room(worker, &room_);
        }
    }

    // A request that fails has reached no Courier.
    static void request_ended(ferry_completion* record, ferry_status status) {
        const std::unique_ptr<Receipt> receipt{static_cast<Receipt*>(record)};
        if (status < 0) {
            resume(*receipt, [&](Dispatcher& self) {
                if (auto lost = receipt->line->sent.extract(receipt->serial)) {
                    self.settle(*receipt->line, std::move(lost.mapped()), Error{status, ferry_last_error()});
                    self.advance(*receipt->line);
                }
            });
        }
    }

    static void read_ended(ferry_completion* record, ferry_status status) {
        auto& delivery = *static_cast<Delivery*>(record);
        if (status < 0 && !delivery.error) {
            call_from_c([&] { delivery.error.emplace(status, ferry_last_error()); });
        }
        if (delivery.pending == 0) {
            const std::shared_ptr<Delivery> last = std::move(delivery.self);
            resume(delivery, [&](Dispatcher& self) { self.advance(*delivery.line); });
        }
    }

    // ---- Sending ----

    ferry_status post(Line& line, const Parcel& parcel, MessageKind kind, ferry_completion* completion) {
        const auto words = std::bit_cast<std::array<std::uint32_t, sizeof(Head) / 4>>(parcel.head);
        const Medium message{handler_, std::span{words.data(), words.size()}, parcel.archive.message};
        const ferry_am am = message.native(kind, line.peer);
        const ferry_status status = ferry_am_send(worker, &am, completion);
        if (status == FERRY_RETRY) {
            await_room(line);
        }
        return status;
    }

    ferry_status request(Line& line, const Call& call) {
        auto receipt = std::make_unique<Receipt>(Receipt{hook(&line, request_ended), call.parcel.head.serial});
        const ferry_status status = post(line, call.parcel, MessageKind::request, receipt.get());
        if (status == FERRY_POSTED) {
            [[maybe_unused]] const Receipt* const owns_itself = receipt.release();
        }
        return status;
    }

    void send_calls(Line& line) {
        while (!line.waiting.empty() && line.sent.size() < window) {
            const ferry_status status = request(line, line.waiting.front());
            if (status == FERRY_RETRY) {
                return;
            }
            Call call = std::move(line.waiting.front());
            line.waiting.pop_front();
            if (status < 0) {
                settle(line, std::move(call), Error{status, ferry_last_error()});
            } else {
                line.sent.emplace(call.parcel.head.serial, std::move(call));
            }
        }
    }

    // An answer that fails has nobody left to hear it.
    void send_answers(Line& line, std::uint64_t open_request) {
        while (!line.answers.empty()) {
            Answer& answer = line.answers.front();
            const bool replies = answer.head.kind == Kind::result && answer.head.serial == open_request;
            const ferry_status status =
                post(line, answer, replies ? MessageKind::reply : MessageKind::one_way, nullptr);
            if (status == FERRY_RETRY) {
                return;
            }
            if (status >= 0 && answer.archive.size.chunks != 0) {
                line.lent.emplace(answer.head.serial, std::move(answer));
            }
            line.answers.pop_front();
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
            return Error{FERRY_ERR_PROTOCOL, "an exception that is no std::exception"};
        }
    }

    void accept(Line& line, const Head& head, Bytes message) {
        const auto delivery = std::make_shared<Delivery>();
        static_cast<Hook&>(*delivery) = hook(&line, read_ended);
        delivery->head = head;
        delivery->unfinished.emplace(duties);
        if (auto call = head.kind == Kind::result ? line.sent.extract(head.serial) : decltype(line.sent)::node_type{}) {
            delivery->call.emplace(std::move(call.mapped())).parcel.archive = {};
        }
        delivery->error =
            failure_of([&] { delivery->lent = !delivery->archive.emplace(context_, message).chunks_.empty(); });
        line.arrived.push_back(delivery);
    }

    /// Whether it has ended, well or not.
    bool fetch(Line& line, const std::shared_ptr<Delivery>& delivery) {
        if (!delivery->fetched && !delivery->error) {
            delivery->error = failure_of([&] {
                if (delivery->head.kind == Kind::call) {
                    service_for(delivery->head);  // so that nothing is read in vain
                }
                const Post state = delivery->archive->fetch_some(worker, *delivery);
                delivery->fetched = state == Post::done;
                if (state == Post::retry) {
                    await_room(line);
                }
            });
            delivery->self = delivery->pending != 0 ? delivery : nullptr;
        }
        return delivery->pending == 0 && (delivery->fetched || delivery->error);
    }

    const std::shared_ptr<Service>& service_for(const Head& call) const {
        const auto found = services.find(call.detail);
        if (found == services.end()) {
            throw closing_ ? Error{FERRY_ERR_CANCELLED, "the Courier there is being destroyed"}
                           : Error{FERRY_ERR_NO_HANDLER, "it is not served there; call serve() before progressing"};
        }
        if (!ResultType::may_agree(call.result_type, found->second->result_type)) {
            throw Error{FERRY_ERR_PROTOCOL, "it is served there with another result type"};
        }
        return found->second;
    }

    void advance(Line& line, std::uint64_t open_request = 0) {
        while (!line.arrived.empty() && fetch(line, line.arrived.front())) {
            const std::shared_ptr<Delivery> delivery = std::move(line.arrived.front());
            line.arrived.pop_front();
            call_from_c([&] { conclude(line, *delivery, delivery->error); });
        }
        for (std::size_t place = 1; place < std::min(line.arrived.size(), read_ahead); ++place) {
            fetch(line, line.arrived[place]);
        }
        send_answers(line, open_request);
        send_calls(line);
    }

    void conclude(Line& line, Delivery& delivery, std::optional<Error> error) {
        const Head& head = delivery.head;
        delivery.unfinished.reset();
        if (head.kind == Kind::call) {
            Written result;
            error = error ? error : failure_of([&] {
                const std::shared_ptr<Service> service = service_for(head);  // it may replace itself
                result = service->run(line.peer, *delivery.archive);
                if (result.size.chunks != 0) {
                    watch(line);
                }
            });
            answer(line, {Kind::result, error ? number(-error->status()) : 0, head.serial},
                   error ? archive(std::string{error->what()}.substr(0, 4096)) : std::move(result));
            return;
        }
        if (delivery.lent) {
            answer(line, {Kind::release, 0, head.serial}, {});
        }
        if (delivery.call) {
            error = error ? error : failure_of([&] {
                if (head.detail != 0) {
                    throw Error{
                        static_cast<ferry_status>(-static_cast<int>(std::min(head.detail, number(-FERRY_ERR_REMOTE)))),
                        delivery.archive->load<std::string>()};
                }
                delivery.call->outcome->load(*delivery.archive);
            });
            Call call = std::move(*delivery.call);
            delivery.call.reset();
            settle(line, std::move(call), error);
        }
    }

    void answer(Line& line, const Head& head, Written archive) {
        line.answers.push_back({{head, std::move(archive)}, Unfinished{duties}});
    }

    // ---- Ends ----

    void settle(const Line& line, Call call, const std::optional<Error>& error) {
        call.parcel.archive = {};  // before another thread can see that it has ended
        Outcome& outcome = *call.outcome;
        if (error) {
            outcome.error.emplace(error->status(), "the call of procedure " + std::to_string(call.parcel.head.detail) +
                                                       " on rank " + std::to_string(line.peer.rank) +
                                                       " failed: " + error->what());
            outcome.unheard = failures;
            outcome.callee = line.peer;
        }
        const auto continuation = std::move(outcome.continuation);
        __atomic_store_n(&outcome.done.pending, 0, __ATOMIC_RELEASE);
        if (continuation && !closing_) {
            call_from_c([&] {
                try {
                    continuation(call.outcome);
                } catch (const Error& problem) {
                    failures->add(line.peer, problem);
                }
            });
        }
    }

    void end(Line& line, const Error& reason) {
        line.answers.clear();
        line.lent.clear();
        for (auto& [serial, call] : std::exchange(line.sent, {})) {
            settle(line, std::move(call), reason);
        }
        for (Call& call : std::exchange(line.waiting, {})) {
            settle(line, std::move(call), reason);
        }
    }

    // A peer that lives on may still read these blocks, and must not find other data there. They stay held until the
    // context ends.
    static void abandon(Written& archive) {
        for (Block& block : archive.blocks) {
            [[maybe_unused]] const std::byte* const still_held = block.release();
        }
    }

    Context context_;
    std::uint32_t index_;
    HandlerId handler_;
    ArchiveOptions options_;
    std::map<std::pair<Rank, std::uint32_t>, Line> lines_;
    std::vector<Line*> stalled_;
    Hook room_{};
    std::uint64_t serial_ = 0;
    bool closing_ = false;
    bool closed_ = false;
};

}  // namespace ferry::detail
