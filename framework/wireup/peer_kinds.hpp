#pragma once

#include <map>

#include "wireup/address.hpp"

namespace ferry::wireup {

/// The distinct ways in which a context's peers are placed and equipped. They are few, however many peers there are.
class PeerKinds {
public:
    /// `distance` is the least reach of a module that gets there. The context's own address replaces its earlier one.
    void add(const Address& peer, ferry_btl_reach distance);

    /// The atomic domain for a new region. A NIC becomes that only if every kind of peer can use its atomics, and some
    /// peer's route goes through it. That is judged from the addresses, so that registering contacts nobody.
    [[nodiscard]] std::uint8_t choose_atomic_domain(const base::Modules& modules, const ferry_btl_key& draft) const;

private:
    struct Kind {
        bool operator==(const Kind& other) const;
        /// Null if the module does not reach such a peer.
        [[nodiscard]] const base::Capabilities* seen_from(const base::Module& module) const;

        ferry_btl_reach distance;
        std::map<std::string, base::Capabilities> components{};  // of the first module of each
    };

    std::vector<Kind> kinds_;
};

}  // namespace ferry::wireup
