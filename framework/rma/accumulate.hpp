// The arithmetic of ferry_accumulate().
#pragma once

#include <cstddef>
#include <cstdint>

#include <ferry/ferry.h>

namespace ferry::rma {

/// The bytes in an element; 0 if the type does not have the operation, or either is unknown.
std::size_t element_size(std::uint32_t op, std::uint32_t type);

constexpr bool has_operands(std::uint32_t op) { return op != FERRY_ACCUMULATE_READ; }
constexpr bool has_compares(std::uint32_t op) { return op == FERRY_ATOMIC_CSWAP || op >= FERRY_ACCUMULATE_CSWAP_NE; }

/// The ferry_access bits that a region must grant.
constexpr std::uint32_t rights_for(std::uint32_t op, bool fetches) {
    return (has_operands(op) ? unsigned{FERRY_ACCESS_ATOMIC} : 0U) | (fetches ? unsigned{FERRY_ACCESS_READ} : 0U);
}

/// For arguments that have an element size. No array need be aligned.
void apply_accumulate(void* elements, const ferry_accumulate_args& accumulate);

}  // namespace ferry::rma
