#include <array>
#include <limits>
#include <thread>

#include <ferry/kit/access.hpp>

#include "harness/catch.hpp"
#include "unit/fixtures.hpp"

using namespace ferry;

namespace {

template <class T>
constexpr ferry_atomic_type type_of() {
    if constexpr (std::is_floating_point_v<T>) {
        return sizeof(T) == 4 ? FERRY_FLOAT : FERRY_DOUBLE;
    } else if constexpr (std::is_signed_v<T>) {
        return sizeof(T) == 4 ? FERRY_INT32 : FERRY_INT64;
    } else {
        return sizeof(T) == 4 ? FERRY_UINT32 : FERRY_UINT64;
    }
}

template <class T>
ferry_atomic_args atomic_of(ferry_atomic_op op, T operand, T compare, T* result) {
    // What a narrow type leaves of the unions must not matter.
    ferry_atomic_args atomic{op, type_of<T>(), {0x5555555555555555}, {0x3333333333333333}, result};
    std::memcpy(&atomic.operand, &operand, sizeof(T));
    std::memcpy(&atomic.compare, &compare, sizeof(T));
    return atomic;
}

// Fetching and not, between neighbours that must stay as they are.
template <class T>
void check_atomic(ferry_atomic_op op, T before, T operand, T after, T compare = 0) {
    INFO("op " << op << " on " << before << " with " << operand);
    for (const bool fetching : {true, false}) {
        std::array<T, 3> words{11, before, 22};
        std::array<T, 2> result{33, 44};
        const auto atomic = atomic_of(op, operand, compare, fetching ? result.data() : nullptr);
        CHECK(kit::apply_atomic(&words[1], atomic) == FERRY_DONE);
        CHECK(words == std::array<T, 3>{11, after, 22});
        CHECK(result == std::array<T, 2>{fetching ? before : 33, 44});
    }
}

}  // namespace

TEMPLATE_TEST_CASE("integer atomics", "", std::int32_t, std::uint32_t, std::int64_t, std::uint64_t) {
    using T = TestType;
    constexpr T least = std::numeric_limits<T>::min();
    constexpr T most = std::numeric_limits<T>::max();
    constexpr T ones = ~T{};
    CHECK(kit::atomic_width(type_of<T>()) == sizeof(T));
    check_atomic<T>(FERRY_ATOMIC_ADD, 5, 7, 12);
    check_atomic<T>(FERRY_ATOMIC_ADD, most, 1, least);
    check_atomic<T>(FERRY_ATOMIC_AND, 12, 10, 8);
    check_atomic<T>(FERRY_ATOMIC_OR, 12, 10, 14);
    check_atomic<T>(FERRY_ATOMIC_XOR, 12, 10, 6);
    check_atomic<T>(FERRY_ATOMIC_XOR, ones, ones, 0);
    for (const bool a : {false, true}) {
        for (const bool b : {false, true}) {
            const T high = a ? most / 2 + 1 : 0;
            check_atomic<T>(FERRY_ATOMIC_LAND, high, b ? 2 : 0, a && b ? 1 : 0);
            check_atomic<T>(FERRY_ATOMIC_LOR, high, b ? 2 : 0, a || b ? 1 : 0);
            check_atomic<T>(FERRY_ATOMIC_LXOR, high, b ? 2 : 0, a != b ? 1 : 0);
        }
    }
    check_atomic<T>(FERRY_ATOMIC_SWAP, 5, most, most);
    check_atomic<T>(FERRY_ATOMIC_MIN, 5, 3, 3);
    check_atomic<T>(FERRY_ATOMIC_MIN, 5, ones, std::is_signed_v<T> ? ones : 5);
    check_atomic<T>(FERRY_ATOMIC_MAX, 5, 3, 5);
    check_atomic<T>(FERRY_ATOMIC_MAX, ones, 5, std::is_signed_v<T> ? 5 : ones);
    check_atomic<T>(FERRY_ATOMIC_CSWAP, most, 9, 9, most);
    check_atomic<T>(FERRY_ATOMIC_CSWAP, most, 9, most, most / 2);
}

TEMPLATE_TEST_CASE("floating-point atomics", "", float, double) {
    using T = TestType;
    CHECK(kit::atomic_width(type_of<T>()) == sizeof(T));
    check_atomic<T>(FERRY_ATOMIC_ADD, 1.5, -0.25, 1.25);
    check_atomic<T>(FERRY_ATOMIC_SWAP, 1.5, -2, -2);
    check_atomic<T>(FERRY_ATOMIC_MIN, -1, -2, -2);
    check_atomic<T>(FERRY_ATOMIC_MIN, -2, -1, -2);
    check_atomic<T>(FERRY_ATOMIC_MAX, -2, -1, -1);
    check_atomic<T>(FERRY_ATOMIC_MAX, -1, -2, -1);
    check_atomic<T>(FERRY_ATOMIC_MIN, 1, std::numeric_limits<T>::quiet_NaN(), 1);
}

TEST_CASE("a misaligned atomic is refused") {
    std::array<std::uint64_t, 2> words{};
    auto* const bytes = reinterpret_cast<std::byte*>(words.data());
    CHECK(kit::apply_atomic(bytes + 4, atomic_of<std::uint64_t>(FERRY_ATOMIC_ADD, 1, 0, nullptr)) < 0);
    CHECK(kit::apply_atomic(bytes + 2, atomic_of<std::uint32_t>(FERRY_ATOMIC_ADD, 1, 0, nullptr)) < 0);
    CHECK(words == std::array<std::uint64_t, 2>{});
}

TEST_CASE("atomics of two threads exclude each other") {
    constexpr std::uint64_t rounds = 100000;
    std::uint64_t word = 0;
    const auto work = [&] {
        for (std::uint64_t round = 0; round < rounds; ++round) {
            kit::apply_atomic(&word, atomic_of<std::uint64_t>(FERRY_ATOMIC_ADD, 1, 0, nullptr));
            kit::apply_atomic(&word, atomic_of<std::uint64_t>(FERRY_ATOMIC_XOR, std::uint64_t{1} << 40U, 0, nullptr));
        }
    };
    std::thread other{work};
    work();
    other.join();
    CHECK(word == 2 * rounds);
}

TEST_CASE("a short copy is a memmove at every size and overlap") {
    const std::vector<std::byte> before = test::noise(256);
    for (std::size_t size = 0; size <= kit::short_copy_limit; ++size) {
        for (std::size_t to = 0; to <= 160; ++to) {
            std::vector<std::byte> expected = before;
            std::vector<std::byte> actual = before;
            std::memmove(&expected[to], &expected[81], size);
            kit::copy_short(&actual[to], &actual[81], size);
            INFO(size << " bytes from 81 to " << to);
            REQUIRE(std::memcmp(actual.data(), expected.data(), before.size()) == 0);
        }
    }
}
