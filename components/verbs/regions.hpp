#pragma once

#include <unordered_map>
#include <variant>

#include "gpudirect.hpp"
#include "key.hpp"
#include "windows.hpp"

namespace ferry::verbs {

/// A module's registrations of ferry's regions. Thread-safe.
class Regions {
public:
    /// With `relaxes_ordering`, the NIC may reorder its writes to the regions on their way through PCIe.
    Regions(const Device& device, const GpuDirect& gpudirect, const Identity& own, bool relaxes_ordering)
        : device_{device}, gpudirect_{gpudirect}, relaxes_ordering_{relaxes_ordering}, windows_{device, own} {}

    KeyData add(const ferry_btl_region& region);
    void remove(const ferry_btl_key& key);

    /// The local side of an access, which lies in a region.
    [[nodiscard]] ibv_sge local_side_of(const ferry_btl_access& access) const {
        const ferry_btl_key& key = *access.local_key;
        return {KeyData::in(access.local_key_data).iova_of(key) + reinterpret_cast<std::uintptr_t>(access.local) -
                    key.address,
                static_cast<std::uint32_t>(access.size), lkey_of(key)};
    }

private:
    using Region = std::variant<Owned<ibv_mr>, Windows::Window>;
    static constexpr std::size_t most_slots = std::size_t{1} << 20U;

    [[nodiscard]] std::uint32_t& lkey_of(const ferry_btl_key& key) const {
        return lkeys_.at<std::uint32_t>()[key.slot % most_slots];
    }
    Region open(const ferry_btl_region& region, KeyData& data);
    [[nodiscard]] unsigned access_of(const ferry_btl_key& key) const;

    const Device& device_;
    const GpuDirect& gpudirect_;
    bool relaxes_ordering_;
    kit::Mapping lkeys_{-1, 0, most_slots * sizeof(std::uint32_t), MAP_NORESERVE};  // by slot; peers need none
    Windows windows_;
    std::mutex mutex_;
    std::unordered_map<std::uint64_t, Region> regions_;  // by stamp
};

}  // namespace ferry::verbs
