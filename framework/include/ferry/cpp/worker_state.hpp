#pragma once

#include <array>
#include <memory>
#include <vector>

#include <ferry/cpp/context.hpp>
#include <ferry/cpp/message.hpp>

namespace ferry::detail {

/// Owns a Worker's C handle, and the closures that the library calls through it.
class WorkerState {
public:
    WorkerState(Context context, Threads threads, Buffers buffers) : context_{std::move(context)} {
        check(ferry_worker_create(context_.native(), number(threads) | number(buffers), &handle_));
        live_.list(handle_, threads);
    }
    WorkerState(const WorkerState&) = delete;
    WorkerState& operator=(const WorkerState&) = delete;
    ~WorkerState() {
        // What the handlers capture is usually declared after the worker, and so is destroyed by now.
        for (std::uint32_t id = 0; id < handlers_.size(); ++id) {
            ferry_set_handler(handle_, id, nullptr, nullptr);
        }
        ferry_set_error_handler(handle_, nullptr, nullptr);
        ferry_set_peer_handler(handle_, nullptr, nullptr);
        // The library itself warns of a time-out, and of unreported errors.
        if (ferry_worker_destroy(handle_) == FERRY_ERR_MISUSE) {
            warn(context_, {"a Worker cannot be destroyed here, and is leaked: ", ferry_last_error()});
        }
        warn_of_deferred_exception();
    }

    [[nodiscard]] ferry_worker* handle() const { return handle_; }
    [[nodiscard]] const Context& context() const { return context_; }

    template <class Function>
    void set_handler(HandlerId id, Function function) {
        struct Closure {
            ferry_worker* worker;
            Function function;
        };
        const ferry_handler run = [](void* arg, const ferry_message* native) {
            auto& closure = *static_cast<Closure*>(arg);
            const Message message{closure.worker, *native};
            call_from_c([&] { closure.function(message); });
        };
        install(id, run, std::make_shared<Closure>(Closure{handle_, std::move(function)}));
    }

    void remove_handler(HandlerId id) { install(id, nullptr, nullptr); }

    void refuse_messages(HandlerId id) {
        replace([&] {
            check(ferry_refuse_messages(handle_, number(id)));
            return std::exchange(handlers_.at(number(id)), nullptr);
        });
    }

    template <class Function>
    void set_error_handler(Function function) {
        auto closure = std::make_shared<Function>(std::move(function));
        const ferry_error_handler run = [](void* arg, ferry_peer peer, ferry_status status, const char* text) {
            call_from_c([&] { (*static_cast<Function*>(arg))(Peer{peer}, Error{status, text}); });
        };
        replace([&] {
            check(ferry_set_error_handler(handle_, run, closure.get()));
            return std::exchange(error_handler_, std::move(closure));
        });
    }

    template <class Function>
    void set_peer_handler(Function function) {
        auto closure = std::make_shared<Function>(std::move(function));
        const ferry_peer_handler run = [](void* arg, ferry_peer peer, std::uint32_t event, const char* text) {
            call_from_c([&] { (*static_cast<Function*>(arg))(Peer{peer}, PeerEvent{event}, std::string_view{text}); });
        };
        replace([&] {
            check(ferry_set_peer_handler(handle_, run, closure.get()));
            return std::exchange(peer_handler_, std::move(closure));
        });
    }

private:
    void install(HandlerId id, ferry_handler run, std::shared_ptr<void> closure) {
        replace([&] {
            check(ferry_set_handler(handle_, number(id), run, closure.get()));
            return std::exchange(handlers_.at(number(id)), std::move(closure));
        });
    }

    // `exchange` installs a closure and returns the old one. A handler may replace itself, so old closures are freed
    // only by a call from outside any handler.
    template <class Exchange>
    void replace(Exchange exchange) {
        const bool in_handler = may_wait(handle_) != FERRY_DONE;
        std::vector<std::shared_ptr<void>> to_free;
        run_as_handler(handle_, [&] {
            std::shared_ptr<void>& old = replaced_.emplace_back();
            old = exchange();
            if (!in_handler) {
                to_free.swap(replaced_);
            }
        });
    }

    void warn_of_deferred_exception() const {
        const auto report = [&](const char* what) {
            warn(context_, {"a worker is being destroyed with an unreported exception from a handler or callback: ",
                            what, ". Flush it first to catch these"});
        };
        try {
            rethrow_deferred();
        } catch (const std::exception& problem) {
            report(problem.what());
        } catch (...) {
            report("it is not a std::exception");
        }
    }

    Context context_;
    ferry_worker* handle_ = nullptr;
    LiveWorker live_;
    std::array<std::shared_ptr<void>, FERRY_HANDLERS> handlers_;
    std::shared_ptr<void> error_handler_;
    std::shared_ptr<void> peer_handler_;
    std::vector<std::shared_ptr<void>> replaced_;
};

}  // namespace ferry::detail
