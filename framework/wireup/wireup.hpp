// wireup holds the peers' addresses, and chooses the modules that reach each.
//
//   Address          all that a peer needs to reach this context, as a plain value
//   ShortAddress     64 bytes by which a peer fetches that from the context's AddressServer, at first contact
//   Directory        the known Processes by rank, and the Route to each
//   PeerKinds        the few kinds of peer that there are, from which a region's atomic domain is chosen
//   EndpointConfig   what follows from the capabilities that two modules share: which operations are native, their
//                    limits, and how a put becomes remotely complete
//
// No message passes through it. When a worker first contacts a rank, core asks Directory::route(). That offers the
// rank's address to the modules in order of priority, and the first component that attaches is chosen. Its first module
// carries all messages, and its other modules, the rails, share large transfers.
#pragma once

#include "wireup/directory.hpp"
