// What the provider grants.
#pragma once

#include "object.hpp"

namespace ferry::fi {

inline constexpr const char* provider_name = "ferry";  // of its fabric and its domain too

inline constexpr std::size_t inject_size = 8192;
inline constexpr std::size_t iov_limit = 32;
inline constexpr std::size_t most_regions = 131072;
inline constexpr std::size_t longest_error_text = 1024;  // with its terminating zero

inline constexpr std::uint64_t completion_levels = FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
/// What an endpoint's op_flags may hold.
inline constexpr std::uint64_t transmit_flags = FI_COMPLETION | FI_INJECT | completion_levels | FI_MATCH_COMPLETE;
inline constexpr std::uint64_t receive_flags = FI_COMPLETION | FI_MULTI_RECV;

using Info = std::unique_ptr<fi_info, decltype(&fi_freeinfo)>;

/// Empty if all hints can be met.
std::string why_not(const fi_info& hints);
/// For hints that can be met, or none.
Info grant(std::uint32_t version, const fi_info* hints);
/// Adds what the requested capabilities imply.
std::uint64_t granted_capabilities(std::uint64_t requested);
/// Whether the hints or FI_PROVIDER ask for this provider.
bool names_ferry(const fi_info* hints);

}  // namespace ferry::fi
