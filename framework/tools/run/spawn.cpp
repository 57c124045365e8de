#include "tools/run/spawn.hpp"

#include <fcntl.h>
#include <sys/prctl.h>

#include <array>
#include <climits>

#include "support/error.hpp"
#include "tools/run/binding.hpp"
#include "tools/run/environment.hpp"
#include "tools/run/report.hpp"

namespace ferry::run {
namespace {

/// A close-on-exec pipe that carries the first exec failure of any child, and closes once all have run exec.
class ErrorPipe {
public:
    ErrorPipe() {
        std::array<int, 2> ends{};
        if (pipe2(ends.data(), O_CLOEXEC) != 0) {
            kit::throw_errno("cannot create a pipe");
        }
        reading_ = kit::Descriptor{ends[0]};
        writing_ = kit::Descriptor{ends[1]};
    }

    void send(std::string_view text) const {
        Record record{};
        text.copy(record.data(), record.size() - 1);
        [[maybe_unused]] const ssize_t written = write(writing_.get(), record.data(), record.size());
    }

    void throw_first() {
        writing_ = kit::Descriptor{};
        if (Record record{}; read(reading_.get(), record.data(), record.size()) > 0) {
            throw Error{FERRY_ERR_SYSTEM, record.data()};
        }
    }

private:
    using Record = std::array<char, PIPE_BUF>;  // a write of this size is atomic

    kit::Descriptor reading_;
    kit::Descriptor writing_;
};

void die_with(pid_t parent) {
    prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    if (getppid() != parent) {
        _exit(failure_status);
    }
}

void redirect_stdin_to_null() {
    close(STDIN_FILENO);
    if (open("/dev/null", O_RDONLY) != STDIN_FILENO) {
        kit::throw_errno("cannot open /dev/null");
    }
}

[[noreturn]] void execute(std::vector<std::string> command) {
    std::vector<char*> arguments(command.size() + 1);
    for (std::size_t index = 0; index < command.size(); ++index) {
        arguments[index] = command[index].data();
    }
    execvp(command.front().c_str(), arguments.data());
    const int code = errno;
    const bool is_here = command.front().find('/') == std::string::npos && access(command.front().c_str(), X_OK) == 0;
    throw support::error(FERRY_ERR_SYSTEM, "cannot run '{}': {}{}", command.front(), kit::errno_text(code),
                         code == ENOENT && is_here ? "; write ./" + command.front() + " for the one here" : "");
}

}  // namespace

std::map<pid_t, std::uint32_t> spawn_ranks(const Options& options, const Signals& signals) {
    const Binding binding{options.bind_to, options.ranks};
    const pid_t supervisor = getpid();
    ErrorPipe errors;
    std::map<pid_t, std::uint32_t> ranks;
    for (std::uint32_t rank = 0; rank < options.ranks; ++rank) {
        const pid_t child = fork();
        if (child < 0) {
            const int code = errno;
            kit::throw_errno(fmt::format("cannot start rank {} of {}", rank, options.ranks), code);
        }
        if (child > 0) {
            ranks[child] = rank;
            continue;
        }
        try {
            die_with(supervisor);
            if (rank != 0) {
                redirect_stdin_to_null();
            }
            binding.apply(rank);
            export_rank(rank);
            signals.unblock();
            execute(options.command);
        } catch (const std::exception& problem) {
            errors.send(problem.what());
        }
        _exit(failure_status);
    }
    errors.throw_first();
    return ranks;
}

}  // namespace ferry::run
