// What the libfabric provider stands on, as far as its own tests cannot reach it: short addresses, named regions,
// accumulates and untagged messages.
#include "api/pair.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

using ShortAddress = std::array<std::byte, FERRY_SHORT_ADDRESS>;

ShortAddress short_address_of(const Context& context) {
    ShortAddress address{};
    REQUIRE(ferry_short_address(context.native(), address.data()) == FERRY_DONE);
    return address;
}

void check_refused(ferry_status status, ferry_status wanted, const char* part) {
    check_outcome({status, ferry_last_error()}, wanted, {part});
}

}  // namespace

TEST_CASE("a short address keeps its job's rank, stands for the whole one, and shows any damage") {
    Context first = rank_of_two(0);
    std::optional<Context> second = rank_of_two(1);
    const Context stranger;
    const ShortAddress address = short_address_of(*second);
    CHECK(short_address_of(*second) == address);
    CHECK(first.add_peer(short_address_of(stranger)) == 2);
    CHECK(first.add_peer(stranger.address()) == 2);
    CHECK(first.add_peer(address) == 1);
    for (std::size_t index = 0; index < address.size(); ++index) {
        ShortAddress damaged = address;
        damaged.at(index) ^= std::byte{4};
        CHECK(ferry_check_address(damaged.data(), damaged.size()) < 0);
    }
    const Worker worker{first};
    if (GENERATE(true, false)) {
        CHECK(ferry_connect(worker.native(), {1, 0}) == FERRY_DONE);
    } else {
        second.reset();
        check_refused(ferry_connect(worker.native(), {1, 0}), FERRY_ERR_PEER_FAILED, "destroyed its context");
    }
}

TEST_CASE("a process that has the rank of another in its job is given the eager credits that it assumes") {
    Talk talk;
    Context twin = rank_of_two(0);
    Worker sender{twin};
    REQUIRE(twin.add_peer(talk.second.address()) == 1);
    REQUIRE(talk.second.add_peer(talk.first.address()) == 0);
    const std::vector data = pattern(100, 1);
    sender.wait(sender.tag_send(1, 1, data));
    sender.wait(sender.tag_send(1, 2, data));
    std::vector<std::byte> buffer(data.size());
    talk.receive(2, buffer);
    talk.receive(1, buffer);
    CHECK(same(buffer, data));
}

TEST_CASE("a named key serves atomics, strides and accumulates, which a flush waits for") {
    Talk talk;
    ferry_worker* const worker = talk.sender.native();
    std::array<std::uint64_t, 4> words{};
    ferry_region* region = nullptr;
    REQUIRE(ferry_register_named(talk.second.native(), words.data(), sizeof words, 0, nullptr, &region) == FERRY_DONE);
    ferry_region* twin = nullptr;
    check_refused(ferry_register_named(talk.second.native(), &twin, 8, 0, nullptr, &twin), FERRY_ERR_MISUSE,
                  "has the name");
    ferry_key key{};
    REQUIRE(ferry_named_key(worker, {1, 0}, 0, &key) == FERRY_DONE);

    const std::array<std::uint64_t, 2> pair{5, 6};
    const ferry_stride stride{2, 8, 16};
    const ferry_shape shape{8, &stride, 1};
    const ferry_atomic_args add{FERRY_ATOMIC_ADD, FERRY_UINT64, {3}, {}, nullptr};
    ferry_accumulate_args multiply{FERRY_ACCUMULATE_MULTIPLY, FERRY_UINT64, 2, pair.data(), nullptr, nullptr};
    REQUIRE(ferry_put_strided(worker, &key, 0, pair.data(), &shape, 0, nullptr) == FERRY_POSTED);
    REQUIRE(ferry_atomic(worker, &key, 8, &add, 0, nullptr) == FERRY_POSTED);
    REQUIRE(ferry_accumulate(worker, &key, 0, &multiply, nullptr) == FERRY_POSTED);
    ferry_completion flushed{};
    REQUIRE(ferry_flush(worker, 1, &flushed) == FERRY_POSTED);
    talk.run([&] { return flushed.pending == 0; });
    CHECK(words == std::array<std::uint64_t, 4>{25, 18, 6, 0});
    void* pointer = &words;
    CHECK((ferry_direct_pointer(worker, &key, &pointer) == FERRY_DONE && pointer == nullptr));

    multiply.count = FERRY_MAX_ACCUMULATE / 8 + 1;
    check_refused(ferry_accumulate(worker, &key, 0, &multiply, nullptr), FERRY_ERR_ARGUMENT, "at most 512");
    multiply = {FERRY_ATOMIC_XOR, FERRY_DOUBLE, 1, pair.data(), nullptr, nullptr};
    check_refused(ferry_accumulate(worker, &key, 0, &multiply, nullptr), FERRY_ERR_ARGUMENT, "no accumulate");
    multiply.op = FERRY_ATOMIC_CSWAP;
    check_refused(ferry_accumulate(worker, &key, 0, &multiply, nullptr), FERRY_ERR_ARGUMENT, "NULL");
    ferry_deregister(region);
}

TEST_CASE("a wait for a word of a named region that is not mapped is an error") {
    const Context context;
    const Worker worker{context};
    ferry_region* region = nullptr;
    REQUIRE(ferry_register_named(context.native(), nullptr, 4096, 7, nullptr, &region) == FERRY_DONE);
    const ferry_condition condition{FERRY_EQUAL, FERRY_UINT64, {5}};
    check_refused(ferry_wait_until(worker.native(), ferry_region_key(region), 64, &condition, 0),
                  FERRY_ERR_OUT_OF_BOUNDS, "not mapped");
    ferry_deregister(region);
}

TEST_CASE("a buffer for many messages is left alone once its completion is forgotten") {
    Talk talk;
    struct Counted : ferry_completion {
        int calls = 0;
    } completion{{[](ferry_completion* self, ferry_status) { ++static_cast<Counted*>(self)->calls; }, 0, FERRY_DONE}};
    std::array<char, 8> buffer{};
    ferry_arrival arrival{};
    ferry_worker* const receiver = talk.receiver.native();
    const auto send = [&](const char* text, std::uint32_t flags) {
        REQUIRE(ferry_tag_send(talk.sender.native(), {1, 0}, 0, text, 2, flags, nullptr) == FERRY_DONE);
    };
    REQUIRE(ferry_untagged_receive_many(receiver, {FERRY_ANY_RANK, 0}, buffer.data(), buffer.size(), 0, &arrival,
                                        &completion) == FERRY_POSTED);
    send("ab", FERRY_SEND_UNTAGGED);
    talk.run([&] { return completion.calls == 1; });
    CHECK(ferry_forget(receiver, &completion) == FERRY_DONE);
    send("cd", FERRY_SEND_UNTAGGED);
    send("ef", 0);
    std::array<char, 2> later{};
    talk.receive(0, later);
    CHECK(later[0] == 'e');
    const ferry_segment segment{later.data(), later.size()};
    CHECK(ferry_untagged_receive(receiver, {0, 0}, &segment, 1, nullptr, nullptr) == FERRY_DONE);
    CHECK(std::tuple{completion.calls, std::string{buffer.data()}, later[0]} == std::tuple{1, "ab", 'c'});
}
