#include "memory/atomic_claims.hpp"

#include <pthread.h>

#include <map>
#include <mutex>

#include "support/error.hpp"
#include "support/mappings.hpp"

namespace ferry::memory {
namespace {

struct Claim {
    support::AddressRange range;
    std::uint64_t owner;
    std::uint8_t domain;
};

// Two maps, because nearly all regions are in the CPU's domain, and those cannot conflict with each other.
struct Claims {
    using ByStamp = std::map<std::pair<std::uint64_t, std::uint64_t>, Claim>;

    ByStamp& like(const ferry_btl_key& key) { return key.atomic_domain == 0 ? of_cpu : of_nics; }

    /// A claim of another domain that overlaps the key's region; null if there is none.
    [[nodiscard]] const Claim* conflict(const ferry_btl_key& key) const {
        for (const ByStamp* claims : {&of_nics, key.atomic_domain != 0 ? &of_cpu : &none}) {
            for (const auto& [name, claim] : *claims) {
                if (claim.range.overlaps({key.address, key.address + key.size}) &&
                    (claim.domain != key.atomic_domain || claim.owner != key.owner)) {
                    return &claim;
                }
            }
        }
        return nullptr;
    }

    std::mutex mutex;
    ByStamp of_cpu;
    ByStamp of_nics;
    ByStamp none;
};

// Never destroyed, because a static context may outlive it. A child of fork() starts with no claims.
alignas(Claims) std::array<std::byte, sizeof(Claims)> room;

Claims& claims() { return *std::launder(reinterpret_cast<Claims*>(room.data())); }

[[gnu::constructor(101)]] void make_claims() {
    constexpr auto make = [] { new (room.data()) Claims; };
    make();
    pthread_atfork(nullptr, nullptr, make);
}

}  // namespace

std::optional<std::uint8_t> domain_in_use(const ferry_btl_key& key) {
    const std::scoped_lock lock{claims().mutex};
    const Claim* const other = claims().conflict(key);
    return other != nullptr && (other->domain == 0 || other->owner == key.owner) ? std::optional{other->domain}
                                                                                 : std::nullopt;
}

void claim_atomic_domain(const ferry_btl_key& key) {
    const std::scoped_lock lock{claims().mutex};
    if (const Claim* const other = claims().conflict(key)) {
        throw support::error(FERRY_ERR_ARGUMENT,
                             "the {} bytes at {:#x} overlap a region whose atomics are run by {}, and atomics through "
                             "the two would not exclude each other; declare the same atomics for both in one context, "
                             "or register this one without atomic access",
                             key.size, key.address, other->domain != 0 ? "a NIC" : "the CPU");
    }
    claims().like(key).emplace(std::pair{key.owner, key.stamp},
                               Claim{{key.address, key.address + key.size}, key.owner, key.atomic_domain});
}

void release_atomic_domain(const ferry_btl_key& key) noexcept {
    const std::scoped_lock lock{claims().mutex};
    claims().like(key).erase({key.owner, key.stamp});
}

}  // namespace ferry::memory
