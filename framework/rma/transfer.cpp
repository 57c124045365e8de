#include "rma/transfer.hpp"

namespace ferry::rma {

ferry_status explain(ferry_status status, Transfer::Kind kind, const Endpoint& endpoint, const ferry_btl_key& key,
                     std::uint64_t offset, std::uint64_t size) noexcept {
    support::guard([&] {
        constexpr auto names = Transfer::access_names;
        constexpr std::array rights{"write access", "read access",
                                    "atomic access, or the read access that a fetching accumulate needs"};
        const auto index = static_cast<std::size_t>(kind);
        std::string reason = support::last_error();
        if (index >= names.size()) {
            support::fail(status, "cannot flush {}: {}", core::describe(endpoint.peer), reason);
            return;
        }
        if (status == FERRY_ERR_BAD_KEY) {
            reason = "its key names no live region; the region was deregistered, or the key is damaged";
        } else if (status == FERRY_ERR_OUT_OF_BOUNDS && key.size == UINT64_MAX) {
            reason = "it lies outside the named region, or in a part of it that is not mapped for this access";
        } else if (status == FERRY_ERR_OUT_OF_BOUNDS) {
            reason = fmt::format("it lies outside the region, whose key says {} bytes", key.size);
        } else if (kind == Transfer::Kind::atomic && key.memory_kind == FERRY_MEMORY_DEVICE) {
            reason = "the region is device memory, which does not support atomics";
        } else if (status == FERRY_ERR_ACCESS) {
            reason = fmt::format("the region does not grant {}", rights.at(index));
        }
        support::fail(status, "the {} of {} bytes at offset {} of a region of rank {} failed: {}", names.at(index),
                      size, offset, endpoint.peer.rank, reason);
    });
    return status;
}

}  // namespace ferry::rma
