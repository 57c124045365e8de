// The initiator's side of emulation: it turns the pieces that no module can carry into requests. All of these return
// FERRY_POSTED, FERRY_RETRY or an error.
#pragma once

#include "rma/transfer.hpp"

namespace ferry::rma {

/// Each sends one request, which must fit a packet. Its answer resumes `access.token`.
ferry_status emulate_put(Endpoint& endpoint, const ferry_btl_access& access) noexcept;
ferry_status emulate_get(Endpoint& endpoint, const ferry_btl_access& access) noexcept;
ferry_status emulate_atomic(Endpoint& endpoint, const ferry_btl_access& access,
                            const ferry_atomic_args& atomic) noexcept;

/// Sends one request, of any size. `message` is room in which to build it.
ferry_status request_accumulate(Endpoint& endpoint, const ferry_btl_access& access,
                                const ferry_accumulate_args& accumulate, std::vector<std::byte>& message);

/// Issues one piece from the start of the transfer's rest, and lowers `length` to its size.
ferry_status emulate_piece(Transfer& transfer, std::uint64_t& length);
/// Asks the target to copy the next `length` bytes between its device and ours, whose memory must have an IPC handle.
ferry_status emulate_between_devices(Transfer& transfer, std::uint64_t length);

}  // namespace ferry::rma
