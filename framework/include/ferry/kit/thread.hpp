#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>

namespace ferry::kit {

/// A thread that takes none of the program's signals. `name` has at most 15 letters.
template <class Function>
std::thread start_thread(const char* name, Function function) {
    // It inherits the mask, and so never runs without it.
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
