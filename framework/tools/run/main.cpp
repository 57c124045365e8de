// ferry_run starts the ranks of a job on this node, serves their all-gathers, and ends the job as a whole.
//
// It is two processes, so that when either is killed the other can end the job. The front (this file), which the user
// started, only relays signals. Its child, the supervisor (supervisor.cpp), forks the ranks (spawn.cpp) and then loops
// over their sockets (gather_server.cpp), their exits and the signals.
#include "tools/run/descendants.hpp"
#include "tools/run/environment.hpp"
#include "tools/run/supervisor.hpp"

namespace ferry::run {
namespace {

struct Ending {
    Exit supervisor;
    bool interrupted;
};

Ending relay_signals(const Signals& signals, pid_t supervisor) {
    bool interrupted = false;
    while (true) {
        const Signal signal = signals.wait();
        interrupted = interrupted || signal.number == SIGINT;
        if (signal.for_ranks() && !signal.from_keyboard) {
            kill(supervisor, signal.number);
        }
        if (const auto exit = signal.number == SIGCHLD ? reap(supervisor) : std::nullopt) {
            return {*exit, interrupted};
        }
    }
}

int launch(const Options& options) {
    export_parameters(options);
    const Signals signals;
    std::optional<Descendants> descendants{std::in_place};
    const pid_t front = getpid();
    const pid_t supervisor = fork();
    if (supervisor < 0) {
        kit::throw_errno("cannot start the job");
    }
    if (supervisor == 0) {
        return supervise(options, signals, front);
    }

    const auto [exit, interrupted] = relay_signals(signals, supervisor);
    descendants.reset();
    if (exit.killed()) {
        report("the job's supervisor " + exit.describe());
    } else if (interrupted && exit.status() == status_of_signal(SIGINT)) {
        // A shell leaves a loop only if the command itself dies of the interrupt.
        signals.unblock();
        std::raise(SIGINT);
    }
    return exit.status();
}

}  // namespace
}  // namespace ferry::run

int main(int argc, char** argv) {
    using namespace ferry::run;
    try {
        const auto parsed = parse_options(argc, argv);
        return std::holds_alternative<int>(parsed) ? std::get<int>(parsed) : launch(std::get<Options>(parsed));
    } catch (const std::exception& problem) {
        report(problem.what());
        return failure_status;
    }
}
