#include "tools/run/signals.hpp"

#include <poll.h>
#include <sys/signalfd.h>

namespace ferry::run {

Signals::Signals() {
    // If SIGCHLD were ignored, the kernel would discard the children's statuses.
    std::signal(SIGCHLD, SIG_DFL);
    sigset_t handled{};
    sigemptyset(&handled);
    for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGCHLD, SIGCONT, SIGPIPE}) {
        sigaddset(&handled, number);
    }
    sigprocmask(SIG_BLOCK, &handled, &original_mask_);
    descriptor_ = {signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK), "cannot create a descriptor for signals"};
}

std::optional<Signal> Signals::next() const {
    signalfd_siginfo info{};
    if (read(descriptor(), &info, sizeof info) != sizeof info) {
        return std::nullopt;
    }
    const auto number = static_cast<int>(info.ssi_signo);
    // A terminal's SIGHUP comes from the kernel too, but may go to the leader of the session alone.
    const bool from_keyboard = info.ssi_code == SI_KERNEL && (number == SIGINT || number == SIGQUIT);
    return Signal{number, static_cast<pid_t>(info.ssi_pid), from_keyboard};
}

Signal Signals::wait() const {
    while (true) {
        if (const auto signal = next()) {
            return *signal;
        }
        pollfd watched{descriptor(), POLLIN, 0};
        poll(&watched, 1, -1);
    }
}

bool Signals::ends_job(int number) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    return (number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM) &&
           action.sa_handler != SIG_IGN;
}

}  // namespace ferry::run
