#include "tag/matching.hpp"

#include <deque>
#include <list>
#include <random>

#include "harness/catch.hpp"

using namespace ferry;
using namespace ferry::tag;

namespace {

struct Posted {
    ferry_filter filter;
    support::ListHook<Posted> hook{};
    Slot<Posted> slot{};
    Slot<Posted> completion_slot{};
    ferry_completion* completion = nullptr;
    std::uint64_t order = 0;
};

struct Waiting {
    ferry_envelope envelope;
    support::ListHook<Waiting> hook{};
    std::array<Slot<Waiting>, most_indexes> slots{};
};

bool plainly_accepts(const ferry_filter& filter, const ferry_envelope& envelope) {
    return (filter.tag & filter.mask) == (envelope.tag & filter.mask) &&
           (filter.source.rank == FERRY_ANY_RANK ||
            (filter.source.rank == envelope.source.rank && filter.source.worker == envelope.source.worker));
}

template <class T, class Accepts>
T* take_first(std::list<T*>& list, Accepts accepts) {
    const auto found = std::ranges::find_if(list, accepts);
    T* const item = found != list.end() ? *found : nullptr;
    list.remove(item);
    return item;
}

}  // namespace

TEST_CASE("both queues match as two plain lists would, with more masks than there are indexes") {
    std::mt19937_64 random{GENERATE(1U, 2U, 3U)};
    const auto any_tag = [&] { return random() % 8 << 61U | random() % 16; };
    const auto any_peer = [&] {
        return ferry_peer{static_cast<std::uint32_t>(random() % 3), static_cast<std::uint32_t>(random() % 2)};
    };
    constexpr std::array<std::uint64_t, 6> masks{~0ULL, ~0ULL, ~1ULL, 15, 7ULL << 61U | 3, ~0ULL >> 1U};

    PostedQueue<Posted> posted;
    UnexpectedQueue<Waiting> unexpected;
    std::deque<Posted> receives;
    std::deque<Waiting> messages;
    std::list<Posted*> plain_posted;
    std::list<Waiting*> plain_unexpected;
    std::size_t longest = 0;
    for (int step = 0; step < 8000; ++step) {
        if (random() % 10 < (step / 1000 % 2 == 0 ? 9U : 1U)) {
            Waiting& message = messages.emplace_back(Waiting{{any_peer(), any_tag(), 0}});
            Posted* const due =
                take_first(plain_posted, [&](Posted* one) { return plainly_accepts(one->filter, message.envelope); });
            REQUIRE(posted.find(message.envelope.source, message.envelope.tag) == due);
            if (due != nullptr) {
                posted.remove(*due);
            } else {
                unexpected.add(*plain_unexpected.emplace_back(&message));
            }
        } else {
            const ferry_peer source = random() % 3 == 0 ? ferry_peer{FERRY_ANY_RANK, any_peer().worker} : any_peer();
            Posted& receive = receives.emplace_back(Posted{{source, any_tag(), masks.at(random() % masks.size())}});
            Waiting* const due = take_first(
                plain_unexpected, [&](Waiting* one) { return plainly_accepts(receive.filter, one->envelope); });
            REQUIRE(unexpected.find(receive.filter) == due);
            if (due != nullptr) {
                unexpected.remove(*due);
            } else {
                posted.add(*plain_posted.emplace_back(&receive));
            }
        }
        longest = std::max(longest, std::min(plain_posted.size(), plain_unexpected.size()));
    }
    CHECK(longest > 64);
}

TEST_CASE("posted receives are found by their completion, the oldest first") {
    std::mt19937_64 random{1};
    std::array<ferry_completion, 200> completions{};
    PostedQueue<Posted> posted;
    std::deque<Posted> receives;
    std::list<Posted*> plain;
    for (int step = 0; step < 8000; ++step) {
        ferry_completion* const completion = &completions.at(random() % completions.size());
        if (random() % 10 < (step / 1000 % 2 == 0 ? 8U : 2U)) {
            posted.add(*plain.emplace_back(&receives.emplace_back(Posted{.filter = {}, .completion = completion})));
            continue;
        }
        Posted* const due = take_first(plain, [&](Posted* one) { return one->completion == completion; });
        REQUIRE(posted.find(completion) == due);
        if (due != nullptr) {
            posted.remove(*due);
        }
    }
}

TEST_CASE("10,000 tags spread over the buckets, in whichever bits they differ") {
    for (const unsigned shift : {0U, 8U, 16U, 24U, 32U, 40U, 48U}) {
        std::vector<int> chains(1 << 15);
        std::uint64_t looks = 0;
        for (std::uint64_t tag = 0; tag < 10000; ++tag) {
            looks += ++chains[Pattern{~0ULL, false}.hash({1, 0}, tag << shift) >> 49U];
        }
        INFO("from bit " << shift);
        CHECK(looks < 15000);
    }
}
