// fi_msg(3) and fi_tagged(3).
#include <algorithm>
#include <map>

#include "libfabric/node.hpp"

namespace {

constexpr auto sizes = std::to_array<std::size_t>({0, 1, 40, 41, 8192, 70001, 1500000});

ssize_t peek(const Node& node, std::uint64_t tag, std::uint64_t flags, std::uintptr_t number, Data* into = nullptr) {
    const iovec buffer{into != nullptr ? into->data() : nullptr, into != nullptr ? into->size() : 0};
    const fi_msg_tagged message{&buffer, nullptr, 1, FI_ADDR_UNSPEC, tag, 0, context(number), 0};
    return fi_trecvmsg(node.ep, &message, flags);
}

void post_multi_receive(const Node& node, Data& buffer, std::uintptr_t number, std::size_t least) {
    REQUIRE(fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof least) == 0);
    const iovec whole{buffer.data(), buffer.size()};
    const fi_msg message{&whole, nullptr, 1, FI_ADDR_UNSPEC, context(number), 0};
    REQUIRE(fi_recvmsg(node.ep, &message, FI_MULTI_RECV) == 0);
}

}  // namespace

TEST_CASE("messages of every size arrive with their tag, data and source, before or after their receive") {
    const Link link{{.av_type = GENERATE(FI_AV_TABLE, FI_AV_MAP)}};
    constexpr std::uint64_t tag = 0xfedcba9876543210;
    constexpr std::uint64_t data = 0x8000000000000001;
    std::uint64_t count = 0;
    for (const std::size_t size : sizes) {
        for (const unsigned form : {0, 1, 2, 3, 4, 5, 6, 7}) {
            CAPTURE(size, form);
            const bool tagged = (form & 1U) != 0;
            const bool has_data = (form & 2U) != 0;
            const bool is_expected = (form & 4U) != 0;
            const Data sent = pattern(size, form);
            Data buffer(size + 1, untouched);
            const auto receive = [&] {
                REQUIRE((tagged
                             ? fi_trecv(link.b.ep, buffer.data(), buffer.size(), nullptr, link.to_a, tag, 0, context(2))
                             : fi_recv(link.b.ep, buffer.data(), buffer.size(), nullptr, link.to_a, context(2))) == 0);
            };
            if (is_expected) {
                receive();
            }
            Node::post([&] {
                fid_ep* const ep = link.a.ep;
                return tagged
                           ? (has_data ? fi_tsenddata(ep, sent.data(), size, nullptr, data, link.to_b, tag, context(1))
                                       : fi_tsend(ep, sent.data(), size, nullptr, link.to_b, tag, context(1)))
                           : (has_data ? fi_senddata(ep, sent.data(), size, nullptr, data, link.to_b, context(1))
                                       : fi_send(ep, sent.data(), size, nullptr, link.to_b, context(1)));
            });
            if (!is_expected) {
                link.settle();
                ++count;
                receive();
            }
            const Event event = link.b.expect(2);
            const std::uint64_t kind = tagged ? FI_TAGGED : FI_MSG;
            CHECK(event.flags == (kind | FI_RECV | (has_data ? FI_REMOTE_CQ_DATA : 0)));
            CHECK(event.len == size);
            CHECK(event.tag == (tagged ? tag : 0));
            CHECK(event.data == (has_data ? data : 0));
            CHECK(event.source == link.to_a);
            CHECK((std::ranges::equal(sent, std::span{buffer}.first(size)) && buffer.back() == untouched));
            CHECK(link.a.expect(1).flags == (kind | FI_SEND));
            ++count;
        }
    }
    CHECK(fi_cntr_read(link.a.sends.get()) == count);
    CHECK(fi_cntr_read(link.b.receives.get()) == count);
}

