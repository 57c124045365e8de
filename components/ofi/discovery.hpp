#pragma once

#include <vector>

#include <ferry/btl.h>
#include <ferry/kit/ip.hpp>

#include "library.hpp"
#include "quirks.hpp"

namespace ferry::ofi {

using kit::Ip;

/// A domain of the chosen provider: an interface or a NIC.
struct Device {
    [[nodiscard]] const char* provider() const { return info->fabric_attr->prov_name; }
    [[nodiscard]] const char* name() const { return info->domain_attr->name; }
    [[nodiscard]] bool completes_on_delivery() const { return (info->tx_attr->op_flags & FI_DELIVERY_COMPLETE) != 0; }

    [[nodiscard]] bool has_hmem() const { return (info->caps & FI_HMEM) != 0; }

    Info info;
    Quirks quirks;
    Ip ip{};  // empty if the provider has other addresses
    std::string pci{};
    std::uint32_t bandwidth = 0;  // Mbit/s
};

/// Chooses one provider by the parameters, and returns its devices with every feature that ferry can use. Throws if
/// there are none. FI_HMEM is among those only `with_hmem`.
std::vector<Device> discover(const Library& library, const ferry_btl_setup& setup, bool with_hmem);

}  // namespace ferry::ofi
