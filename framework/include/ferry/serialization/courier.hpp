#pragma once

#include <charconv>

#include <ferry/serialization/dispatcher.hpp>

namespace ferry {

template <class Signature>
struct Procedure;

/// Names a remote procedure, and fixes its types for both ends:
/// `constexpr ferry::Procedure<double(Grid, int)> relax{1};`
template <class Result, class... Parameters>
struct Procedure<Result(Parameters...)> {
    std::uint32_t id;  ///< unique among the procedures of one Courier
};

namespace detail {

/// The argument as it was passed, or else converted to the parameter's type.
template <class Parameter, class Argument>
decltype(auto) as_parameter(Argument&& argument) {
    if constexpr (std::same_as<std::remove_cvref_t<decltype(unwrapped(argument))>, Parameter>) {
        return std::forward<Argument>(argument);
    } else {
        static_assert(std::convertible_to<Argument, Parameter>,
                      "ferry: an argument of this call does not convert to its procedure's parameter");
        return static_cast<Parameter>(std::forward<Argument>(argument));
    }
}

}  // namespace detail

/// Remote procedure calls and messages that carry objects between workers. Each end has one Courier, with the same
/// handler id. The worker must outlive the Courier, and determines which threads may use it.
///
/// Only flush() and the destructor wait, so handlers and procedures may make the other calls. The calls from one worker
/// run in order, as handlers. See OutgoingArchive for which arguments are copied.
class Courier {
public:
    /// Sets the worker's handler `id`, which the program must not use otherwise. `options` applies to the arguments and
    /// results that this Courier sends.
    Courier(Worker& worker, HandlerId id, const ArchiveOptions& options = {})
        : dispatcher_{std::make_shared<detail::Dispatcher>(worker, id, options)},
          peer_timeout_{peer_timeout(worker.context())} {
        worker.on(id, [weak = std::weak_ptr{dispatcher_}](const Message& message) {
            if (const std::shared_ptr<detail::Dispatcher> dispatcher = weak.lock()) {
                dispatcher->receive(message);
            }
        });
    }
    Courier(const Courier&) = delete;
    Courier& operator=(const Courier&) = delete;

    /// Refuses new calls. It then waits for its own calls to end, and for peers to read its results. Each of these two
    /// waits lasts at most btl_base_peer_timeout. What remains fails with FERRY_ERR_CANCELLED. It runs no procedure,
    /// continuation or error handler, so an unreported failure becomes a warning.
    ~Courier() {
        detail::call_from_c([&] {
            run_as_handler([](detail::Dispatcher& it) { it.begin_to_close(); });
            for (ferry_completion* outstanding : {&dispatcher_->calls, &dispatcher_->responses}) {
                if (ferry_wait(dispatcher_->worker, outstanding, peer_timeout_.count()) < 0) {
                    break;
                }
            }
            run_as_handler([](detail::Dispatcher& it) { it.close(); });
        });
    }

    /// Sets or replaces the function that runs a procedure. Call it before the worker progresses, because a call of a
    /// procedure that is not served fails with FERRY_ERR_NO_HANDLER.
    ///
    /// `function` takes the arguments, or the calling Peer and then the arguments. An exception from it fails the call
    /// with FERRY_ERR_REMOTE. If it returns a Future, that answers the call later, and the arguments live until then.
    template <class Result, class... Parameters, class Function>
    void serve(Procedure<Result(Parameters...)> procedure, Function function) {
        using Value = std::remove_cvref_t<Result>;
        auto service = std::make_shared<detail::Dispatcher::Service>();
        service->result_type = detail::ResultType::of<Value>;
        service->run = [&dispatcher = *dispatcher_, kept = std::make_shared<Function>(std::move(function))](
                           Peer caller, IncomingArchive& archive) -> detail::Dispatcher::Answer {
            auto arguments = archive.load<std::tuple<std::remove_cvref_t<Parameters>...>>();
            const auto run = [&]() -> decltype(auto) { return invoke(*kept, caller, std::move(arguments)); };
            if constexpr (detail::IsFuture<decltype(run())>) {
                return answer_later<Value>(dispatcher.weak_from_this(), kept, caller, std::move(arguments));
            } else {
                return archive_result<Value>(dispatcher, run);
            }
        };
        run_as_handler([&](detail::Dispatcher& it) { it.services[procedure.id] = std::move(service); });
    }

    /// Returns a new Promise. A procedure can return its future, and set the result later.
    template <class Result = void>
    [[nodiscard]] Promise<Result> promise() const {
        return Promise<Result>{dispatcher_->executor};
    }

