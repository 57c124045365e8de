#pragma once

#include <csignal>
#include <optional>

#include <ferry/kit/posix.hpp>

namespace ferry::run {

struct Signal {
    int number;
    pid_t sender;        // for SIGCHLD, the child
    bool from_keyboard;  // then the whole process group has it

    /// Whether it is meant for the ranks, and not news of a child or a parent.
    [[nodiscard]] bool for_ranks() const { return number != SIGCHLD && number != SIGCONT && number != SIGPIPE; }
};

/// Blocks the signals that the launcher attends to, for good, and gives them through a descriptor. After a
/// fork, each process reads its own.
class Signals {
public:
    Signals();

    [[nodiscard]] int descriptor() const { return descriptor_.get(); }
    [[nodiscard]] std::optional<Signal> next() const;
    [[nodiscard]] Signal wait() const;

    /// Whether it asks for the job to end. One that the launcher's caller ignores, as nohup does, does not.
    [[nodiscard]] static bool ends_job(int number);

    /// Gives the calling process the mask that the launcher started with.
    void unblock() const { sigprocmask(SIG_SETMASK, &original_mask_, nullptr); }

private:
    sigset_t original_mask_{};
    kit::Descriptor descriptor_;
};

}  // namespace ferry::run
