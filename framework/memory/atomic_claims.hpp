// Which atomic domain each word of this process belongs to. Atomics of two domains do not exclude each other, so
// regions that overlap must have the same one, even in two contexts.
#pragma once

#include <cstdint>
#include <optional>

#include <ferry/btl.h>

namespace ferry::memory {

/// The domain that a new region of context `key.owner` could share with those that overlap it, if any does.
std::optional<std::uint8_t> domain_in_use(const ferry_btl_key& key);

/// For a region that grants atomics. Throws if one in another domain overlaps it.
void claim_atomic_domain(const ferry_btl_key& key);
void release_atomic_domain(const ferry_btl_key& key) noexcept;

}  // namespace ferry::memory
