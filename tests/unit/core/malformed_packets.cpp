// What a peer that has gone wrong might send is handed straight to a worker.
#include <random>

#include "api/context.hpp"
#include "harness/catch.hpp"

using namespace ferry;
using core::Header;
using rma::Service;

namespace {

struct Victim {
    Victim() {
        const char* build = std::getenv("FERRY_BUILD");
        REQUIRE(build != nullptr);
        const ferry_context_options quiet{.log = [](void*, std::uint32_t, const char*) {}};
        context = ferry_context::create(
            quiet,
            mca::Inputs{{{"mca_base_component_path", std::string{build} + "/lib/ferry/.libs", {mca::Source::api}},
                         {"btl", "self", {mca::Source::api}}}});
        key = context->add_region(memory.data() + 64, 64, {}).key;
        endpoint = &context->acquire_worker(0).core.endpoint(ferry_peer{});
    }

    void receive(Header tag, kit::Bytes data) const {
        core::Worker::deliver(endpoint, tag.bits(), data.data(), data.size());
    }
    [[nodiscard]] test::Outcome failure() const {
        const ferry_status status = endpoint->status();
        return {status, support::last_error()};
    }

    alignas(8) std::array<std::byte, 192> memory{};
    ferry_context::Owned context;
    ferry_btl_key key{};
    core::Endpoint* endpoint = nullptr;
};

Header request(std::uint32_t service) { return {service, Header::request}; }

template <class T>
kit::Bytes bytes_of(const T& value) {
    return std::as_bytes(std::span{&value, 1});
}

}  // namespace

TEST_CASE("a malformed message fails its endpoint, and says what was wrong") {
    const auto check = [](Header tag, kit::Bytes data, const char* words) {
        const Victim victim;
        victim.receive(tag, data);
        test::check_outcome(victim.failure(), FERRY_ERR_PROTOCOL, {"rank 0", words});
    };
    check({1, Header::reply, 7}, {}, "an answer that matches no request");
    check(request(Service::put).answered(FERRY_DONE), {}, "an answer that matches no request");
    check(request(core::hello_service - 1), {}, "a service that does not exist");
    check(request(FERRY_BTL_HANDLERS - 1), {}, "a service that does not exist");
    check({Service::put, Header::control}, {}, "a kind that is invalid for its service");
    check(request(Service::get), bytes_of(1), "a malformed message");
    check(request(Service::atomic), bytes_of(rma::AtomicRequest{.op = FERRY_ATOMIC_XOR, .type = FERRY_DOUBLE}),
          "a malformed message");
    for (const kit::Blocks blocks : {kit::Blocks{0, 8}, kit::Blocks{5, 8}, kit::Blocks{8, UINT64_MAX - 7}}) {
        check(request(Service::get_blocks), bytes_of(rma::RemoteBlocks{{.size = 16}, blocks}), "a malformed message");
    }
    check(Header{1}.as_fragment(), bytes_of(std::uint64_t{core::largest_message + 1}), "an invalid message size");
    check(Header{1}.as_fragment(), bytes_of(std::array<std::uint64_t, 2>{4, 0}),
          "a fragment beyond the announced size of its message");
}

TEST_CASE("no request, however wrong, writes outside the region that it names") {
    std::mt19937_64 random{5};
    int written = 0;
    for (int round = 0; round < 40; ++round) {
        Victim victim;
        for (int count = 0; count < 200; ++count) {
            std::array<std::uint64_t, 32> words{};
            for (std::uint64_t& word : words) {
                word = random() % 2 == 0 ? random() : random() % 80;
            }
            // Most name the real region, or they would all end at the first check.
            const rma::RemoteAddress place{victim.key.stamp, words[1], victim.key.slot,
                                           static_cast<std::uint32_t>(words[2])};
            if (random() % 8 != 0) {
                std::memcpy(words.data(), &place, sizeof place);
            }
            const Header tag = random() % 8 != 0
                                   ? request(core::first_service + static_cast<std::uint32_t>(random() % 9))
                                   : Header{static_cast<std::uint32_t>(random())};
            victim.receive(
                tag,
                std::as_bytes(std::span{words}).first(random() % 2 == 0 ? random() % 64 : random() % sizeof words));
        }
        const auto zeros = [&](std::size_t from) {
            return std::ranges::count(std::span{victim.memory}.subspan(from, 64), std::byte{});
        };
        CHECK(zeros(0) + zeros(128) == 128);
        written += zeros(64) != 64 ? 1 : 0;
    }
    CHECK(written > 0);
}
