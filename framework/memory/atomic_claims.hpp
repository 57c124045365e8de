// The atomic domain (the CPU, or one NIC) of each region in this process. Atomics of two domains are not atomic with
// respect to each other, so overlapping regions must share a domain, even across contexts.
#pragma once

#include <cstdint>
#include <optional>

#include <ferry/btl.h>

namespace ferry::memory {

/// The domain that a new region of context `key.owner` must take to share that of an overlapping region, if any.
std::optional<std::uint8_t> domain_in_use(const ferry_btl_key& key);

/// Records a region that grants atomics. Throws if it overlaps one in another domain.
void claim_atomic_domain(const ferry_btl_key& key);
void release_atomic_domain(const ferry_btl_key& key) noexcept;

}  // namespace ferry::memory
