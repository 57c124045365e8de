#include "tools/run/supervisor.hpp"

#include <sys/prctl.h>

#include "tools/run/descendants.hpp"
#include "tools/run/environment.hpp"
#include "tools/run/gather_server.hpp"
#include "tools/run/spawn.hpp"

namespace ferry::run {
namespace {

using support::Clock;

// From the request to end until SIGKILL.
constexpr std::chrono::seconds grace{3};
// Time for processes that outlive the ranks, such as a wrapper's tee, to finish by themselves.
constexpr std::chrono::milliseconds linger{500};

void raise_descriptor_limit() {
    if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

class Supervisor {
public:
    Supervisor(const Options& options, const Signals& signals)
        : options_{options}, signals_{signals}, server_{options.ranks} {
        if (options.timeout) {
            deadline_ = Clock::now() +
                        std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>{*options.timeout});
        }
        export_job(options.ranks, server_.socket_name(), server_.token());
        running_ = spawn_ranks(options, signals);
        raise_descriptor_limit();  // after the spawn, so that the ranks keep the user's limit
    }

    int run(pid_t front) {
        while (phase_ != Phase::over && has_children() && getppid() == front) {
            server_.serve(signals_.descriptor(), deadline_);
            while (const auto signal = signals_.next()) {
                handle(*signal);
            }
            if (Clock::now() >= deadline_) {
                handle_deadline();
            }
        }
        return status_;
    }

private:
    enum class Phase { running, lingering, ending, over };

    void handle(const Signal& signal) {
        if (signal.number == SIGCHLD) {
            // If several have exited, the signal names the first, which is the likely cause.
            if (const auto first = signal.sender > 0 ? reap(signal.sender) : std::nullopt) {
                handle(*first);
            }
            while (const auto exit = reap(-1)) {
                handle(*exit);
            }
        } else if (Signals::ends_job(signal.number)) {
            ending_signal_ = signal.number;
            end_job(signal.number, signal.from_keyboard);
        } else if (signal.for_ranks()) {
            send(ranks(), signal.number, signal.from_keyboard);
        }
    }

    void handle(const Exit& exit) {
        const auto rank = running_.extract(exit.process);
        if (!rank) {
            return;
        }
        const std::string how = fmt::format("rank {} {}", rank.mapped(), exit.describe());
        if (exit.status() != 0 && (phase_ == Phase::running || status_ == 0)) {
            report(how);
            status_ = status_ != 0 ? status_ : exit.status();
            if (phase_ == Phase::running && !options_.keep_going) {
                end_job(SIGTERM);
            }
        }
        server_.rank_exited(how);
        if (running_.empty() && phase_ == Phase::running) {
            phase_ = Phase::lingering;
            deadline_ = Clock::now() + linger;
        }
    }

    void handle_deadline() {
        if (phase_ == Phase::ending) {
            if (status_ == 0 && !running_.empty()) {
                report(fmt::format("killing {}, {} s after {}", name_running(), grace.count(),
                                   describe_signal(ending_signal_)));
                status_ = status_of_signal(ending_signal_);
            }
            phase_ = Phase::over;
            return;
        }
        if (phase_ == Phase::running) {
            report(fmt::format("timed out after {} s, with {} still running", options_.timeout.value_or(0),
                               name_running()));
            status_ = failure_status;
        }
        end_job(SIGTERM);
    }

    // Signals all descendants, because a shell does not forward signals to the program that it waits for.
    void end_job(int signal, bool group_has_it = false) {
        std::set<pid_t> everyone = descendants_.list();
        everyone.merge(ranks());
        send(everyone, signal, group_has_it);
        if (phase_ != Phase::ending) {
            phase_ = Phase::ending;
            deadline_ = Clock::now() + grace;
        }
    }

    static void send(const std::set<pid_t>& processes, int signal, bool group_has_it) {
        for (const pid_t process : processes) {
            if (!group_has_it || getpgid(process) != getpgrp()) {
                kill(process, signal);
            }
        }
    }

    [[nodiscard]] std::set<pid_t> ranks() const {
        std::set<pid_t> processes;
        for (const auto& [process, rank] : running_) {
            processes.insert(process);
        }
        return processes;
    }

    [[nodiscard]] std::string name_running() const {
        const std::uint32_t rank = running_.begin()->second;
        return running_.size() == 1 ? fmt::format("rank {}", rank)
                                    : fmt::format("rank {} and {} more", rank, running_.size() - 1);
    }

    const Options& options_;
    const Signals& signals_;
    Descendants descendants_;  // destroyed after the server, because reading /proc takes descriptors
    GatherServer server_;
    std::map<pid_t, std::uint32_t> running_;
    Phase phase_ = Phase::running;
    Time deadline_ = never;  // of the phase
    int ending_signal_ = SIGTERM;
    int status_ = 0;
};

}  // namespace

int supervise(const Options& options, const Signals& signals, pid_t front) {
    // Renamed, so that it survives `killall ferry_run` and can clean up.
    prctl(PR_SET_NAME, "ferry-job", 0, 0, 0);
    // SIGCONT wakes even a stopped process.
    prctl(PR_SET_PDEATHSIG, SIGCONT, 0, 0, 0);
    return Supervisor{options, signals}.run(front);
}

}  // namespace ferry::run
