// rma owns puts, gets, atomics and flushes, and emulates with messages those that a module lacks.
//
//   OneSided          the user's calls, with a fast path for those that take one call of a module or one request
//   Transfers         runs all others in stages, and moves data for am and tag
//   GetStream         gets a neighbour's message buffer through the ring, while that is faster than a single copy
//   EmulationTarget   serves the peers' emulated operations
//   ExposedBuffer     opens a buffer to a peer for one transfer; Leases does so for ferry_lease_begin()
//
// Native put: OneSided::move() calls the module's put. If that is posted, the module's `completed` upcall resumes a
// Transfer, which completes the user's operation.
//
// Emulated put: where the module cannot do this put, emulate_put() sends each piece as a request to Service::put, for
// one credit. At the peer, EmulationTarget::serve_put() checks that the region still exists and holds the piece, copies
// it and answers. Each answer resumes the Transfer, and the last completes the put. For a large put over a module that
// has get, one request asks the target to fetch the data itself.
//
// An operation that can issue nothing returns FERRY_RETRY. One that has begun waits in its endpoint's pending queue.
#pragma once

#include "rma/emulation_target.hpp"
#include "rma/leases.hpp"
#include "rma/one_sided.hpp"