TEST_CASE("a receive matches by tag, ignored bits, source and kind, in the order of posting") {
    const Link link;
    const Node stranger;
    const fi_addr_t from_stranger = stranger.insert(Node::name_of(link.b.ep));
    std::array<char, 5> got{};
    REQUIRE(fi_trecv(link.b.ep, got.data(), 1, nullptr, link.to_a, 0, ~0ULL, context(10)) == 0);
    REQUIRE(fi_recv(link.b.ep, &got[1], 1, nullptr, FI_ADDR_UNSPEC, context(11)) == 0);
    REQUIRE(fi_trecv(link.b.ep, &got[2], 1, nullptr, FI_ADDR_UNSPEC, 0x1234, 0, context(12)) == 0);
    REQUIRE(fi_trecv(link.b.ep, &got[3], 1, nullptr, FI_ADDR_UNSPEC, 0x1200, 0xff, context(13)) == 0);
    REQUIRE(fi_trecv(link.b.ep, &got[4], 1, nullptr, FI_ADDR_UNSPEC, 0x1234, 0, context(14)) == 0);
    for (const auto& [letter, number] : {std::pair{"c", 12}, {"d", 13}, {"e", 14}}) {
        Node::post([&, text = letter] { return fi_tinject(stranger.ep, text, 1, from_stranger, 0x1234); });
        CHECK(link.b.expect(number).source == FI_ADDR_NOTAVAIL);
    }
    Node::post([&] { return fi_inject(link.a.ep, "b", 1, link.to_b); });
    link.b.expect(11);
    Node::post([&] { return fi_tinject(link.a.ep, "a", 1, link.to_b, 99); });
    CHECK(link.b.expect(10).tag == 99);
    CHECK(std::string(got.begin(), got.end()) == "abcde");
}

TEST_CASE("without FI_DIRECTED_RECV, a receive's source is ignored") {
    const Link link{{.caps = FI_TAGGED}};
    REQUIRE(fi_trecv(link.b.ep, nullptr, 0, nullptr, 77, 1, 0, context(1)) == 0);
    Node::post([&] { return fi_tinject(link.a.ep, nullptr, 0, link.to_b, 1); });
    link.b.expect(1);
    CHECK(fi_recv(link.b.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr) == -FI_EOPNOTSUPP);
}

TEST_CASE("lists of buffers are gathered and scattered, up to iov_limit") {
    const Link link;
    const std::size_t limit = link.a.info->tx_attr->iov_limit;
    for (const std::size_t piece : {3, 30000}) {
        Data sent = pattern(limit * piece, 1);
        Data buffer(sent.size());
        std::vector<iovec> from;
        from.reserve(limit);
        for (std::size_t index = 0; index < limit; ++index) {
            from.push_back({&sent[index * piece], piece});
        }
        const std::array to{iovec{buffer.data(), 5}, iovec{nullptr, 0}, iovec{&buffer[5], buffer.size() - 5}};
        REQUIRE(fi_recvv(link.b.ep, to.data(), nullptr, to.size(), FI_ADDR_UNSPEC, context(2)) == 0);
        Node::post([&] { return fi_sendv(link.a.ep, from.data(), nullptr, limit, link.to_b, context(1)); });
        CHECK(link.b.expect(2).len == sent.size());
        CHECK((buffer == sent));
        link.a.expect(1);
        from.push_back({});
        CHECK(fi_tsendv(link.a.ep, from.data(), nullptr, limit + 1, link.to_b, 0, nullptr) == -FI_EINVAL);
    }
}

TEST_CASE("a message that is too long gives FI_ETRUNC, and nothing is written past the buffer") {
    const Link link;
    for (const std::size_t size : std::span{sizes}.subspan(1)) {
        const Data sent = pattern(size, 2);
        const std::size_t room = size / 2;
        Data buffer(size, untouched);
        REQUIRE(fi_trecv(link.b.ep, buffer.data(), room, nullptr, FI_ADDR_UNSPEC, 0, 0xf, context(2)) == 0);
        Node::post([&] { return fi_tsenddata(link.a.ep, sent.data(), size, nullptr, 9, link.to_b, 5, context(1)); });
        const Event event = link.b.expect(2, FI_ETRUNC);
        CHECK(std::tuple{event.len, event.olen, event.tag, event.data} == std::tuple{room, size - room, 5U, 9U});
        Data wanted(size, untouched);
        std::copy_n(sent.begin(), room, wanted.begin());
        CHECK((buffer == wanted));
        link.a.expect(1);
    }
    CHECK(fi_cntr_readerr(link.b.receives.get()) == sizes.size() - 1);
    CHECK(fi_cntr_read(link.b.receives.get()) == 0);
}

