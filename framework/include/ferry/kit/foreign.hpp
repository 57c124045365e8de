// Loading and calling optional libraries that change process-wide state.
#pragma once

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <initializer_list>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include <ferry/error.hpp>
#include <ferry/kit/descriptors.hpp>

namespace ferry::kit {

/// A scope guard for calls into a vendor's library. Its destructor restores signal handlers, the environment and this
/// thread's CPU affinity. It covers only the signals and variables that network libraries are known to change, since
/// other threads may be setting the rest. The guards of one plugin exclude each other across threads, and may nest.
class ForeignCall {
public:
    /// Sets the environment variables in `defaults`, unless the user has set them. The destructor removes those that it
    /// has set. It also calls occupy_standard_streams().
    explicit ForeignCall(std::initializer_list<std::pair<const char*, const char*>> defaults = {}) {
        occupy_standard_streams();
        for (const int signal : signals) {
            sigaction(signal, nullptr, &handler_of(signal));
        }
        sched_getaffinity(0, sizeof affinity_, affinity_.data());
        for (const auto& [name, value] : defaults) {
            if (getenv(name) == nullptr) {
                setenv(defaults_.emplace_back(name).c_str(), value, 0);
            }
        }
    }
    ForeignCall(const ForeignCall&) = delete;
    ForeignCall& operator=(const ForeignCall&) = delete;

    ~ForeignCall() {
        for (const int signal : signals) {
            if (struct sigaction now{};
                sigaction(signal, nullptr, &now) == 0 && now.sa_handler != handler_of(signal).sa_handler) {
                sigaction(signal, &handler_of(signal), nullptr);
            }
        }
        sched_setaffinity(0, sizeof affinity_, affinity_.data());
        for (const std::string& name : defaults_) {
            unsetenv(name.c_str());
        }
        Variables now = read_environment();
        for (const auto& [name, value] : variables_) {
            if (const auto found = now.extract(name); !found || found.mapped() != value) {
                setenv(name.c_str(), value.c_str(), 1);
            }
        }
        for (const auto& added : now) {
            unsetenv(added.first.c_str());
        }
    }

private:
    using Variables = std::map<std::string, std::string>;

    static constexpr std::array signals{SIGINT, SIGILL, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGTERM};
    static constexpr auto prefixes =
        std::to_array<std::string_view>({"FI_", "HFI_", "IBV_", "IPATH_", "MLX", "PMIX_", "PSM", "RDMAV_", "UCX_"});

    static Variables read_environment() {
        Variables variables;
        for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
            const std::string_view text = *entry;
            const bool theirs = std::ranges::any_of(prefixes, [&](auto prefix) { return text.starts_with(prefix); });
            if (const std::size_t equals = text.find('='); theirs && equals != std::string_view::npos) {
                variables.emplace(text.substr(0, equals), text.substr(equals + 1));
            }
        }
        return variables;
    }

    struct sigaction& handler_of(int signal) { return handlers_[static_cast<std::size_t>(signal)]; }

    // Serializes the scopes, or one could save another's temporary changes as the state to restore.
    [[gnu::visibility("hidden")]] static inline std::recursive_mutex mutex;

    std::scoped_lock<std::recursive_mutex> lock_{mutex};
    Variables variables_ = read_environment();
    std::vector<std::string> defaults_;
    std::array<struct sigaction, NSIG> handlers_{};
    std::array<cpu_set_t, 8> affinity_{};
};

/// A library that is loaded on demand and never unloaded, since it may leave threads and exit handlers behind.
class ForeignLibrary {
public:
    /// Loads the first of the files that dlopen(3) accepts, within a ForeignCall. If none loads, it throws
    /// FERRY_ERR_UNSUPPORTED with each reason.
    ForeignLibrary(std::initializer_list<const char*> files) {
        const ForeignCall unchanged;
        std::string reasons;
        for (const char* file : files) {
            if (handle_ = dlopen(file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE); handle_ != nullptr) {
                return;
            }
            reasons += (reasons.empty() ? "" : "; ") + std::string{dlerror()};
        }
        throw Error{FERRY_ERR_UNSUPPORTED, "cannot load " + reasons};
    }

    /// Returns the address of a symbol, as in `find<decltype(fi_getinfo)>("fi_getinfo")`. Throws FERRY_ERR_UNSUPPORTED
    /// if the library lacks it.
    template <class Function>
    [[nodiscard]] Function* find(const char* name) const {
        void* const symbol = dlsym(handle_, name);
        if (symbol == nullptr) {
            throw Error{FERRY_ERR_UNSUPPORTED, dlerror()};
        }
        return reinterpret_cast<Function*>(symbol);
    }

private:
    void* handle_ = nullptr;
};

}  // namespace ferry::kit
