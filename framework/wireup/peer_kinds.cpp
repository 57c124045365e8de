#include "wireup/peer_kinds.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "wireup/endpoint_config.hpp"

namespace ferry::wireup {
namespace {

// Bounds what the clients of a server can make it keep. Beyond it, no NIC is trusted to serve all.
constexpr std::size_t most_kinds = 256;

}  // namespace

bool PeerKinds::Kind::operator==(const Kind& other) const {
    return distance == other.distance &&
           std::ranges::equal(components, other.components, [](const auto& one, const auto& another) {
               return one.first == another.first && std::memcmp(&one.second, &another.second, sizeof one.second) == 0;
           });
}

const Capabilities* PeerKinds::Kind::seen_from(const base::Module& module) const {
    const auto found = components.find(module.component);
    return module.operations.reach >= distance && found != components.end() ? &found->second : nullptr;
}

void PeerKinds::add(const Address& peer, ferry_btl_reach distance) {
    Kind kind{distance};
    for (const Address::Entry& entry : peer.modules) {
        kind.components.emplace(entry.component, entry.capabilities);
    }
    std::erase_if(kinds_, [&](const Kind& each) { return distance == FERRY_BTL_PROCESS && each.distance == distance; });
    if (kinds_.size() < most_kinds && std::ranges::count(kinds_, kind) == 0) {
        kinds_.push_back(std::move(kind));
    }
}

std::uint8_t PeerKinds::choose_atomic_domain(const base::Modules& modules, const ferry_btl_key& draft) const {
    const bool declared =
        std::popcount(draft.atomic_ops) != FERRY_ATOMIC_OPS || std::popcount(draft.atomic_types) != FERRY_ATOMIC_TYPES;
    const auto all = modules.all();
    for (const auto& nic : all) {
        // Atomics that the target's CPU runs are no faster than emulated ones, and would slow its neighbours' down.
        const bool worthwhile = declared || nic->capabilities.needs_target == 0;
        if (const EndpointConfig config{nic->capabilities};
            !worthwhile || config.atomics_coherent_with_cpu() || !config.covers(draft)) {
            continue;
        }
        const auto can_use_it = [&](const Kind& kind) {
            const Capabilities* const theirs = kind.seen_from(*nic);
            return theirs != nullptr && EndpointConfig{base::shared_by(nic->capabilities, *theirs)}.covers(draft);
        };
        const auto is_routed_through_it = [&](const Kind& kind) {
            return *std::ranges::find_if(all, [&](const auto& module) { return kind.seen_from(*module) != nullptr; }) ==
                   nic;
        };
        if (kinds_.size() < most_kinds && std::ranges::all_of(kinds_, can_use_it) &&
            std::ranges::any_of(kinds_, is_routed_through_it)) {
            return static_cast<std::uint8_t>(nic->index + 1);
        }
    }
    return 0;
}

}  // namespace ferry::wireup
