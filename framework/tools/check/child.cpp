#include "tools/check/child.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>

#include <algorithm>
#include <csignal>

#include "support/installation.hpp"
#include "tools/run/report.hpp"

namespace ferry::check {
namespace {

constexpr off_t longest_output = 1 << 20;

std::vector<std::string> environment_of(const Command& command) {
    std::vector<std::string> entries;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        if (const std::string text = *entry; !command.variables.contains(text.substr(0, text.find('=')))) {
            entries.push_back(text);
        }
    }
    for (const auto& [name, value] : command.variables) {
        entries.push_back(fmt::format("{}={}", name, value));
    }
    return entries;
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
    std::vector<char*> pointers(words.size() + 1);
    std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
    return pointers;
}

}  // namespace

Child::Child(const Command& command) : output_{memfd_create("ferry_check", MFD_CLOEXEC), "cannot create a file"} {
    std::vector<std::string> words = command.words;
    words.front() = fmt::format("{}/{}", support::find_installation().bindir, words.front());
    if (access(words.front().c_str(), X_OK) != 0) {
        failure_ = fmt::format("could not be run: {}: {}", words.front(), kit::errno_text(errno));
        return;
    }
    // PMIx has threads, so the child of fork() must not allocate.
    std::vector<std::string> variables = environment_of(command);
    const std::vector<char*> arguments = pointers_to(words);
    const std::vector<char*> environment = pointers_to(variables);
    process_ = fork();
    if (process_ < 0) {
        kit::throw_errno("cannot start a process");
    }
    if (process_ == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
        dup2(output_.get(), STDOUT_FILENO);
        dup2(output_.get(), STDERR_FILENO);
        execve(arguments.front(), arguments.data(), environment.data());
        _exit(127);
    }
}

bool Child::has_ended() {
    if (int status = 0; !failure_ && waitpid(process_, &status, WNOHANG) == process_) {
        failure_ = status == 0 ? "" : run::Exit{process_, status}.describe();
    }
    return failure_.has_value();
}

void Child::stop(const std::string& reason) {
    if (!has_ended()) {
        kill(process_, SIGKILL);
        waitpid(process_, nullptr, 0);
        failure_ = reason;
    }
}

Outcome Child::outcome() const {
    const off_t end = lseek(output_.get(), 0, SEEK_END);
    const off_t length = std::clamp(end, off_t{0}, longest_output);
    std::string output(static_cast<std::size_t>(length), '\0');
    if (pread(output_.get(), output.data(), output.size(), end - length) != length) {
        kit::throw_errno("cannot read the output of a process");
    }
    return {output, failure_.value_or("still runs")};
}

}  // namespace ferry::check
