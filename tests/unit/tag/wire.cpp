// Looks at, and forges, the packets of tagged messages inside a worker that talks to itself.

#include "unit/loop.hpp"

using namespace ferry;
using namespace ferry::test;
using core::Header;
using tag::Service;

namespace {

/// Records the size of each fragment of a head that the endpoint sends.
std::vector<std::size_t>& watch_heads(core::Endpoint& endpoint) {
    static std::vector<std::size_t> sizes;
    static core::SendFunctions real;
    sizes.clear();
    real = endpoint.functions;
    endpoint.functions.commit = [](void* target, std::uint32_t header, std::size_t size) {
        if (Header{header}.handler() == Service::head) {
            sizes.push_back(size);
        }
        real.commit(target, header, size);
    };
    return sizes;
}

}  // namespace

TEST_CASE("with in_order_128, a runt reaches the receiver only in multiples of 128 bytes") {
    struct Row {
        const char* in_order;
        const char* budget;
        const char* capacity;
        std::vector<std::size_t> copies;
    };
    for (const Row& row : std::initializer_list<Row>{{"true", "16384", "5000", {3968, 3968, 3968}},
                                                     {"true", "1004", "300", {256, 256, 256, 128}},
                                                     {"false", "1004", "300", {256, 248, 248, 248}},
                                                     {"true", "127", "300", {}},
                                                     {"true", "1004", "127", {}}}) {
        INFO("budget " << row.budget << ", packets of " << row.capacity);
        const std::vector payload(12000, std::byte{1});
        std::vector<std::byte> buffer(payload.size());
        Loop loop{{{"btl_base_protocol", "runting-read"},
                   {"btl_self_in_order_128", row.in_order},
                   {"btl_self_runt_size", row.budget},
                   {"btl_self_max_send_size", row.capacity}}};
        const std::vector<std::size_t>& heads = watch_heads(loop.endpoint);
        auto received = loop.worker.tag_receive({0, 1}, buffer);
        loop.worker.wait(loop.worker.tag_send(0, 1, payload));
        loop.worker.wait(received);
        CHECK(heads == row.copies);
        CHECK(buffer == payload);
        CHECK(loop.worker.counters().back().protocol == (row.copies.empty() ? "rendezvous-read" : "runting-read"));
    }
}

TEST_CASE("a malformed packet fails its endpoint, and the receives that wait on it") {
    using tag::Protocol;
    using tag::Rts;
    const auto check_refused = [](Header tag, const auto& word) {
        Loop loop{{{"btl_base_unexpected_limit", "1M"}}};
        loop.worker.on(HandlerId{1}, [](const Message&) { FAIL_CHECK("the handler ran"); });
        auto received = loop.worker.tag_receive({0, 1}, {});
        loop.endpoint.send_control(tag, kit::bytes_of(word));
        check_fails([&] { loop.worker.wait(received, std::chrono::seconds{60}); }, FERRY_ERR_PROTOCOL, {"it sent"});
    };
    const auto control = [](Service::Id service) { return Header{service, Header::control}; };
    check_refused(Header{Service::eager}, char{});
    check_refused(control(Service::eager), std::uint64_t{});
    check_refused(control(Service::rts), Rts{2, 10, 11, 0, 1, Protocol::streamed, 0});
    check_refused(control(Service::rts), Rts{2, 10, 0, 0, 1, Protocol::read, 0});
    check_refused(control(Service::rts), Rts{2, 10, 0, 0, 1, Protocol{9}, 0});
    check_refused(control(Service::rts), Rts{2, 1 << 30, 1 << 30, 0, 0, Protocol::eager, 0});
    check_refused(control(Service::rts), tag::WithBuffer<Rts>{{2, 10, 0, 0, 1, Protocol::read, 0}, {}});
    check_refused(control(Service::head), char{});
    check_refused(control(Service::body), std::array<std::uint64_t, 2>{});
    check_refused(control(Service::cts), tag::Cts{0, 0, 0, 1});
    check_refused(control(Service::sender_fin), tag::SenderFin{});
    check_refused(control(Service::receiver_fin), tag::ReceiverFin{});
    check_refused(Header{1}.framed(4 * 17), std::array<std::uint32_t, 18>{});
    check_refused(Header{1}.framed(3), std::uint64_t{});
}
