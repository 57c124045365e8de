#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <ferry/cpp/call.hpp>
#include <ferry/cpp/values.hpp>

namespace ferry {

namespace rma {
class Pool;
}

class Context;

namespace detail {
inline void warn(const Context& context, std::initializer_list<std::string_view> parts) noexcept;
}

/// How an embedder describes its job. The default is a job of one that ignores any launcher.
struct Bootstrap {
    Rank rank = 0;           ///< this process's rank
    std::uint32_t size = 1;  ///< the number of ranks
    std::uint64_t job = 0;   ///< equal on all ranks; it tells two jobs apart in Context::add_peer()
    /// Fills `all` with every rank's `mine`, in rank order, and calls `idle` while it waits. It throws to fail. Without
    /// it, peers come from `lookup` or Context::add_peer().
    std::function<void(Bytes mine, std::span<std::byte> all, const std::function<void()>& idle)> allgather{};
    std::uint32_t local_size = 0;  ///< ranks on this node, or 0 if unknown; if `size`, unneeded networks stay closed
    std::uint32_t local_rank = 0;  ///< this rank's place on its node; it spreads ranks over devices
    bool may_grow = false;         ///< processes of other jobs may be added, so networks open at once
    /// Returns a rank's Context::address() at first contact, in place of an exchange at the start. The result is empty
    /// if the address is not available. Any thread may call it, and it must not call ferry.
    std::function<std::vector<std::byte>(Rank)> lookup{};
};

/// The arguments of a Context.
struct Options {
    std::vector<std::pair<std::string, std::string>> settings{};  ///< MCA parameters, as names and values
    /// Files of parameters; see ferry_parameters(7).
    std::vector<std::string> tune_files{};
    /// How many workers may exist at once.
    std::uint32_t workers = 1;
    /// Without one, the context joins the job of ferry_run or PMIx. A process that was not launched is a job of one.
    std::optional<Bootstrap> bootstrap{};
    /// Receives warnings and notes in place of standard error. Any thread may call it, and it must not call ferry.
    std::function<void(LogLevel, std::string_view)> log{};
};

/// An MCA parameter's effective value as text, and where it was set.
struct ParameterValue {
    std::string_view value;
    std::string_view source;
};

/// A shared handle of a context. The context is destroyed with its last handle, worker, region, lease, buffer and RMA
/// container. Any thread may call any member. The views that members return are valid as long as the context.
class Context {
public:
    /// Joins the job. This is collective, unless the bootstrap has a lookup or no allgather. Destruction is not
    /// collective, so end with barrier() if peers may still need this process. See ferry_context_create(3).
    Context() : Context{Options{}} {}
    explicit Context(Options options) : state_{std::make_shared<State>(std::move(options))} {}

    [[nodiscard]] ferry_context* native() const { return state_->handle; }
    /// This process's rank.
    [[nodiscard]] Rank rank() const { return ferry_rank(native()); }
    /// The number of ranks in the job.
    [[nodiscard]] std::uint32_t size() const { return ferry_size(native()); }

    /// The address that other processes pass to add_peer().
    [[nodiscard]] Bytes address() const {
        const void* data = nullptr;
        std::size_t length = 0;
        detail::check(ferry_address(native(), &data, &length));
        return {static_cast<const std::byte*>(data), length};
    }

    /// The address as one word of text.
    [[nodiscard]] std::string_view address_text() const {
        const char* text = nullptr;
        detail::check(ferry_address_text(native(), &text));
        return text;
    }

    /// Adds a process by its address() or address_text(), and returns the rank by which this context knows it. The
    /// address is copied, and nothing is sent.
    Rank add_peer(std::string_view text) { return add_peer(Bytes{std::as_bytes(std::span{text})}); }
    Rank add_peer(Bytes address) {
        Rank added = 0;
        detail::check(ferry_add_peer(native(), address.data(), address.size(), &added));
        return added;
    }

    /// The rank and worker that own a key, such as `remote.key`.
    [[nodiscard]] Peer owner(const ferry_key& key) const {
        ferry_peer peer{};
        detail::check(ferry_key_owner(native(), &key, &peer));
        return peer;
    }

    /// Returns when all ranks have called it. Meanwhile it progresses worker 0, if that has Threads::any or this thread
    /// was the last to create or progress it. Only one barrier() or exchange() may run on a context at a time. A
    /// handler must call neither.
    void barrier() { detail::check_progress(ferry_barrier(native())); }

    /// An allgather: returns every rank's value, in rank order. It waits as barrier() does. T cannot be bool.
    template <Plain T>
    [[nodiscard]] std::vector<T> exchange(const T& mine) {
        static_assert(!std::is_same_v<T, bool>, "std::vector<bool> is not contiguous: exchange an int");
        std::vector<T> all(size(), mine);
        detail::check_progress(ferry_allgather(native(), &mine, all.data(), sizeof(T)));
        return all;
    }

