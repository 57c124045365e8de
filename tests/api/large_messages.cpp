// How a large tagged message travels between neighbours, whose polls each case orders exactly.
#include <deque>
#include <random>

#include "api/pair.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

constexpr std::size_t large = (1 << 20) + 13;
constexpr std::byte poison{0x5a};

struct Neighbours : Talk {
    explicit Neighbours(const Parameters& parameters = {})
        : Talk{with_large_ring(parameters), with_large_ring(parameters)} {
        send(0, Bytes{});
        receive(0, std::span<std::byte>{});
    }

    // The default depends on the processor.
    static Parameters with_large_ring(Parameters parameters) {
        parameters.emplace_back("btl_smcuda_ring_size", "512k");
        return parameters;
    }

    void finish_sends() {
        run([&] { return sent.outstanding() == 0; });
    }
    [[nodiscard]] Counter sent_by(const char* protocol) const { return counted(sender, "", "tag-send", protocol); }
};

}  // namespace

TEST_CASE("large messages are streamed while their sender polls, and read if btl_smcuda_stream_wait_ns is 0") {
    const bool waits = GENERATE(true, false);
    Neighbours talk{{{"btl_smcuda_stream_wait_ns", waits ? "60000000000" : "0"}}};
    const std::array payloads{pattern(large, 0), pattern(large, 1), pattern(large, 2)};
    std::array<std::vector<std::byte>, payloads.size()> buffers;
    Completion received;
    for (Tag tag = 0; tag < payloads.size(); ++tag) {
        buffers.at(tag).resize(large);
        static_cast<void>(talk.receiver.try_tag_receive({0, tag}, buffers.at(tag), received));
        talk.send(tag, payloads.at(tag));
    }
    talk.finish_sends();
    talk.receiver.wait(received, patience);
    CHECK((buffers == payloads));
    for (const Counter& counter : {counted(talk.sender, "", "tag-send", waits ? "streamed" : "rendezvous-read"),
                                   counted(talk.receiver, "", "tag-receive", waits ? "streamed" : "rendezvous-read")}) {
        CHECK(counter.bytes == 3 * large);
        CHECK(counter.staged_bytes == (waits ? 3 * large : 0));
    }
}

TEST_CASE("a large receive finishes whenever its sender stops polling, and late answers touch nothing") {
    const int polls = GENERATE(0, 1, 2, 3);
    INFO("the sender polls " << polls << " times");
    Neighbours talk{{{"btl_smcuda_stream_wait_ns", "20000000"}}};
    const std::vector<std::byte> payload = pattern(4 * large, 1);
    std::vector<std::byte> buffer(payload.size());
    for (int round = 0; round < 2; ++round) {
        auto received = talk.receiver.tag_receive({0, 1}, buffer);
        REQUIRE(talk.sender.try_tag_send(1, 1, payload, talk.sent) == Post::posted);
        for (int poll = 0; poll < polls; ++poll) {
            talk.receiver.progress();
            talk.sender.progress();
        }
        talk.receiver.wait(received, patience);
        CHECK(same(buffer, payload));

        std::ranges::fill(buffer, poison);
        talk.finish_sends();
        talk.send(0, Bytes{});
        talk.receive(0, std::span<std::byte>{});
        CHECK(std::ranges::count(buffer, poison) == std::ssize(buffer));
    }
    CHECK(counted(talk.receiver, "", "tag-receive").staged_bytes < payload.size());
}

TEST_CASE("large receives finish, and later ones are right, when the receiver's own ring is full") {
    Neighbours talk{{{"btl_smcuda_stream_wait_ns", "60000000000"}}};
    talk.sender.on(HandlerId{1}, [](const Message&) {});
    const std::array payloads{pattern(large, 0), pattern(large, 1), pattern(large, 2)};
    std::array<std::vector<std::byte>, payloads.size()> buffers;
    Completion received;
    for (Tag tag = 0; tag < payloads.size(); ++tag) {
        buffers.at(tag).resize(large);
        static_cast<void>(talk.receiver.try_tag_receive({0, tag}, buffers.at(tag), received));
    }
    // One poll finds the first answers, has no room to ask for more, and matches the second message.
    REQUIRE(talk.sender.try_tag_send(1, 0, payloads[0], talk.sent) == Post::posted);
    talk.receiver.progress();
    talk.sender.progress();
    REQUIRE(talk.sender.try_tag_send(1, 1, payloads[1], talk.sent) == Post::posted);
    while (ferry_send(talk.receiver.native(), {0, 0}, 1, nullptr, 0) == FERRY_DONE) {
    }
    talk.receiver.progress();
    talk.finish_sends();
    talk.send(2, payloads[2]);
    talk.finish_sends();
    CHECK(received.outstanding() == 0);
    CHECK((buffers == payloads));
}