TEST_CASE("an inject frees its buffer at once, even when the receiver holds all that it may") {
    setenv("FERRY_MCA_btl_base_unexpected_limit", "128k", 1);
    const Link link;
    unsetenv("FERRY_MCA_btl_base_unexpected_limit");
    const std::size_t size = link.a.info->tx_attr->inject_size;
    constexpr unsigned messages = 60;
    Data buffer;
    for (unsigned index = 0; index < messages; ++index) {
        buffer = pattern(size, index);
        Node::post([&] { return fi_tinject(link.a.ep, buffer.data(), size, link.to_b, 1); });
        std::ranges::fill(buffer, 0);
    }
    for (unsigned index = 0; index < messages; ++index) {
        REQUIRE(fi_trecv(link.b.ep, buffer.data(), size, nullptr, link.to_a, 1, 0, context(index)) == 0);
        link.b.expect(index);
        REQUIRE((buffer == pattern(size, index)));
    }
    Node::until([&] { return fi_cntr_read(link.a.sends.get()) == messages; });
    CHECK(link.a.is_quiet());
    buffer.resize(size + 1);
    CHECK(fi_tinject(link.a.ep, buffer.data(), size + 1, link.to_b, 1) == -FI_EMSGSIZE);
}

TEST_CASE("a send that gets FI_EAGAIN has no effect") {
    const Link link;
    link.settle();
    std::array<std::uint32_t, 200> message{};
    std::vector<decltype(message)> sent;
    sent.reserve(100000);
    for (ssize_t result = 0; result != -FI_EAGAIN; ++message[0]) {
        REQUIRE((result == 0 && sent.size() < sent.capacity()));
        result = fi_tsend(link.a.ep, &sent.emplace_back(message), sizeof message, nullptr, link.to_b, 1, context(1));
    }
    for (std::uint32_t index = 0; index + 1 < sent.size(); ++index) {
        REQUIRE(fi_trecv(link.b.ep, &message, sizeof message, nullptr, link.to_a, 1, 0, context(2)) == 0);
        link.b.expect(2);
        REQUIRE(message[0] == index);
        link.a.expect(1);
    }
    link.settle();
    CHECK(link.a.is_quiet());
    REQUIRE(peek(link.b, 1, FI_PEEK, 3) == 0);
    link.b.expect(3, FI_ENOMSG);
}

TEST_CASE("a peek describes a message, and may claim or discard it") {
    const Link link;
    const std::size_t size = GENERATE(10, 300000);
    REQUIRE(peek(link.b, 7, FI_PEEK, 1) == 0);
    link.b.expect(1, FI_ENOMSG);
    std::vector<Data> sent;
    for (unsigned index = 0; index < 4; ++index) {
        const Data& data = sent.emplace_back(pattern(size + index, index));
        Node::post([&] {
            return fi_tsenddata(link.a.ep, data.data(), data.size(), nullptr, index, link.to_b, 7, context(9));
        });
    }
    link.settle();
    const auto finds = [&](std::uint64_t flags, std::uintptr_t number, unsigned index, Data* into = nullptr) {
        REQUIRE(peek(link.b, 7, flags, number, into) == 0);
        const Event event = link.b.expect(number);
        CHECK(std::tuple{event.len, event.tag, event.data, event.source} ==
              std::tuple{size + index, 7U, index, link.to_a});
    };
    finds(FI_PEEK, 1, 0);
    finds(FI_PEEK | FI_CLAIM, 2, 0);
    finds(FI_PEEK | FI_DISCARD, 3, 1);
    finds(FI_PEEK | FI_CLAIM, 4, 2);
    finds(FI_CLAIM | FI_DISCARD, 4, 2);
    Data buffer(size + 3);
    finds(0, 5, 3, &buffer);
    CHECK((buffer == sent[3]));
    buffer.resize(size);
    finds(FI_CLAIM, 2, 0, &buffer);
    CHECK((buffer == sent[0]));
    CHECK(peek(link.b, 7, FI_CLAIM, 2, &buffer) == -FI_EINVAL);
    CHECK(peek(link.b, 7, FI_DISCARD, 2) == -FI_EBADFLAGS);
    for (std::size_t left = sent.size(); left != 0; --left) {
        link.a.expect(9);
    }
}

