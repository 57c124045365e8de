#pragma once

#include <csignal>
#include <optional>

#include <ferry/kit/posix.hpp>

namespace ferry::run {

struct Signal {
    int number;
    pid_t sender;        // for SIGCHLD, the child
    bool from_keyboard;  // then the whole process group received it

    /// Whether to forward it to the ranks; the others concern the launcher itself.
    [[nodiscard]] bool for_ranks() const { return number != SIGCHLD && number != SIGCONT && number != SIGPIPE; }
};

/// Permanently blocks the signals that the launcher handles, and delivers them through a signalfd. After a fork, each
/// process reads its own.
class Signals {
public:
    Signals();

    [[nodiscard]] int descriptor() const { return descriptor_.get(); }
    [[nodiscard]] std::optional<Signal> next() const;
    [[nodiscard]] Signal wait() const;

    /// Whether the signal ends the job. Not if the launcher's caller ignores it, as nohup does.
    [[nodiscard]] static bool ends_job(int number);

    /// Gives the calling process the mask that the launcher started with.
    void unblock() const { sigprocmask(SIG_SETMASK, &original_mask_, nullptr); }

private:
    sigset_t original_mask_{};
    kit::Descriptor descriptor_;
};

}  // namespace ferry::run