    /// Serializes the arguments, starts the call, and returns the future of its result. If there is no room, the call
    /// is queued. It throws if serialization fails, or if the call is already known to fail, as with a dead peer. Later
    /// failures go to the future.
    template <class Result, class... Parameters, class... Arguments>
        requires(sizeof...(Parameters) == sizeof...(Arguments))
    [[nodiscard]] Future<std::remove_cvref_t<Result>> call(Peer to, Procedure<Result(Parameters...)> procedure,
                                                           Arguments&&... arguments) {
        using Value = std::remove_cvref_t<Result>;
        auto outcome = std::make_shared<detail::OutcomeOf<Value>>(dispatcher_->executor, to);
        detail::Serialized archive = dispatcher_->archive(
            detail::as_parameter<std::remove_cvref_t<Parameters>>(std::forward<Arguments>(arguments))...);
        run_as_handler([&](detail::Dispatcher& it) { it.call(procedure.id, std::move(archive), outcome); });
        return Future{std::move(outcome)};
    }

    /// Like call(), but returns no future. A later failure goes to on_error(), or else to flush().
    template <class... Parameters, class... Arguments>
        requires(sizeof...(Parameters) == sizeof...(Arguments))
    void send(Peer to, Procedure<void(Parameters...)> procedure, Arguments&&... arguments) {
        static_cast<void>(call(to, procedure, std::forward<Arguments>(arguments)...));
    }

    /// Progresses until all calls and messages of this Courier have completed. It then throws the first failure that
    /// neither a Future nor on_error() has reported. If the time-out passes first, it throws FERRY_ERR_TIMEOUT, and the
    /// calls go on.
    void flush(Timeout timeout = forever) {
        detail::check_progress(ferry_wait(dispatcher_->worker, &dispatcher_->calls, timeout.count()));
        if (const std::optional<Error> error = dispatcher_->executor->failures.take()) {
            throw Error{*error};
        }
    }

    /// Sets the handler for failures that no Future reports. Without one, flush() throws them.
    void on_error(std::function<void(Peer, const Error&)> function) {
        run_as_handler([&](detail::Dispatcher& it) { it.executor->failures.set_handler(std::move(function)); });
    }

private:
    static Timeout peer_timeout(const Context& context) {
        const std::string_view text = context.parameter("btl_base_peer_timeout").value;
        double seconds = 0;
        std::from_chars(text.data(), text.data() + text.size(), seconds);
        return std::chrono::duration_cast<Timeout>(std::chrono::duration<double>{seconds});
    }

    template <class Function, class... Values>
    static decltype(auto) invoke(Function& function, Peer& caller, std::tuple<Values...>&& arguments) {
        if constexpr (std::invocable<Function&, Values...>) {
            return std::apply(function, std::move(arguments));
        } else {
            static_assert(std::invocable<Function&, Peer, Values...>,
                          "ferry: this function does not take its procedure's parameters, by value or by const "
                          "or rvalue reference, with or without a ferry::Peer before them");
            return std::apply(
                [&](Values&&... each) -> decltype(auto) {
                    return std::invoke(function, std::move(caller), std::move(each)...);
                },
                std::move(arguments));
        }
    }

    /// For the program's own code, whose exceptions the caller gets as FERRY_ERR_REMOTE.
    template <class Step>
    static decltype(auto) run_remotely(Step step) {
        try {
            return step();
        } catch (const std::exception& problem) {
            throw Error{FERRY_ERR_REMOTE, problem.what()};
        } catch (...) {
            throw Error{FERRY_ERR_REMOTE, "it threw something that is not a std::exception"};
        }
    }

    template <class Result, class Step>
    static detail::Serialized archive_result(const detail::Dispatcher& dispatcher, Step step) {
        if constexpr (std::is_void_v<Result>) {
            run_remotely(step);
            return dispatcher.archive();
        } else {
            return dispatcher.archive(static_cast<Result>(run_remotely(step)));
        }
    }

    template <class Result, class Function, class Arguments>
    static Future<detail::Serialized> answer_later(std::weak_ptr<detail::Dispatcher> owner,
                                                   std::shared_ptr<Function> function, Peer caller,
                                                   Arguments arguments) {
        // The answer may be another Courier's future, and this coroutine must belong to ours.
        Promise<void> start{owner.lock()->executor};
        Future<void> started = start.future();
        start.set_value();
        co_await started;
        auto answer = run_remotely([&] { return invoke(*function, caller, std::move(arguments)); });
        co_await detail::Ready{answer};
        const std::shared_ptr<detail::Dispatcher> dispatcher = owner.lock();
        co_return dispatcher ? archive_result<Result>(*dispatcher, [&] { return answer.get(); }) : detail::Serialized{};
    }

    template <class Step>
    void run_as_handler(Step step) {
        detail::run_as_handler(dispatcher_->worker, [&] { step(*dispatcher_); });
    }

    std::shared_ptr<detail::Dispatcher> dispatcher_;
    Timeout peer_timeout_;
};

}  // namespace ferry
