#include "tools/run/descendants.hpp"

#include <sys/prctl.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>

#include <ferry/kit/posix.hpp>

namespace ferry::run {
namespace {

using ChildrenByParent = std::map<pid_t, std::set<pid_t>>;  // each parent's children

pid_t to_process(const char* text) { return static_cast<pid_t>(std::strtol(text, nullptr, 10)); }

// The line reads "ID (NAME) STATE PARENT ...", and a name may hold any character.
pid_t parent_of(pid_t process) {
    std::string line;
    std::getline(std::ifstream{fmt::format("/proc/{}/stat", process)}, line, '\0');
    const std::size_t name_end = line.rfind(')');
    return name_end != std::string::npos && name_end + 4 < line.size() ? to_process(&line[name_end + 4]) : 0;
}

ChildrenByParent scan_processes() {
    ChildrenByParent children;
    std::error_code ignored;
    // The ids in another PID namespace's /proc would name the wrong processes.
    if (std::filesystem::read_symlink("/proc/self", ignored) != std::to_string(getpid())) {
        return children;
    }
    for (const auto& entry : std::filesystem::directory_iterator{"/proc", ignored}) {
        if (const pid_t process = to_process(entry.path().filename().c_str()); process > 0) {
            children[parent_of(process)].insert(process);
        }
    }
    return children;
}

}  // namespace

Descendants::Descendants() {
    if (prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0) {
        kit::throw_errno("cannot adopt orphans");
    }
    inherited_ = children();
}

// Kills one generation at a time. A child's PID cannot be reused before it is reaped, and its children are then
// reparented to this process, however fast it forked them.
Descendants::~Descendants() {
    std::set<pid_t> killed;
    do {
        killed = children();
        std::erase_if(killed, [](pid_t child) { return kill(child, SIGKILL) != 0; });
        for (const pid_t child : killed) {
            waitpid(child, nullptr, 0);
        }
    } while (!killed.empty());
}

std::set<pid_t> Descendants::list() const {
    ChildrenByParent children = scan_processes();
    std::set<pid_t> found;
    for (std::set<pid_t> unvisited = children[getpid()]; !unvisited.empty();) {
        const pid_t process = unvisited.extract(unvisited.begin()).value();
        if (!inherited_.contains(process) && found.insert(process).second) {
            unvisited.merge(children[process]);
        }
    }
    return found;
}

std::set<pid_t> Descendants::children() const {
    std::set<pid_t> found = has_children() ? scan_processes()[getpid()] : std::set<pid_t>{};
    std::erase_if(found, [&](pid_t child) { return inherited_.contains(child); });
    return found;
}

bool has_children() {
    siginfo_t ignored{};
    return waitid(P_ALL, 0, &ignored, WEXITED | WNOHANG | WNOWAIT) == 0;
}

std::optional<Exit> reap(pid_t child) {
    int wait_status = 0;
    const pid_t ended = waitpid(child, &wait_status, WNOHANG);
    return ended > 0 ? std::optional{Exit{ended, wait_status}} : std::nullopt;
}

}  // namespace ferry::run
