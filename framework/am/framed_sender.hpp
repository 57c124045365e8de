#pragma once

#include "am/long_puts.hpp"

namespace ferry::am {

/// Sends Shorts, Mediums and Longs, with fixed and negotiated payloads.
class FramedSender {
public:
    FramedSender(core::Worker& worker, Sender& sender, rma::Transfers& transfers, device::Staging& staging,
                 memory::DeviceFinder& finder)
        : worker_{worker}, sender_{sender}, finder_{finder}, long_puts_{worker, sender, transfers, staging, finder} {}

    ferry_status send(const ferry_am& am, ferry_completion* completion);
    ferry_status prepare(const ferry_am& am, std::size_t least, std::size_t most, void*& buffer, std::size_t& size);
    ferry_status commit(const ferry_am& am, ferry_completion* completion);
    ferry_am_limits limits(ferry_peer peer);

private:
    /// Where a prepared payload lies: in the caller's memory, in the reserved message, or in `supplied_`.
    enum class Source : std::uint8_t { caller, in_message, supplied };

    /// It counts only while the sender holds a framed reservation.
    struct Prepared {
        Source source = Source::caller;
        ferry_am am{};  // with the granted buffer and size
        ferry_key key{};
    };

    Endpoint& endpoint_for(const ferry_am& am);
    bool packs(const ferry_am& am, std::uint64_t size, std::uint64_t limit);
    ferry_status send_packed(Endpoint& endpoint, const ferry_am& am, bool must_succeed, ferry_completion* completion);
    ferry_status commit_packed(Endpoint& endpoint, const ferry_am& am, std::byte* room, ferry_completion* completion);

    core::Worker& worker_;
    Sender& sender_;
    memory::DeviceFinder& finder_;
    LongPuts long_puts_;
    Prepared prepared_;
    support::Block supplied_;
};

}  // namespace ferry::am
