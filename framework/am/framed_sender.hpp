// Short, Medium and Long, with fixed and negotiated payloads.
#pragma once

#include "am/long_puts.hpp"

namespace ferry::protocol {

class ActiveMessages {
public:
    explicit ActiveMessages(Channels& channels) : long_puts{channels}, worker_{channels.worker} {}

    ferry_status send(const ferry_am& am, ferry_completion* completion);
    ferry_status prepare(const ferry_am& am, std::size_t least, std::size_t most, void*& buffer, std::size_t& size);
    ferry_status commit(const ferry_am& am, ferry_completion* completion);
    ferry_am_limits limits(ferry_peer peer);

    LongPuts long_puts;

private:
    enum class Source : std::uint8_t { caller, in_message, supplied };

    /// It counts only while the messenger holds a framed reservation.
    struct Prepared {
        base::Endpoint* endpoint = nullptr;
        Source source = Source::caller;
        ferry_am am{};  // with the granted buffer and size
        ferry_key key{};
    };

    base::Endpoint& endpoint_for(const ferry_am& am);
    bool packs(const ferry_am& am, std::uint64_t size, std::uint64_t limit);
    ferry_status send_packed(base::Endpoint& endpoint, const ferry_am& am, bool insist, ferry_completion* completion);
    ferry_status commit_packed(base::Endpoint& endpoint, const ferry_am& am, std::byte* room,
                               ferry_completion* completion);

    base::Worker& worker_;
    Prepared prepared_;
    support::Block supplied_;
};

}  // namespace ferry::protocol
