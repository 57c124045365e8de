// The active and tagged messages of the random mix. Both ends derive a message's size and bytes from its number.
#pragma once

#include <map>
#include <set>

#include "faults/random/player.hpp"

namespace ferry::test::mix {

class Messages {
public:
    explicit Messages(Player& player) : player_{player} {
        player.handle<&Messages::on_message>(message_handler, this);
        player.handle<&Messages::on_reply>(reply_handler, this);
    }

    /// One-way messages and requests are numbered together, since they keep their order among each other.
    void send(std::size_t to, ferry_message_kind kind) {
        const std::uint32_t number = player_.seat().messages_sent[to]++;
        const Buffer buffer = player_.buffers.take(content(Stream::active, player_.me, to, number));
        const auto attempt = [&](ferry_completion* completion) {
            return send_medium(kind, to, number, buffer, kind == FERRY_REQUEST ? completion : nullptr);
        };
        player_.post(kind == FERRY_REQUEST ? "a request" : "a message", to, buffer, attempt,
                     [=, this](ferry_status status) {
                         const bool answered = links_[to].answered.erase(number) == 1;
                         return status == FERRY_DONE && answered == (kind == FERRY_REQUEST);
                     });
    }

    void tag_send(std::size_t to, Dice& dice) {
        if (links_[to].sending == most_tagged) {
            return;
        }
        ++links_[to].sending;
        const std::uint32_t number = player_.seat().tags_sent[to]++;
        const Buffer buffer = player_.buffers.take(content(Stream::tagged, player_.me, to, number));
        const std::uint32_t flags = dice.one_in(4) ? FERRY_SEND_SYNCHRONOUS : 0;
        const std::vector<ferry_segment> parts = segments(buffer, dice);
        const auto attempt = [&](ferry_completion* completion) {
            return ferry_tag_sendv(player_.worker, player_.peers[to], tag(player_.me, number), parts.data(),
                                   parts.size(), flags, completion);
        };
        player_.post("a tagged send", to, buffer, attempt, [=, this](ferry_status status) {
            --links_[to].sending;
            return status == FERRY_DONE;
        });
    }

    /// Asks for the first message that has no receive, whether or not it has been sent.
    void tag_receive(std::size_t from, Dice& dice) {
        Link& link = links_[from];
        if (link.receives.size() == most_tagged) {
            return;
        }
        const std::uint32_t number = link.first_unasked();
        link.cancelled.erase(number);
        link.next_tag = std::max(link.next_tag, number + 1);
        const Bytes sent = content(Stream::tagged, from, player_.me, number);
        const Buffer buffer = player_.buffers.take(dice.one_in(8) ? 1 + dice.below(sent.size()) : sent.size() + 9);
        const std::vector<ferry_segment> parts = segments(buffer, dice);
        const ferry_filter filter{dice.one_in(4) ? ferry_peer{FERRY_ANY_RANK, 0} : player_.peers[from],
                                  tag(from, number), UINT64_MAX};
        Receive& receive = link.receives[number];
        const auto attempt = [&](ferry_completion* completion) {
            receive.completion = completion;
            return ferry_tag_receivev(player_.worker, &filter, parts.data(), parts.size(), &receive.envelope,
                                      completion);
        };
        player_.post("a tagged receive", from, buffer, attempt,
                     [=, this](ferry_status status) { return received(from, number, buffer.bytes, status); });
    }

    void cancel(std::size_t from, Dice& dice) {
        if (auto& receives = links_[from].receives; !receives.empty()) {
            cancel(std::next(receives.begin(), static_cast<int>(dice.below(receives.size())))->second);
        }
    }

    /// For a peer that sends no more: receives the rest, and cancels what cannot match. True once all has arrived.
    bool drain(std::size_t from, Dice& dice) {
        Link& link = links_[from];
        const Seat& seat = player_.table.seats[from];
        const std::uint32_t sent = seat.doomed ? 0 : seat.tags_sent[player_.me].load();
        if (link.first_unasked() < sent) {
            tag_receive(from, dice);
        }
        for (auto& [number, receive] : link.receives) {
            if (number >= sent) {
                cancel(receive);
            }
        }
        return link.first_unasked() >= sent && (seat.doomed || link.next_message == seat.messages_sent[player_.me]);
    }

    /// These may wait for the peer's next move, so nobody should wait for them.
    [[nodiscard]] std::size_t tagged_under_way() const {
        std::size_t count = 0;
        for (const Link& link : links_) {
            count += link.sending + link.receives.size();
        }
        return count;
    }

private:
    static constexpr std::uint32_t message_handler = 1;
    static constexpr std::uint32_t reply_handler = 2;
    static constexpr std::size_t most_tagged = 4;

