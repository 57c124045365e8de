// ferry_info --doctor: tests the host features that the components rely on.
#include <linux/membarrier.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <csignal>

#include <ferry/kit/neighbour.hpp>
#include <ferry/kit/shared_file.hpp>
#include <fmt/ranges.h>

#include "support/host.hpp"
#include "support/text.hpp"
#include "support/unmap_monitor.hpp"
#include "tools/info/report.hpp"

namespace ferry::info {
namespace {

using enum Finding::Grade;

// Tests CMA between two child processes, as between two ranks. Returns the errno, or 0 on success.
int try_cma_between_siblings(bool as_under_ferry_run) {
    static const int word = 1;
    const pid_t parent = getpid();
    const pid_t target = fork();
    if (target == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
        if (as_under_ferry_run) {
            prctl(PR_SET_PTRACER, parent, 0, 0, 0);
        }
        raise(SIGSTOP);
        _exit(0);
    }
    if (target < 0) {
        return errno;
    }
    int status = 0;
    waitpid(target, &status, WUNTRACED);
    const pid_t reader = fork();
    if (reader == 0) {
        int copy = 0;
        const iovec here{&copy, sizeof copy};
        const iovec there{const_cast<int*>(&word), sizeof word};
        _exit(process_vm_readv(target, &here, 1, &there, 1, 0) < 0 ? errno : 0);
    }
    const bool exited = reader > 0 && waitpid(reader, &status, 0) == reader && WIFEXITED(status);
    kill(target, SIGKILL);
    waitpid(target, nullptr, 0);
    return exited ? WEXITSTATUS(status) : EPERM;
}

Finding examine_cma() {
    if (try_cma_between_siblings(false) == 0) {
        return {"cma", ok, "ranks may copy each other's ordinary memory"};
    }
    if (const int code = try_cma_between_siblings(true); code != 0) {
        return {"cma", warning,
                "denied (" + kit::errno_text(code) + "), so puts and gets outside ferry's heap are emulated",
                "allocate with ferry_allocate(), or permit process_vm_readv (in a container: --cap-add SYS_PTRACE; "
                "with Yama: ptrace_scope of at most 1)"};
    }
    return {"cma", warning, "Yama allows it under ferry_run, but not under other launchers",
            "with another launcher, set btl_smcuda_allow_ptrace to true"};
}

Finding examine_shared_memory() {
    try {
        const kit::Descriptor file = kit::create_shared_file("ferry-doctor");
        kit::reserve_shared(file.get(), 0, std::size_t{4} << 20U);
        const kit::ProcessName own = kit::ProcessName::own();
        const kit::FileName name = kit::FileName::of(file.get());
        const kit::Mapping mapped{kit::Neighbour{own, own, name}.open_file(name).get(), 0, kit::page_size()};
        return {"shared memory", ok, "it can be made, and opened through /proc"};
    } catch (const Error& failure) {
        return {"shared memory", problem, failure.what(),
                "smcuda needs memfd_create, and /proc mounted for this PID namespace"};
    }
}

Finding examine_descriptors() {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    const std::string text =
        fmt::format("{} may be open, and a rank holds one for each neighbour that it has contacted", limit.rlim_cur);
    return limit.rlim_cur >= 512 ? Finding{"descriptors", ok, text}
                                 : Finding{"descriptors", warning, text, "raise the limit with ulimit -n"};
}

Finding examine_system_call(const char* subject, bool works, const char* use, const char* without) {
    return works ? Finding{subject, ok, use}
                 : Finding{subject, warning, std::string{"unavailable, so "} + without,
                           "use Linux 5.3 or later, and permit the call in the container's seccomp profile"};
}

Finding examine_registration_cache() {
    try {
        const support::UnmapMonitor trial;
        return {"registration cache", ok, "userfaultfd reports memory that is unmapped, moved or discarded"};
    } catch (const Error& failure) {
        return {"registration cache", warning, std::string{"it keeps only ferry's heap, because "} + failure.what(),
                "allocate with ferry_allocate(), or use Linux 5.11 or later (6.10 on aarch64) and permit userfaultfd "
                "in the container's "
                "seccomp profile"};
    }
}

Finding examine_locked_memory() {
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    return {"locked memory", ok,
            limit.rlim_cur == RLIM_INFINITY
                ? "unlimited"
                : fmt::format("{} KiB; what an RDMA device cannot pin is copied (ulimit -l raises the limit)",
                              limit.rlim_cur / 1024)};
}

Finding examine_processors() {
    const support::Processors allowed = support::allowed_processors();
    const std::optional<double> quota = support::cpu_quota();
    return {
        "processors", ok,
        fmt::format("{} usable ({}){}; with more workers than that, waiting yields and does not spin", allowed.size(),
                    support::format_processors(allowed), quota ? fmt::format(", with a quota of {:g}", *quota) : "")};
}

}  // namespace

std::vector<Finding> examine_host(const base::Plugins& plugins) {
    std::vector<Finding> findings;
    for (const mca::Plugin& plugin : plugins.repository().plugins()) {
        if (plugin.state == mca::Plugin::State::broken) {
            findings.push_back({"plugins", problem, plugin.path + ": " + plugin.reason, "rebuild or remove the file"});
        }
    }
    std::vector<std::string> usable;
    std::vector<std::string> device_paths;
    for (const CapabilityRow& row : survey_capabilities(plugins)) {
        if (row.unavailable.empty()) {
            usable.push_back(row.component);
            if (row.component != "self" && row.note.empty()) {
                device_paths.push_back(fmt::format("{}{}{}: {}", row.component, row.device.empty() ? "" : " on ",
                                                   row.device, row.device_memory));
            }
        }
    }
    findings.push_back(
        usable.empty() ? Finding{"components", problem, "none is usable",
                                 "ferry_info --capabilities gives the reasons; check btl and mca_base_component_path"}
                       : Finding{"components", ok, fmt::to_string(fmt::join(usable, ", "))});
    for (const std::string& path : device_paths) {
        findings.push_back({"device memory", ok, path});
    }
    findings.push_back(examine_shared_memory());
    findings.push_back(examine_cma());
    findings.push_back(examine_system_call(
        "pidfd", bool{kit::Descriptor{static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0))}},
        "a neighbour's death is noticed at once", "a neighbour's death is noticed up to half a second late"));
    findings.push_back(examine_system_call("membarrier",
                                           syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED, 0, 0) == 0,
                                           "small messages need no atomic instruction", "small messages are slower"));
    findings.push_back(examine_registration_cache());
    findings.push_back(examine_locked_memory());
    findings.push_back(examine_descriptors());
    findings.push_back(examine_processors());
    return findings;
}

const char* name_of(Finding::Grade grade) {
    constexpr std::array names{"ok", "warning", "problem"};
    return names.at(static_cast<std::size_t>(grade));
}

}  // namespace ferry::info
