// A peer is killed at a seeded point, in the midst of every kind of traffic in both directions.
#include <deque>
#include <random>

#include "faults/family.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

constexpr std::array protocols{"auto", "streamed", "rendezvous-read", "rendezvous-write", "runting-read"};
constexpr std::array<std::size_t, 4> sizes{8, 3000, 70000, window_size};
constexpr HandlerId landing{9};

// A timer's signal falls between any two instructions.
void die_in(std::chrono::nanoseconds delay) {
    sigevent event{};
    event.sigev_signo = SIGKILL;
    timer_t timer{};
    const itimerspec once{{}, {0, delay.count() + 1}};
    timer_create(CLOCK_MONOTONIC, &event, &timer);
    timer_settime(timer, 0, &once, nullptr);
}

void live_until_killed(Worker& worker, Rank parent, std::uint64_t seed) {
    std::mt19937_64 random{seed};
    const std::vector<std::byte> source = pattern(window_size, 1);
    std::vector<std::byte> sink(window_size);
    Completion sending;
    Completion receiving;
    worker.on(landing, [](const Message&) {});
    for (std::int64_t events_left = 1 + static_cast<std::int64_t>(random() % 60);;) {
        if (sending.outstanding() == 0) {
            static_cast<void>(worker.try_tag_send(parent, 1, Bytes{source}.first(sizes[random() % 4]), sending,
                                                  SendMode::synchronous));
        }
        if (receiving.outstanding() == 0) {
            static_cast<void>(worker.try_tag_receive({parent, 2}, sink, receiving));
        }
        const bool was_counting = events_left > 0;
        events_left -= was_counting ? worker.progress() : 0;
        if (was_counting && events_left <= 0) {
            die_in(std::chrono::nanoseconds{seed % 2 == 0 ? 0 : random() % 500'000});
        }
        worker.progress();
    }
}

/// One operation, and how often it has ended.
struct Posted {
    int ends = 0;
    ferry_status status = FERRY_DONE;
    Completion completion{[this](ferry_status how) {
        ++ends;
        status = how;
    }};
};

Post post_any(Worker& worker, const Child& victim, std::uint64_t choice, Bytes source, std::span<std::byte> sink,
              Completion& completion) {
    const Remote<> target = choice / 16 % 2 == 0 ? victim.heap : victim.host;
    switch (choice % 9) {
        case 0: return worker.try_request(victim.rank, echo, source, completion);
        case 1: return worker.try_put(target, source, completion);
        case 2: return worker.try_get(target, sink.first(source.size()), completion);
        case 3: return worker.try_atomic(victim.counter, {AtomicOp::add, 1}, completion);
        case 4: return worker.try_tag_send(victim.rank, 2, source, completion);
        case 5: return worker.try_tag_receive({victim.rank, 1}, sink, completion);
        case 6: return worker.try_request(Long{target, landing, {}, source}, completion);
        case 7: return worker.try_put_notify(target, source, {landing}, completion);
        default: return worker.try_flush(completion);
    }
}

void survive(std::uint64_t seed) {
    const Parameters parameters{{"btl_base_protocol", protocols[seed % protocols.size()]},
                                {"btl_base_peer_timeout", "10"}};
    Child victim{[&](Worker& worker, Rank parent) { live_until_killed(worker, parent, seed); }, parameters};
    Child bystander{{}, parameters};
    Context context = make_context(parameters);
    Worker worker{context};
    std::vector<Peer> deaths;
    worker.on_error([&](Peer peer, const Error&) { deaths.push_back(peer); });
    worker.on(answer, [](const Message&) {});
    bystander.adopt(context);
    worker.wait(worker.request(bystander.rank, echo));
    victim.adopt(context);

    std::mt19937_64 random{seed};
    const std::vector<std::byte> source = pattern(window_size, 2);
    std::vector<std::byte> sink(window_size);
    std::deque<Posted> posted;
    const auto under_way = [&] { return std::ranges::count(posted, 0, &Posted::ends); };
    Outcome refusal;
    await(worker, [&] {
        while (refusal.status == FERRY_DONE && under_way() < 12) {
            Post post = Post::retry;
            Posted& next = posted.emplace_back();
            const Bytes data = Bytes{source}.first(sizes[random() % 4]);
            refusal =
                outcome_of([&] { return post = post_any(worker, victim, random(), data, sink, next.completion); });
            if (post != Post::posted) {
                CHECK(next.ends == 0);
                posted.pop_back();
                worker.wake();
                break;
            }
        }
        return refusal.status != FERRY_DONE && under_way() == 0;
    });
    check_outcome(refusal, FERRY_ERR_PEER_FAILED, {"rank " + std::to_string(victim.rank)});

    worker.wait(worker.put(bystander.host, source));
    worker.wait(worker.get(bystander.host, sink));
    CHECK(same(sink, source));
    for (const Posted& one : posted) {
        CHECK(one.ends == 1);
        CHECK((one.status == FERRY_DONE || one.status == FERRY_ERR_PEER_FAILED));
    }
    CHECK(std::ranges::count(deaths, Peer{bystander.rank}) == 0);
}

}  // namespace

TEST_CASE("wherever a peer is killed, each operation ends once, and the others go on") {
    const char* const asked = std::getenv("FERRY_TEST_KILLS");
    for (std::uint64_t seed = 0; seed < (asked != nullptr ? std::stoull(asked) : 20); ++seed) {
        CAPTURE(seed);
        survive(seed);
    }
}
