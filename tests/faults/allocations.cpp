// Allocations that fail at random, in this program and in ferry.
#include <random>

#include "faults/family.hpp"

// AddressSanitizer needs its own operator new.
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define SANITIZED
#endif
#endif
#if !defined(SANITIZED) && !defined(__SANITIZE_ADDRESS__)

using namespace ferry;
using namespace ferry::test;

namespace {

thread_local std::minstd_rand* dice = nullptr;
thread_local int refusals = 0;

template <class Call>
auto short_of_memory(std::minstd_rand& random, Call call) {
    dice = &random;
    const auto result = call();
    dice = nullptr;
    return result;
}

// A peer that cannot be let in is lost.
bool is_expected(ferry_status status) {
    return status >= 0 || status == FERRY_ERR_RESOURCE || status == FERRY_ERR_PEER_FAILED;
}

}  // namespace

void* operator new(std::size_t size) {
    void* const memory = dice != nullptr && (*dice)() % 8 == 0 && ++refusals != 0 ? nullptr : std::malloc(size + 1);
    return memory != nullptr ? memory : throw std::bad_alloc{};
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

TEST_CASE("with one credit and allocations that fail, each emulated operation is refused or ends once", "[smcuda]") {
    const Parameters scarce{{"btl_smcuda_flags", "send"}, {"btl_smcuda_ring_size", "4k"}, {"btl_base_credits", "1"}};
    for (unsigned seed = 1; seed <= 30; ++seed) {
        CAPTURE(seed);
        Child target{{}, scarce};
        Context context = make_context(scarce);
        Worker owner{context};
        ferry_worker* const worker = owner.native();
        ferry_set_error_handler(worker, [](void*, ferry_peer, ferry_status, const char*) {}, nullptr);
        target.adopt(context);

        std::minstd_rand random{seed};
        std::vector<std::byte> data(20000);
        std::vector<ferry_completion> completions(40);
        static int ends = 0;
        int posted = ends = 0;
        std::uint64_t added = 0;
        for (ferry_completion& completion : completions) {
            completion.callback = [](ferry_completion*, ferry_status) { ++ends; };
            const unsigned kind = random() % 3;
            const std::size_t size = random() % 2 == 0 ? 8 : data.size();
            const ferry_atomic_args add{FERRY_ATOMIC_ADD, FERRY_UINT64, {1}};
            const ferry_status status = short_of_memory(random, [&] {
                return kind == 0   ? ferry_put(worker, &target.host.key, 0, data.data(), size, 1, &completion)
                       : kind == 1 ? ferry_get(worker, &target.host.key, 0, data.data(), size, 0, &completion)
                                   : ferry_atomic(worker, &target.counter.key, 0, &add, 1, &completion);
            });
            posted += status == FERRY_POSTED ? 1 : 0;
            const ferry_status end =
                short_of_memory(random, [&] { return ferry_wait(worker, &completion, patience.count()); });
            CAPTURE(status, end, ferry_last_error());
            REQUIRE((is_expected(status) && is_expected(end)));
            added += kind == 2 && status == FERRY_POSTED && end == FERRY_DONE ? 1 : 0;
        }
        CHECK(ends == posted);
        std::uint64_t total = 0;
        const Outcome reading = outcome_of([&] { return total = owner.wait(owner.fetch_add(target.counter, 0)); });
        CHECK((reading.status < 0 ? is_expected(reading.status) : total == added));
    }
    CHECK(refusals > 30);
}
#endif