TEST_CASE("a cancelled receive gives FI_ECANCELED once, and its buffer stays untouched") {
    const Link link;
    std::array<char, 5> got{};
    for (std::uintptr_t index = 0; index < got.size(); ++index) {
        REQUIRE(fi_recv(link.b.ep, &got.at(index), 1, nullptr, link.to_a, context(10 + index)) == 0);
    }
    for (const std::uintptr_t number : {12, 10, 14, 13}) {
        REQUIRE(fi_cancel(&link.b.ep->fid, context(number)) == 0);
        REQUIRE(fi_cancel(&link.b.ep->fid, context(number)) == 0);
        CHECK(link.b.expect(number, FI_ECANCELED).flags == (FI_MSG | FI_RECV));
    }
    Node::post([&] { return fi_inject(link.a.ep, "x", 1, link.to_b); });
    link.b.expect(11);
    CHECK(got == std::array<char, 5>{0, 'x', 0, 0, 0});
    CHECK(link.b.is_quiet());
}

TEST_CASE("multi-receive buffers fill in order, and each is released with its last message") {
    const Link link;
    const std::size_t size = GENERATE(100, 200000);
    const bool is_expected = GENERATE(true, false);
    std::array buffers{Data(4 * size - 1, untouched), Data(3 * size, untouched)};
    const auto post_buffers = [&] {
        post_multi_receive(link.b, buffers[0], 0, size);
        post_multi_receive(link.b, buffers[1], 1, size);
    };
    if (is_expected) {
        post_buffers();
    }
    std::vector<Data> sent;
    for (unsigned index = 0; index < 5; ++index) {
        const Data& data = sent.emplace_back(pattern(size, index));
        Node::post([&] { return fi_senddata(link.a.ep, data.data(), size, nullptr, index, link.to_b, context(9)); });
    }
    if (!is_expected) {
        link.settle();
        post_buffers();
    }
    std::array<unsigned, 2> arrived{};
    for (std::size_t left = sent.size(); left != 0; --left) {
        const Event event = link.b.next();
        const std::size_t which = event.data / 3;
        REQUIRE(std::tuple{event.err, event.op_context, event.len} == std::tuple{0, context(which), size});
        REQUIRE(event.buf == &buffers.at(which)[event.data % 3 * size]);
        CHECK(std::memcmp(event.buf, sent[event.data].data(), size) == 0);
        CHECK(((event.flags & FI_MULTI_RECV) != 0) == (++arrived.at(which) == 3));
        link.a.expect(9);
    }
    REQUIRE(fi_cancel(&link.b.ep->fid, context(1)) == 0);
    CHECK((link.b.expect(1, FI_ECANCELED).flags & FI_MULTI_RECV) != 0);
    CHECK((buffers[0].back() == untouched && buffers[1].back() == untouched));
}

TEST_CASE("a message that exceeds the rest of a multi-receive buffer is cut, and releases it") {
    const Link link;
    Data buffer(30);
    post_multi_receive(link.b, buffer, 1, 5);
    const Data sent = pattern(20, 1);
    Node::post([&] { return fi_inject(link.a.ep, sent.data(), sent.size(), link.to_b); });
    Node::post([&] { return fi_inject(link.a.ep, sent.data(), sent.size(), link.to_b); });
    link.b.expect(1);
    const Event cut = link.b.expect(1, FI_ETRUNC);
    CHECK(std::tuple{cut.buf, cut.len, cut.olen, cut.flags} ==
          std::tuple{&buffer[20], 10U, 10U, FI_MSG | FI_RECV | FI_MULTI_RECV});
}

