// The identity of this host, and the processors that this process may use.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>

struct hwloc_bitmap_s;

namespace ferry::support {

/// Operating-system numbers of processors.
using Processors = std::set<unsigned>;

using Bitmap = std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_s*)>;
Bitmap bitmap_of(const Processors& processors);

std::string host_name();

/// Equal for processes under one running kernel.
std::uint64_t node_id();

/// The calling thread's affinity mask.
Processors allowed_processors();

/// Convert to and from a list such as "0-3,8".
std::string format_processors(const Processors& processors);
Processors parse_processors(const std::string& list);

/// The tightest CPU quota on this process's control groups, in processors.
std::optional<double> cpu_quota(const std::string& membership = "/proc/self/cgroup",
                                const std::string& root = "/sys/fs/cgroup");

}  // namespace ferry::support