    /// Looks up an MCA parameter by its full name. Throws FERRY_ERR_ARGUMENT if there is none.
    [[nodiscard]] ParameterValue parameter(const std::string& name) const {
        const char* value = nullptr;
        const char* source = nullptr;
        detail::check(ferry_parameter_query(native(), name.c_str(), &value, &source));
        return {value, source};
    }

    /// How an operation would travel to a rank's memory of the given kind.
    [[nodiscard]] Route route(Rank to, Operation operation = Operation::send, Memory memory = Memory::host) const {
        return query([&](ferry_route* found) {
            return ferry_route_query(native(), to, static_cast<std::uint32_t>(operation),
                                     static_cast<std::uint32_t>(memory), found);
        });
    }

    /// How an operation would travel to the region of a key, such as `remote.key`.
    [[nodiscard]] Route route(const ferry_key& key, Operation operation) const {
        return query([&](ferry_route* found) {
            return ferry_key_route_query(native(), &key, static_cast<std::uint32_t>(operation), found);
        });
    }

private:
    friend class rma::Pool;
    friend void detail::warn(const Context& context, std::initializer_list<std::string_view> parts) noexcept;

    template <class Ask>
    static Route query(Ask ask) {
        ferry_route found{};
        found.struct_size = sizeof found;
        detail::check(ask(&found));
        return {Path{found.path},
                Locality{found.locality},
                found.component,
                found.explanation,
                RemoteCompletion{found.remote_completion},
                found.needs_target != 0};
    }

    struct State {
        explicit State(Options given) : options{std::move(given)} {
            std::vector<ferry_setting> settings;
            settings.reserve(options.settings.size());
            for (const auto& [name, value] : options.settings) {
                settings.push_back({name.c_str(), value.c_str()});
            }
            std::vector<const char*> files;
            files.reserve(options.tune_files.size());
            for (const std::string& file : options.tune_files) {
                files.push_back(file.c_str());
            }
            ferry_bootstrap job{};
            if (options.bootstrap) {
                Bootstrap& own = *options.bootstrap;
                job = {sizeof job,
                       own.rank,
                       own.size,
                       own.job,
                       own.allgather ? gather : nullptr,
                       &own,
                       own.local_size,
                       own.local_rank,
                       own.may_grow ? 1U : 0U,
                       own.lookup ? look_up : nullptr};
            }
            const ferry_context_options native{sizeof native,
                                               options.workers,
                                               options.bootstrap ? &job : nullptr,
                                               settings.data(),
                                               settings.size(),
                                               files.data(),
                                               files.size(),
                                               options.log ? log : nullptr,
                                               this};
            const ferry_status status = ferry_context_create(&native, &handle);
            if (detail::deferred_exception != nullptr) {
                ferry_context_destroy(handle);
            }
            detail::check_progress(status);
        }
        State(const State&) = delete;
        State& operator=(const State&) = delete;
        ~State() {
            pool.reset();
            ferry_context_destroy(handle);
        }

        static int gather(void* arg, const void* mine, void* all, std::size_t size, void (*idle)(void*),
                          void* idle_arg) {
            int failed = 1;
            detail::call_from_c([&] {
                const auto& own = *static_cast<const Bootstrap*>(arg);
                own.allgather({static_cast<const std::byte*>(mine), size},
                              {static_cast<std::byte*>(all), size * own.size}, [=] { idle(idle_arg); });
                failed = 0;
            });
            return failed;
        }

        static std::size_t look_up(void* arg, std::uint32_t rank, void* address, std::size_t capacity) {
            std::vector<std::byte> found;
            detail::call_from_c([&] { found = static_cast<const Bootstrap*>(arg)->lookup(rank); });
            std::copy_n(found.begin(), std::min(found.size(), capacity), static_cast<std::byte*>(address));
            return found.size();
        }

        static void log(void* arg, std::uint32_t level, const char* text) {
            detail::call_from_c([&] { static_cast<State*>(arg)->options.log(LogLevel{level}, text); });
        }

        Options options;
        ferry_context* handle = nullptr;
        std::once_flag pool_made;
        std::shared_ptr<rma::Pool> pool;
        pid_t process = getpid();
        std::mutex warning;
        std::set<std::string> warnings_logged;
    };

    std::shared_ptr<State> state_;
};

/// Reports an error from a destructor, which cannot throw. Each text is logged once, where the library's own warnings
/// go. A forked child logs nothing, because every call on inherited objects fails there.
inline void detail::warn(const Context& context, std::initializer_list<std::string_view> parts) noexcept {
    Context::State& state = *context.state_;
    if (state.process != getpid()) {
        return;
    }
    call_from_c([&] {
        std::string text;
        for (const std::string_view part : parts) {
            text += part;
        }
        if (const std::scoped_lock lock{state.warning}; !state.warnings_logged.insert(text).second) {
            return;
        }
        if (state.options.log) {
            state.options.log(LogLevel::warning, text);
        } else {
            std::fprintf(stderr, "ferry[%u]: warning: %s\n", context.rank(), text.c_str());
        }
    });
}

}  // namespace ferry
