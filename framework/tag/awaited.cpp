// The protocols' part in a report of what a worker waits for.
#include "tag/tag.hpp"

namespace ferry::protocol {
namespace {

/// Names the first that it is given, and counts the rest.
class Oldest {
public:
    void add(const std::function<std::string()>& describe) {
        if (count_++ == 0) {
            text_ = describe();
        }
    }
    void append_to(std::vector<std::string>& awaited) const {
        if (count_ != 0) {
            awaited.push_back(count_ == 1 ? text_ : fmt::format("{}, and {} more", text_, count_ - 1));
        }
    }

private:
    std::string text_;
    std::size_t count_ = 0;
};

bool is_from(const ferry_filter& filter, const base::Endpoint* endpoint) {
    return endpoint == nullptr
               ? filter.source.rank == FERRY_ANY_RANK
               : filter.source.rank == endpoint->peer.rank && filter.source.worker == endpoint->peer.worker;
}

}  // namespace

void Protocols::list_awaited(const base::Endpoint* endpoint, std::vector<std::string>& awaited) {
    if (const Channel* const channel = endpoint != nullptr ? Channels::find(*endpoint) : nullptr) {
        std::vector<const Send*> sends;
        for (const Send& send : sender.records()) {
            if (send.stage != Send::Stage::free && send.channel == channel) {
                sends.push_back(&send);
            }
        }
        std::ranges::sort(sends, {}, &Send::order);
        Oldest outgoing;
        for (const Send* send : sends) {
            outgoing.add([&] {
                return fmt::format("it to receive {} bytes with tag {:#x}", send->message.size, send->message.tag);
            });
        }
        outgoing.append_to(awaited);

        Oldest incoming;
        for (const Receive& receive : receiver.records()) {
            if (receive.stage >= Receive::Stage::matched && receive.channel == channel) {
                incoming.add([&] {
                    return fmt::format("the rest of {} bytes with tag {:#x}", receive.message.size,
                                       receive.message.tag);
                });
            }
        }
        incoming.append_to(awaited);
    }
    Oldest posted;
    for (const Receive* receive = receiver.posted().first(); receive != nullptr; receive = receive->hook.next) {
        if (is_from(receive->filter, endpoint)) {
            posted.add([&] { return fmt::format("a message with tag {:#x}", receive->filter.tag); });
        }
    }
    posted.append_to(awaited);
}

}  // namespace ferry::protocol
