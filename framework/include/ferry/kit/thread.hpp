#pragma once

#include <pthread.h>

#include <csignal>
#include <system_error>
#include <thread>

#include <ferry/error.hpp>

namespace ferry::kit {

/// Runs a copy of `function` in a new thread, with all signals blocked. The caller must join the thread. `name` has at
/// most 15 characters. Throws FERRY_ERR_RESOURCE if the thread cannot start.
template <class Function>
std::thread start_thread(const char* name, Function function) {
    // Block before the start: the thread inherits the mask, so no signal can reach it in between.
    struct Blocked {
        Blocked() {
            sigset_t all;
            sigfillset(&all);
            pthread_sigmask(SIG_SETMASK, &all, &before);
        }
        ~Blocked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }

        sigset_t before{};
    } const blocked;
    try {
        return std::thread{[copy = std::string{name}, function] {
            pthread_setname_np(pthread_self(), copy.c_str());
            function();
        }};
    } catch (const std::system_error& problem) {
        throw Error{FERRY_ERR_RESOURCE, std::string{"cannot start the thread "} + name + ": " + problem.what() +
                                            " (ulimit -u limits threads, and ulimit -v the room for their stacks)"};
    }
}

}  // namespace ferry::kit