    enum class Stream { active, replies, tagged };

    struct Receive {
        ferry_completion* completion = nullptr;
        ferry_envelope envelope{};
        bool cancelled = false;
    };

    struct Link {
        std::uint32_t next_message = 0;
        std::set<std::uint32_t> answered;
        std::size_t sending = 0;
        std::uint32_t next_tag = 0;
        std::map<std::uint32_t, Receive> receives;
        std::set<std::uint32_t> cancelled;  // their messages are still to be received

        [[nodiscard]] std::uint32_t first_unasked() const { return cancelled.empty() ? next_tag : *cancelled.begin(); }
    };

    static std::uint64_t tag(std::size_t from, std::uint32_t number) { return std::uint64_t{from} << 32U | number; }

    static std::vector<ferry_segment> segments(const Buffer& buffer, Dice& dice) {
        const std::span<std::byte> bytes = buffer.bytes;
        if (!dice.one_in(5)) {
            return {{bytes.data(), bytes.size()}};
        }
        const std::size_t cut = dice.below(bytes.size());
        return {{bytes.data(), cut}, {&bytes[cut], bytes.size() - cut}};
    }

    [[nodiscard]] Bytes content(Stream stream, std::size_t from, std::size_t to, std::uint32_t number) const {
        Dice dice{player_.table.seed, static_cast<std::uint64_t>(stream), from, to, number};
        const std::size_t size = dice.size(stream == Stream::tagged ? largest : 50'000);
        return payload(dice.below(SIZE_MAX), size);
    }

    ferry_status send_medium(ferry_message_kind kind, std::size_t to, std::uint32_t number, const Buffer& buffer,
                             ferry_completion* completion) const {
        const ferry_am am{.struct_size = sizeof am,
                          .category = FERRY_MEDIUM,
                          .kind = kind,
                          .peer = player_.peers[to],
                          .handler = kind == FERRY_REPLY ? reply_handler : message_handler,
                          .argument_count = 1,
                          .arguments = &number,
                          .data = buffer.bytes.data(),
                          .size = buffer.bytes.size()};
        return ferry_am_send(player_.worker, &am, completion);
    }

    void on_message(const ferry_message& message) {
        const std::size_t from = player_.index_of(message.source);
        const std::uint32_t number = message.arguments[0];
        player_.require(number == links_[from].next_message++, "an active message is lost, repeated or out of order");
        player_.require(same(bytes_in(message), content(Stream::active, from, player_.me, number)),
                        "an active message has wrong bytes");
        if (message.kind == FERRY_REQUEST) {
            const Buffer buffer = player_.buffers.take(content(Stream::replies, player_.me, from, number));
            player_.post("a reply", from, buffer, [&](ferry_completion* completion) {
                return send_medium(FERRY_REPLY, from, number, buffer, completion);
            });
        }
    }

    void on_reply(const ferry_message& message) {
        const std::size_t from = player_.index_of(message.source);
        const std::uint32_t number = message.arguments[0];
        player_.require(links_[from].answered.insert(number).second, "a reply is repeated");
        player_.require(same(bytes_in(message), content(Stream::replies, from, player_.me, number)),
                        "a reply has wrong bytes");
    }

    void cancel(Receive& receive) const {
        std::size_t count = 0;
        detail::check(ferry_tag_cancel(player_.worker, receive.completion, &count));
        receive.cancelled |= count != 0;
    }

    bool received(std::size_t from, std::uint32_t number, Bytes buffer, ferry_status status) {
        const Receive receive = links_[from].receives.extract(number).mapped();
        if (receive.cancelled) {
            player_.require(is_poison(buffer), "a cancelled receive has written to its buffer");
            links_[from].cancelled.insert(number);
            return status == FERRY_ERR_CANCELLED;
        }
        const Bytes sent = content(Stream::tagged, from, player_.me, number);
        if (status != (buffer.size() < sent.size() ? FERRY_ERR_TRUNCATED : FERRY_DONE)) {
            return false;
        }
        const ferry_envelope& envelope = receive.envelope;
        player_.require(player_.index_of(envelope.source) == from && envelope.tag == tag(from, number) &&
                            envelope.size == sent.size(),
                        "a tagged receive has a wrong envelope");
        const std::size_t size = std::min(buffer.size(), sent.size());
        player_.require(same(buffer.first(size), sent.first(size)) && is_poison(buffer.subspan(size)),
                        "a tagged receive holds wrong bytes");
        return true;
    }

    Player& player_;
    std::array<Link, most_players> links_;
};

}  // namespace ferry::test::mix
