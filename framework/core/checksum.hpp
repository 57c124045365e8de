// With btl_base_checksum, each packet ends in a digest of its bytes, its tag and its place in the endpoint's order.
#pragma once

#include "core/endpoint.hpp"

namespace ferry::base {

/// Leaves room for the digest, and takes away what would move bytes past it. Throws if too little is left.
void restrict_to_checked_messages(Capabilities& capabilities);

/// The way to send on an endpoint, through its main lane.
Wire checked_wire(Endpoint& endpoint);

/// The packet without its digest. Throws if that is wrong; so is every later one then.
Bytes verify(const Endpoint& endpoint, Header tag, Bytes packet);

}  // namespace ferry::base
