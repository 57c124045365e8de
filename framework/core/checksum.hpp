#pragma once

#include "core/endpoint.hpp"

namespace ferry::core {

/// With btl_base_checksum, each packet ends in a digest of its bytes, its header and its sequence number.
struct Checksums {
    /// Sends through the endpoint's main lane, and appends the digest.
    static SendFunctions functions_for(Endpoint& endpoint);
    /// The packet without its digest. Throws if that is wrong, and then every later packet's is too. `operation`
    /// describes the packet.
    static Bytes verify(const Endpoint& endpoint, Header header, Bytes packet, const char* operation);
};

}  // namespace ferry::core
