// Helpers for network components: device filters and selection, and the texts of common errors.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <fstream>
#include <sstream>
#include <vector>

#include <ferry/kit/btl.hpp>
#include <ferry/kit/posix.hpp>

namespace ferry::kit {

/// How long a closing module waits for its peers to acknowledge the shutdown.
inline constexpr std::chrono::seconds shutdown_timeout{1};

/// A pair of parameters such as if_include and if_exclude, each a list of names with commas between them. If the first
/// is not empty, the second is ignored.
class NameFilter {
public:
    /// Reads both from the plugin's parameters.
    NameFilter(const Scope& scope, const ferry_parameter& include, const ferry_parameter& exclude)
        : includes_{*scope.value(include).text != 0} {
        const ferry_parameter& deciding = includes_ ? include : exclude;
        std::istringstream list{scope.value(deciding).text};
        setting_ = std::string{deciding.name} + "=" + list.str();
        for (std::string name; std::getline(list >> std::ws, name, ',');) {
            names_.push_back(name.substr(0, name.find_last_not_of(" \t") + 1));
        }
    }

    /// Whether the include list is the one in use.
    [[nodiscard]] bool includes() const { return includes_; }
    /// The names in the list that is in use.
    [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
    /// The parameter in use and its value, such as "if_include=eth0", for messages.
    [[nodiscard]] const std::string& setting() const { return setting_; }
    /// Whether a device passes the filter. `matches` takes a name from the list, and returns whether it refers to that
    /// device.
    template <class Predicate>
    [[nodiscard]] bool admits(Predicate matches) const {
        return std::ranges::any_of(names_, matches) == includes_;
    }

private:
    bool includes_;
    std::string setting_;
    std::vector<std::string> names_;
};

/// Returns the candidates that should get a module, the best first. Call it from the component's open(). `describe`
/// returns a candidate's ferry_btl_device, whose texts must stay valid until this call returns.
template <class Candidate, class Describe>
std::vector<Candidate> choose_devices(const ferry_btl_setup& setup, std::vector<Candidate> candidates,
                                      Describe describe) {
    std::vector<ferry_btl_device> devices(candidates.size());
    std::ranges::transform(candidates, devices.begin(), describe);
    std::vector<std::size_t> indices(devices.size());
    indices.resize(setup.choose_devices(&setup, devices.data(), devices.size(), indices.data()));
    std::vector<Candidate> chosen;
    chosen.reserve(indices.size());
    for (const std::size_t index : indices) {
        chosen.push_back(std::move(candidates[index]));
    }
    return chosen;
}

/// A text such as "30 s (btl_base_peer_timeout)", for messages.
inline std::string describe_timeout(std::chrono::duration<double> timeout) {
    std::ostringstream text;
    text << timeout.count() << " s (btl_base_peer_timeout)";
    return text.str();
}

/// Throws for a failure to pin about `size` bytes, or 0 if the size is unknown. `what` begins the text, and `code` is
/// the errno. If RLIMIT_MEMLOCK may be the cause, the status is FERRY_ERR_RESOURCE and the text names that limit.
/// Otherwise it throws as throw_errno() does.
[[noreturn]] inline void throw_unpinnable(const std::string& what, std::size_t size, int code) {
    rlimit limit{};
    // A limit of 0 gives EPERM.
    if ((code != ENOMEM && code != EPERM && code != EAGAIN) || getrlimit(RLIMIT_MEMLOCK, &limit) != 0 ||
        limit.rlim_cur == RLIM_INFINITY) {
        throw_errno(what, code);
    }
    std::size_t pinned = 0;
    std::ifstream status{"/proc/self/status"};
    for (std::string word; status >> word && word != "VmPin:";) {
    }
    status >> pinned;
    std::array<char, 256> host{};
    gethostname(host.data(), host.size() - 1);
    throw Error{FERRY_ERR_RESOURCE,
                what + ": it needs " +
                    (size != 0 ? std::to_string(round_up(size, page_size()) / 1024) + " KiB of" : "more") +
                    " locked memory in addition to the " + std::to_string(pinned) + " KiB in use, and the limit on " +
                    host.data() + " is " + std::to_string(limit.rlim_cur / 1024) +
                    " KiB; raise it with ulimit -l, or with LimitMEMLOCK=infinity for the service that starts the job"};
}

}  // namespace ferry::kit
