#include <poll.h>

#include <atomic>
#include <thread>

#include "conformance/job.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

Parameters always_sleep() { return {{"btl_base_spin_usec", "0"}, {"btl_base_yield_usec", "0"}}; }

// A token goes round all ranks, in bursts long enough to change how a ring is watched.
void pass_tokens(Job& job, const std::function<void()>& wait) {
    std::uint64_t arrived = 0;
    job.worker.on(first_id, [&](const Message&) { ++arrived; });
    std::uint64_t expected = 0;
    for (int lap = 0; lap < 150; ++lap) {
        const int burst = lap % 4 == 0 ? 50 : 1;
        expected += burst;
        while (job.rank != 0 && arrived < expected) {
            wait();
        }
        for (int sent = 0; sent < burst;) {
            if (job.worker.try_send(job.next, first_id) == Post::done) {
                ++sent;
            } else {
                wait();
            }
        }
        while (arrived < expected) {
            wait();
        }
    }
    job.settle();
    CHECK(arrived == expected);
}

}  // namespace

TEST_CASE("a sleeping worker misses no wake-up") {
    Job job{always_sleep()};
    pass_tokens(job, [&] { REQUIRE(job.worker.wait_any(patience)); });
}

TEST_CASE("a rank that waits for a word sees each put and atomic that meets its condition") {
    Job job{always_sleep()};
    for (const Memory kind : {Memory::heap, Memory::host}) {
        const Window window{job, kind, 64};
        const auto own = window.all[job.rank].as<std::int64_t>() + 1;
        const auto next = window.next.as<std::int64_t>() + 1;
        CHECK_FALSE(job.worker.wait_until(own, Comparison::not_equal, 0, 1ms));
        job.context.barrier();
        for (std::int64_t lap = 1; lap <= 20; ++lap) {
            REQUIRE(job.worker.wait_until(own, Comparison::less_equal, job.rank == 0 ? 1 - lap : -lap, patience));
            const std::int64_t token = -lap;
            job.worker.wait(lap % 2 == 0 ? job.worker.put(next, {&token, 1})
                                         : job.worker.update(next, AtomicOp::add, -1));
        }
        CHECK(job.worker.wait_until(own, Comparison::equal, -20, patience));
        job.settle();
    }
}

TEST_CASE("the descriptor serves an event loop") {
    Job job;
    pass_tokens(job, [&] {
        pollfd watched{job.worker.descriptor(), POLLIN, 0};
        if (job.worker.arm()) {
            REQUIRE(poll(&watched, 1, 60000) == 1);
        }
        job.worker.progress();
    });
    // Without send there is nothing to sleep on but a timer.
    int readable = 0;
    for (int turn = 0; turn < 100; ++turn) {
        job.worker.progress();
        pollfd watched{job.worker.descriptor(), POLLIN, 0};
        readable += job.worker.arm() ? poll(&watched, 1, 0) : 0;
    }
    CHECK(readable < 50);
    job.context.barrier();
}

TEST_CASE("a sender that sleeps for room is woken when there is some") {
    Parameters parameters = smallest_queues();
    std::ranges::copy(always_sleep(), std::back_inserter(parameters));
    Job job{parameters};
    constexpr int count = 600;
    int arrived = 0;
    job.worker.on(first_id, [&](const Message&) { ++arrived; });
    for (int sent = 0; sent < count && job.rank == 0;) {
        if (job.worker.try_send(job.next, first_id, pattern(60, 0)) == Post::done) {
            ++sent;
        } else {
            REQUIRE(ferry_wait_room(job.worker.native(), patience.count()) == FERRY_DONE);
        }
    }
    await(job.worker, [&] { return job.previous != 0 || arrived == count; });
    job.settle();
}

TEST_CASE("a wait ends at its deadline, or when another thread wakes it") {
    Job job{{}, 2};
    CHECK(!job.worker.wait_any(0ns));
    CHECK(!job.worker.wait_any(5ms));
    const std::jthread waker{[&] {
        std::this_thread::sleep_for(5ms);
        job.worker.wake();
    }};
    CHECK(job.worker.wait_any(patience));
    job.context.barrier();

    Completion answered;
    while (job.worker.try_request({job.next, 1}, first_id, {}, answered) == Post::retry) {
        job.worker.progress();
    }
    check_fails([&] { job.worker.wait(answered, 5ms); }, FERRY_ERR_TIMEOUT);
    job.context.barrier();
    Worker late{job.context};
    late.on(first_id, [](const Message&) {});
    const std::jthread server{[&](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
            late.wait_any(1ms);
        }
    }};
    job.worker.wait(answered);
    job.context.barrier();
}

TEST_CASE("each thread has a worker of its own, and reaches every other") {
    constexpr std::uint32_t workers = 3;
    constexpr int rounds = 60;
    Job job{{}, workers};
    std::atomic<int> right{0};
    std::atomic<std::uint32_t> finished{0};
    const auto run = [&](Worker& worker, const std::stop_token& stop) {
        worker.on(first_id, [&](const Message& message) {
            message.reply(second_id, bytes_of(std::array{message.source().worker, worker.index()}));
        });
        worker.on(second_id, [&](const Message& message) {
            right += message.as<std::array<std::uint32_t, 2>>() == std::array{worker.index(), message.source().worker}
                         ? 1
                         : 0;
        });
        for (std::uint32_t turn = 0; turn < rounds * workers; ++turn) {
            worker.wait(worker.request({job.next, turn % workers}, first_id));
        }
        ++finished;
        while (stop.stop_possible() && !stop.stop_requested()) {
            worker.wait_any(1ms);
        }
    };
    std::vector<std::jthread> threads;
    for (std::uint32_t index = 1; index < workers; ++index) {
        threads.emplace_back([&](const std::stop_token& stop) {
            Worker own{job.context};
            run(own, stop);
        });
    }
    run(job.worker, {});
    while (finished != workers) {
        job.worker.wait_any(1ms);
    }
    check_fails([&] { return Worker{job.context}; }, FERRY_ERR_RESOURCE, {"all 3 workers"});
    job.context.barrier();
    CHECK(right == rounds * workers * workers);
}

