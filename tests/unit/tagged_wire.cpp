// Looks at, and forges, the words of tagged messages inside a worker that talks to itself.
#include <ferry/ferry.hpp>

#include "api/worker.hpp"
#include "harness/catch.hpp"

using namespace ferry;
using namespace ferry::test;
using base::Service;

namespace {

using Parameters = std::vector<std::pair<std::string, std::string>>;

Parameters on_self(Parameters parameters) {
    const char* const build = std::getenv("FERRY_BUILD");
    REQUIRE(build != nullptr);
    parameters.insert(parameters.end(),
                      {{"btl", "self"}, {"mca_base_component_path", std::string{build} + "/lib/ferry/.libs"}});
    return parameters;
}

struct Loop {
    explicit Loop(const Parameters& parameters)
        : context{{.settings = on_self(parameters), .log = [](LogLevel, std::string_view) {}}} {}

    Context context;
    Worker worker{context};
    base::Worker& core = worker.native()->core;
};

/// Records how much of a buffer each call of a service's handler fills.
struct Watch {
    Watch(base::ServiceHandler& handler, Bytes its_buffer) : watched{handler}, buffer{its_buffer} {
        handler.arg = this;
        handler.run = [](void* arg, base::Endpoint& endpoint, base::Header tag, Bytes data) {
            auto& self = *static_cast<Watch*>(arg);
            const auto before = std::ranges::count(self.buffer, std::byte{});
            self.watched.run(self.watched.arg, endpoint, tag, data);
            self.copies.push_back(before - std::ranges::count(self.buffer, std::byte{}));
        };
    }

    base::ServiceHandler watched;
    Bytes buffer;
    std::vector<std::ptrdiff_t> copies;
};

}  // namespace

TEST_CASE("with in_order_128, the receiver copies a runt only in multiples of 128 bytes") {
    struct Row {
        const char* in_order;
        const char* budget;
        const char* capacity;
        std::vector<std::ptrdiff_t> copies;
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
        const auto watch = std::make_unique<Watch>(loop.core.inbox.handler_of(Service::head), buffer);
        auto received = loop.worker.tag_receive({0, 1}, buffer);
        loop.worker.wait(loop.worker.tag_send(0, 1, payload));
        loop.worker.wait(received);
        CHECK(watch->copies == row.copies);
        CHECK(buffer == payload);
        CHECK(loop.worker.counters().back().protocol == (row.copies.empty() ? "rendezvous-read" : "runting-read"));
    }
}

TEST_CASE("a malformed word fails its link, and the receives that wait on it") {
    using protocol::Protocol;
    using protocol::Rts;
    const auto check_refused = [](base::Header tag, const auto& word) {
        Loop loop{{{"btl_base_unexpected_limit", "1M"}}};
        loop.worker.on(HandlerId{1}, [](const Message&) { FAIL_CHECK("the handler ran"); });
        auto received = loop.worker.tag_receive({0, 1}, {});
        loop.core.outbox.send_control(loop.core.endpoints.get(ferry_peer{0, 0}), tag, kit::bytes_of(word));
        check_fails([&] { loop.worker.wait(received, std::chrono::seconds{60}); }, FERRY_ERR_PROTOCOL, {"it sent"});
    };
    const auto signal = [](Service service) { return base::Header::signal(service); };
    check_refused(base::Header{static_cast<std::uint32_t>(Service::eager)}, char{});
    check_refused(signal(Service::eager), std::uint64_t{});
    check_refused(signal(Service::announce), Rts{2, 10, 11, 0, 1, Protocol::streamed, 0});
    check_refused(signal(Service::announce), Rts{2, 10, 0, 0, 1, Protocol::read, 0});
    check_refused(signal(Service::announce), Rts{2, 10, 0, 0, 1, Protocol{9}, 0});
    check_refused(signal(Service::announce), Rts{2, 1 << 30, 1 << 30, 0, 0, Protocol::eager, 0});
    check_refused(signal(Service::announce), protocol::WithOffer<Rts>{{2, 10, 0, 0, 1, Protocol::read, 0}, {}});
    check_refused(signal(Service::head), char{});
    check_refused(signal(Service::body), std::array<std::uint64_t, 2>{});
    check_refused(signal(Service::invite), protocol::Cts{0, 0, 0, 1});
    check_refused(signal(Service::written), protocol::Written{});
    check_refused(signal(Service::received), protocol::Received{});
    check_refused(base::Header{1}.framed(4 * 17), std::array<std::uint32_t, 18>{});
    check_refused(base::Header{1}.framed(3), std::uint64_t{});
}
