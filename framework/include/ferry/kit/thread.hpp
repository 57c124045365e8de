#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>

namespace ferry::kit {

/// Starts a thread with all signals blocked. `name` has at most 15 characters.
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
    return std::thread{[name, function] {
        pthread_setname_np(pthread_self(), name);
        function();
    }};
}

}  // namespace ferry::kit
