#include "support/host.hpp"

#include <hwloc.h>
#include <sched.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <vector>

#include <fmt/core.h>

#include "support/text.hpp"

namespace ferry::support {
namespace {

constexpr unsigned most_processors = 16384;

std::optional<double> quota_in(const std::string& directory) {
    // cgroup v2 keeps quota and period in one file, v1 in two.
    std::vector<std::string> numbers = split(first_line_of(directory + "/cpu.max"), " ");
    if (numbers.size() != 2) {
        numbers = {first_line_of(directory + "/cpu.cfs_quota_us"), first_line_of(directory + "/cpu.cfs_period_us")};
    }
    const double quota = std::strtod(numbers[0].c_str(), nullptr);
    const double period = std::strtod(numbers[1].c_str(), nullptr);
    return quota > 0 && period > 0 ? std::optional{quota / period} : std::nullopt;
}

}  // namespace

std::string host_name() {
    utsname names{};
    uname(&names);
    return names.nodename;
}

std::uint64_t node_id() {
    const std::string boot = first_line_of("/proc/sys/kernel/random/boot_id");
    return digest(boot.empty() ? host_name() : boot);
}

Processors allowed_processors() {
    std::vector<cpu_set_t> mask(most_processors / CPU_SETSIZE);
    const std::size_t bytes = mask.size() * sizeof(cpu_set_t);
    Processors allowed;
    if (sched_getaffinity(0, bytes, mask.data()) == 0) {
        for (unsigned processor = 0; processor < most_processors; ++processor) {
            if (CPU_ISSET_S(processor, bytes, mask.data())) {
                allowed.insert(processor);
            }
        }
    }
    return allowed;
}

Bitmap bitmap_of(const Processors& processors) {
    Bitmap bitmap{hwloc_bitmap_alloc(), hwloc_bitmap_free};
    if (!bitmap) {
        throw std::bad_alloc{};
    }
    for (const unsigned processor : processors) {
        hwloc_bitmap_set(bitmap.get(), processor);
    }
    return bitmap;
}

std::string format_processors(const Processors& processors) {
    const Bitmap bitmap = bitmap_of(processors);
    std::string list(static_cast<std::size_t>(hwloc_bitmap_list_snprintf(nullptr, 0, bitmap.get())), '\0');
    hwloc_bitmap_list_snprintf(list.data(), list.size() + 1, bitmap.get());
    return list;
}

// Not hwloc_bitmap_list_sscanf(), which allocates for any range: the list comes from a peer.
Processors parse_processors(const std::string& list) {
    Processors processors;
    for (const std::string& run : split(list, ",")) {
        char* end = nullptr;
        const unsigned long first = std::strtoul(run.c_str(), &end, 10);
        const unsigned long last = *end == '-' ? std::strtoul(end + 1, nullptr, 10) : first;
        for (unsigned long processor = first; processor <= last && processor < most_processors; ++processor) {
            processors.insert(static_cast<unsigned>(processor));
        }
    }
    return processors;
}

std::optional<double> cpu_quota(const std::string& membership, const std::string& root) {
    std::optional<double> tightest;
    std::ifstream groups{membership};
    for (std::string line; std::getline(groups, line);) {
        const std::size_t first = line.find(':');
        const std::size_t second = line.find(':', first + 1);
        if (second == std::string::npos) {
            continue;
        }
        const std::string controllers = line.substr(first + 1, second - first - 1);
        if (!controllers.empty() && std::ranges::count(split(controllers, ","), "cpu") == 0) {
            continue;
        }
        for (std::string group = line.substr(second + 1);; group.resize(group.rfind('/'))) {
            if (const auto quota = quota_in(fmt::format("{}/{}{}", root, controllers, group))) {
                tightest = std::min(*quota, tightest.value_or(*quota));
            }
            if (group.find('/') == std::string::npos) {
                break;
            }
        }
    }
    return tightest;
}

}  // namespace ferry::support