TEST_CASE("many threads share a locked worker") {
    for (const Parameters& parameters : {Parameters{}, always_sleep()}) {
        Job job{parameters, 1, Threads::any};
        constexpr std::uint64_t threads = 4;
        constexpr std::uint64_t rounds = 50;
        const Window window{job, Memory::host, 8};
        std::atomic<std::uint64_t> echoes{0};
        std::array<std::atomic<std::uint64_t>, threads> arrived{};
        job.worker.on(first_id, [&](const Message& message) { message.reply(second_id); });
        job.worker.on(second_id, [&](const Message&) { ++echoes; });
        job.worker.on(last_id, [&](const Message& message) { ++arrived.at(message.as<std::uint64_t>()); });
        std::atomic<int> hung{0};
        std::vector<std::jthread> all;
        all.reserve(threads);
        for (std::uint64_t thread = 0; thread < threads; ++thread) {
            all.emplace_back([&, thread] {
                for (std::uint64_t round = 1; round <= rounds && hung == 0; ++round) {
                    job.worker.wait(job.worker.request(job.next, first_id));
                    job.worker.wait(job.worker.fetch_add(window.next.as<std::uint64_t>(), 1));
                    Reservation room = job.worker.reserve(job.next, 8);
                    std::ranges::copy(bytes_of(thread), room.data().begin());
                    room.commit(last_id);
                    hung += job.worker.wait_until([&] { return arrived.at(thread) >= round; }, patience) ? 0 : 1;
                }
            });
        }
        all.clear();
        job.settle();
        CHECK(hung == 0);
        CHECK(echoes == threads * rounds);
        CHECK(*window.storage.as<std::uint64_t>() == threads * rounds);
    }
}

TEST_CASE("threads that all wait for room on a locked worker all get it") {
    Job job{smallest_queues(), 1, Threads::any};
    constexpr int count = 300;
    std::atomic<int> arrived{0};
    job.worker.on(first_id, [&](const Message&) { ++arrived; });
    std::vector<std::jthread> all;
    for (const std::size_t size : {8, 60, 200}) {
        all.emplace_back([&, payload = pattern(size, 0)] {
            for (int sent = 0; sent < count; ++sent) {
                job.worker.send(job.next, first_id, payload);
            }
        });
    }
    all.clear();
    await(job.worker, [&] { return arrived == 3 * count; });
    job.settle();
}

TEST_CASE("an event loop carries on what another thread posts to its locked worker") {
    Job job{{}, 1, Threads::any};
    std::atomic<bool> arrived{job.previous != 0};
    std::atomic<bool> done{false};
    job.worker.on(first_id, [&](const Message& message) { arrived = is_pattern(message.data(), max_message, 1); });
    const std::jthread loop{[&] {
        for (pollfd watched{job.worker.descriptor(), POLLIN, 0}; !done; job.worker.progress()) {
            if (job.worker.arm() && !done) {
                poll(&watched, 1, -1);
            }
        }
    }};
    std::this_thread::sleep_for(5ms);
    const std::vector<std::byte> payload = pattern(max_message, 1);
    // Only one rank sends, so that no arrival wakes its loop.
    while (job.rank == 0 && job.worker.try_send(job.next, first_id, payload) == Post::retry) {
        std::this_thread::yield();
    }
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (!arrived && std::chrono::steady_clock::now() < deadline) {
        std::this_thread::sleep_for(1ms);
    }
    CHECK(arrived);
    // Making a context is a barrier that does not progress this worker.
    static_cast<void>(Context{{.settings = {{"btl", "self"}}}});
    job.settle();
    done = true;
    job.worker.wake();
}

TEST_CASE("the progress thread serves a target that computes, and leaves its handlers to it") {
    Job job{{{"btl_base_progress_thread", "on"}}};
    constexpr std::size_t size = 100000;
    const Window window{job, Memory::host, 8 + size};
    const std::thread::id own_thread = std::this_thread::get_id();
    std::vector<int> arrived;
    job.worker.on(first_id, [&](const Message& message) {
        CHECK(std::this_thread::get_id() == own_thread);
        arrived.push_back(message.as<int>());
    });
    // Rank 0 lets each rank go, the last first, only when its operations there are complete.
    if (job.rank == 0) {
        for (Rank to = job.context.size(); to-- != 0;) {
            job.worker.send(to, first_id, bytes_of(1));
            job.worker.wait(job.worker.put(window.all[to] + 8, pattern(size, to)));
            job.worker.send(to, first_id, bytes_of(2));
            std::vector<std::byte> back(size);
            job.worker.wait(job.worker.get(window.all[to] + 8, back));
            CHECK(is_pattern(back, size, to));
            job.worker.wait(job.worker.fetch_add(window.all[to].as<std::uint64_t>(), 1));
        }
    } else {
        const auto deadline = std::chrono::steady_clock::now() + patience;
        const std::atomic_ref released{*window.storage.as<std::uint64_t>()};
        while (released == 0 && std::chrono::steady_clock::now() < deadline) {
            std::this_thread::sleep_for(100us);
        }
        REQUIRE(released == 1);
    }
    await(job.worker, [&] { return arrived.size() == 2; });
    CHECK((arrived == std::vector{1, 2}));
    job.settle();
}