TEST_CASE("large messages arrive whole in a random order of posts, polls and floods in both directions") {
    const unsigned seed = GENERATE(range(1U, 25U));
    INFO("seed " << seed);
    std::mt19937 random{seed};
    Neighbours talk{{{"btl_smcuda_stream_wait_ns", seed % 2 == 0 ? "60000000000" : "50000"},
                     {"btl_base_credits", seed % 3 == 0 ? "3" : "64"}}};
    const std::array workers{&talk.sender, &talk.receiver};
    talk.sender.on(HandlerId{1}, [](const Message&) {});
    talk.receiver.on(HandlerId{1}, [](const Message&) {});
    const std::vector<std::byte> source = pattern(large, seed);
    std::deque<std::pair<Bytes, std::vector<std::byte>>> messages;
    std::array<Completion, 2> completions;
    while (messages.size() < 24) {
        const Rank own = random() % 2;
        const Rank other = 1 - own;
        if (const auto choice = random() % 10; choice < 2) {
            const Bytes data = Bytes{source}.subspan(random() % 1000, 60000 + random() % 900000);
            if (workers.at(own)->try_tag_send(other, 1, data, completions.at(own)) != Post::retry) {
                auto& buffer = messages.emplace_back(data, data.size()).second;
                static_cast<void>(workers.at(other)->try_tag_receive({own, 1}, buffer, completions.at(other)));
            }
        } else if (choice < 4) {
            for (const std::size_t size : {random() % 9000, 0UL}) {
                while (ferry_send(workers.at(own)->native(), {other, 0}, 1, source.data(), size) == FERRY_DONE) {
                }
            }
        } else {
            workers.at(own)->progress();
        }
    }
    talk.run([&] { return completions[0].outstanding() + completions[1].outstanding() == 0; });
    CHECK(std::ranges::all_of(messages, [](const auto& message) { return same(message.first, message.second); }));
}

TEST_CASE("a message above the eager limit leaves within the call while there is room for all of it, and only then") {
    constexpr std::size_t size = 150001;
    Neighbours talk;
    std::vector<std::vector<std::byte>> sources;
    for (Post post = Post::done; post == Post::done && sources.size() < 10;) {
        auto& source = sources.emplace_back(pattern(size, sources.size()));
        if (post = talk.sender.try_tag_send(1, 1, source, talk.sent); post == Post::done) {
            std::ranges::fill(source, poison);
        }
    }
    CHECK((sources.size() >= 3 && sources.size() <= 4));
    CHECK(talk.sent.outstanding() == 1);
    CHECK(talk.sent_by("eager").bytes == (sources.size() - 1) * size);

    std::vector<std::byte> buffer(size);
    for (std::size_t index = 0; index < sources.size(); ++index) {
        talk.receiver.wait(talk.receiver.tag_receive({0, 1}, buffer));
        CHECK(is_pattern(buffer, size, index));
    }
    talk.finish_sends();
}

TEST_CASE("a message above btl_smcuda_buffered_limit, or from ferry's heap, waits for its receive") {
    const auto [kind, limit] = GENERATE(std::pair{Memory::host, "100000"}, std::pair{Memory::heap, "256k"});
    Neighbours talk{{{"btl_smcuda_buffered_limit", limit}}};
    const Storage source{talk.first, kind, 100001};
    CHECK(talk.sender.try_tag_send(1, 1, source.bytes(), talk.sent) == Post::posted);
    std::vector<std::byte> buffer(source.bytes().size(), poison);
    talk.receive(1, buffer);
    talk.finish_sends();
    CHECK(same(buffer, source.bytes()));
    CHECK(talk.sent_by("eager").bytes == 0);
}

TEST_CASE("now and then a large message tries the other method") {
    Neighbours talk{{{"btl_smcuda_stream_wait_ns", "60000000000"}, {"btl_smcuda_buffered_limit", "0"}}};
    const std::vector<std::byte> payload = pattern(70000, 1);
    std::vector<std::byte> buffer(payload.size());
    for (int count = 0; count < 40; ++count) {
        talk.send(1, payload);
        talk.receive(1, buffer);
    }
    talk.finish_sends();
    CHECK(talk.sent_by("streamed").count >= 32);
    CHECK(talk.sent_by("rendezvous-read").count >= 1);
}