TEST_CASE("with selective completion, only operations that ask for it and failures give an entry") {
    const Link link{{.bind_flags = FI_SELECTIVE_COMPLETION}};
    char letter = 'a';
    const iovec one{&letter, 1};
    const fi_msg to_b{&one, nullptr, 1, link.to_b, context(1), 0};
    REQUIRE(fi_recv(link.b.ep, &letter, 1, nullptr, FI_ADDR_UNSPEC, context(2)) == 0);
    REQUIRE(fi_recv(link.b.ep, &letter, 0, nullptr, FI_ADDR_UNSPEC, context(3)) == 0);
    std::uint64_t flags = FI_RECV | FI_COMPLETION;
    REQUIRE(fi_control(&link.b.ep->fid, FI_SETOPSFLAG, &flags) == 0);
    REQUIRE(fi_recv(link.b.ep, &letter, 1, nullptr, FI_ADDR_UNSPEC, context(4)) == 0);
    Node::post([&] { return fi_send(link.a.ep, &letter, 1, nullptr, link.to_b, context(5)); });
    Node::post([&] { return fi_sendmsg(link.a.ep, &to_b, 0); });
    Node::post([&] { return fi_sendmsg(link.a.ep, &to_b, FI_COMPLETION | FI_INJECT | FI_DELIVERY_COMPLETE); });
    link.b.expect(3, FI_ETRUNC);
    link.b.expect(4);
    link.a.expect(1);
    CHECK((link.a.is_quiet() && link.b.is_quiet()));
    CHECK(fi_cntr_read(link.a.sends.get()) == 3);
    CHECK(fi_cntr_read(link.b.receives.get()) == 2);
    CHECK(fi_sendmsg(link.a.ep, &to_b, FI_FENCE) == -FI_EBADFLAGS);
}

TEST_CASE("a send completes at the level that it asks for") {
    const Link link;
    const iovec nothing{};
    const fi_msg_tagged message{&nothing, nullptr, 1, link.to_b, 1, 0, context(1), 0};
    const auto receive = [&] { REQUIRE(fi_trecv(link.b.ep, nullptr, 0, nullptr, link.to_a, 1, 0, context(2)) == 0); };

    // Delivered, it needs neither a receive nor any more of the sender's progress.
    Node::post([&] { return fi_tsendmsg(link.a.ep, &message, FI_DELIVERY_COMPLETE); });
    link.a.expect(1);
    receive();
    Event event{};
    REQUIRE(fi_cq_sread(link.b.cq.get(), &event, 1, nullptr, patience_ms) == 1);

    Node::post([&] { return fi_tsendmsg(link.a.ep, &message, FI_MATCH_COMPLETE); });
    link.settle();
    CHECK(link.a.is_quiet());
    receive();
    link.a.expect(1);
}

TEST_CASE("an endpoint sends to itself, and each format of completion has its own size") {
    const auto [format, size] = GENERATE(std::pair{FI_CQ_FORMAT_CONTEXT, sizeof(fi_cq_entry)},
                                         std::pair{FI_CQ_FORMAT_MSG, sizeof(fi_cq_msg_entry)},
                                         std::pair{FI_CQ_FORMAT_DATA, sizeof(fi_cq_data_entry)});
    const Node node{{.bind_flags = FI_SELECTIVE_COMPLETION, .format = format}};
    const fi_addr_t self = node.insert(Node::name_of(node.ep));
    constexpr std::size_t messages = 300;  // far more than the queue was opened for
    for (std::size_t index = 0; index < messages; ++index) {
        const fi_msg message{nullptr, nullptr, 0, self, context(index), 0};
        REQUIRE(fi_recvmsg(node.ep, &message, FI_COMPLETION) == 0);
        Node::post([&] { return fi_inject(node.ep, nullptr, 0, self); });
    }
    Node::until([&] { return fi_cntr_read(node.receives.get()) == messages; });
    std::vector<void*> words((messages + 1) * size / sizeof(void*), context(untouched));
    REQUIRE(std::cmp_equal(fi_cq_read(node.cq.get(), words.data(), messages + 1), messages));
    for (std::size_t index = 0; index <= messages; ++index) {
        REQUIRE(words[index * size / sizeof(void*)] == context(index < messages ? index : untouched));
    }
}
