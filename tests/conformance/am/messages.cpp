#include <numeric>

#include "conformance/job.hpp"

using namespace ferry;
using namespace ferry::test;

TEST_CASE("messages of every size arrive whole and in order") {
    Job job;
    std::vector<std::size_t> sizes(130);
    std::iota(sizes.begin(), sizes.end(), 0);
    for (std::size_t power = 256; power < max_message; power *= 4) {
        sizes.insert(sizes.end(), {power - 9, 3, power - 8, power, power + 1, 2 * power});
    }
    sizes.insert(sizes.end(), {max_message, 0, 1});

    std::size_t arrived = 0;
    job.worker.on(last_id, [&](const Message& message) {
        INFO("message " << arrived);
        CHECK(is_pattern(message.data(), sizes.at(arrived), arrived + job.previous));
        CHECK(reinterpret_cast<std::uintptr_t>(message.data().data()) % 8 == 0);
        CHECK((message.source() == Peer{job.previous} && message.kind() == MessageKind::one_way &&
               message.handler() == last_id));
        ++arrived;
    });
    std::uint64_t bytes = 0;
    for (std::size_t index = 0; index < sizes.size(); ++index) {
        job.worker.send(job.next, last_id, pattern(sizes[index], index + job.rank));
        bytes += sizes[index];
    }
    await(job.worker, [&] { return arrived == sizes.size(); });
    job.settle();

    CHECK(arrived == sizes.size());
    for (const char* operation : {"send", "receive"}) {
        CHECK(job.carried(operation).count == sizes.size());
        CHECK(job.carried(operation).bytes == bytes);
        CHECK(job.carried(operation, "eager").count != 0);
        CHECK(job.carried(operation, "streamed").bytes >= max_message);
    }
    CHECK(job.context.route(job.next).component == job.component);
    CHECK(job.context.route(job.next).path == (job.has("send") ? Path::native : Path::emulated));
}

TEST_CASE("a header and its data arrive as one message") {
    Job job;
    std::vector<std::pair<std::size_t, std::size_t>> sizes{{max_message / 2, max_message / 2}};
    for (const std::size_t header : {0, 1, 14, 55, 56, 57, 3000}) {
        for (const std::size_t data : {0, 1, 42, 43, 500, 70000}) {
            sizes.emplace_back(header, data);
        }
    }
    std::size_t arrived = 0;
    job.worker.on(first_id, [&](const Message& message) {
        CHECK(is_pattern(message.data(), sizes.at(arrived).first + sizes.at(arrived).second, arrived));
        ++arrived;
    });
    const auto send = [&](Bytes header, Bytes data) {
        return ferry_send_with_header(job.worker.native(), {job.next, 0}, 1, header.data(), header.size(), data.data(),
                                      data.size());
    };
    for (std::size_t index = 0; index < sizes.size(); ++index) {
        std::vector<std::byte> header = pattern(sizes[index].first + sizes[index].second, index);
        const std::vector<std::byte> data{header.begin() + static_cast<std::ptrdiff_t>(sizes[index].first),
                                          header.end()};
        header.resize(sizes[index].first);
        ferry_status status = FERRY_RETRY;
        await(job.worker, [&] { return status != FERRY_RETRY || (status = send(header, data)) != FERRY_RETRY; });
        CHECK(status == FERRY_DONE);
    }
    const std::vector<std::byte> largest(max_message);
    CHECK(send(largest, bytes_of('x')) == FERRY_ERR_ARGUMENT);
    await(job.worker, [&] { return arrived == sizes.size(); });
    job.settle();
}

TEST_CASE("a message is built in place, and may be cut short or abandoned") {
    Job job;
    const auto sizes = std::to_array<std::size_t>({0, 24, 200, 3000, 200000});
    std::size_t arrived = 0;
    job.worker.on(first_id, [&](const Message& message) {
        CHECK(is_pattern(message.data(), sizes.at(arrived) / 2, arrived));
        ++arrived;
    });
    for (std::size_t index = 0; index < sizes.size(); ++index) {
        std::ranges::fill(job.worker.reserve(job.next, sizes.at(index)).data(), std::byte{0x7f});
        Reservation room = job.worker.reserve(job.next, sizes.at(index));
        std::ranges::copy(pattern(sizes.at(index), index), room.data().begin());

        check_fails([&] { job.worker.send(job.next, first_id); }, FERRY_ERR_MISUSE, {"reserved"});
        check_fails([&] { return job.worker.try_reserve(job.next, 8); }, FERRY_ERR_MISUSE, {"reserved"});
        check_fails([&] { job.worker.wait_any(); }, FERRY_ERR_MISUSE, {"reserved"});
        check_fails([&] { room.commit(first_id, sizes.at(index) + 1); }, FERRY_ERR_ARGUMENT);
        room.commit(first_id, sizes.at(index) / 2);
    }
    await(job.worker, [&] { return arrived == sizes.size(); });
    job.settle();
    CHECK(job.carried("receive").count == sizes.size());
}

TEST_CASE("a request completes after its reply, or after a handler that gave none") {
    Job job;
    const std::vector<std::byte> answer = pattern(max_message, 7);
    Completion lent;
    job.worker.on(first_id, [&](const Message& message) {
        CHECK(message.kind() == MessageKind::request);
        const auto [way, size] = message.as<std::array<std::size_t, 2>>();
        if (way == 0) {
            return;
        }
        if (way == 1) {
            message.reply(second_id, pattern(size, 7));
        } else if (way == 2) {
            CHECK(message.reply(second_id, std::span{answer}.first(size), lent) != Post::retry);
        } else {
            Reservation room = job.worker.try_reserve(message.source(), size, MessageKind::reply);
            REQUIRE(room);
            std::ranges::copy(pattern(size, 7), room.data().begin());
            room.commit(second_id);
        }
        check_fails([&] { message.reply(second_id); }, FERRY_ERR_MISUSE, {"already has a reply"});
    });
    std::vector<std::vector<std::byte>> replies;
    job.worker.on(second_id, [&](const Message& message) {
        CHECK(message.kind() == MessageKind::reply);
        replies.emplace_back(message.data().begin(), message.data().end());
        check_fails([&] { message.reply(second_id); }, FERRY_ERR_MISUSE, {"only the handler of a request"});
    });

    for (const std::size_t way : {0, 1, 2, 3}) {
        for (const std::size_t size : {std::size_t{0}, std::size_t{40}, std::size_t{5000}, max_message}) {
            replies.clear();
            job.worker.wait(job.worker.request(job.next, first_id, bytes_of(std::array{way, size})));
            REQUIRE(replies.size() == (way == 0 ? 0 : 1));
            CHECK((way == 0 || is_pattern(replies[0], size, 7)));
        }
    }
    Completion built;
    Reservation room = job.worker.reserve(job.next, 16, MessageKind::request);
    std::ranges::copy(bytes_of(std::array<std::size_t, 2>{1, 9}), room.data().begin());
    room.commit(first_id, 16, &built);
    job.worker.wait(built);
    CHECK(replies.back().size() == 9);
    job.settle();
    CHECK(lent.outstanding() == 0);
}

TEST_CASE("requests beyond the credits are refused") {
    Job job{{{"btl_base_credits", "3"}}};
    job.worker.on(first_id, [](const Message&) {});
    Completion all;
    for (int posted = 0; posted < 3;) {
        if (job.worker.try_request(job.next, first_id, {}, all) == Post::posted) {
            ++posted;
        } else {
            job.worker.wait_any(patience);
            posted = static_cast<int>(all.outstanding());
        }
    }
    CHECK(job.worker.try_request(job.next, first_id, {}, all) == Post::retry);
    CHECK(!job.worker.try_reserve(job.next, 8, MessageKind::request));
    CHECK(all.outstanding() == 3);
    job.worker.wait(all);
    job.settle();
}

TEST_CASE("a refused message has no effect, and the others wait for a worker to take them") {
    Job job{{}, 2};
    std::uint64_t sent = 0;
    for (int refusals = 0; refusals < 100;) {
        const bool refused = job.worker.try_send({job.next, 1}, first_id, bytes_of(sent)) == Post::retry;
        refusals = refused ? refusals + 1 : 0;
        sent += refused ? 0 : 1;
        job.worker.progress();
        REQUIRE(sent < 100000);
    }
    const std::uint64_t expected = job.context.exchange(sent)[job.previous] + 1;

    Worker late{job.context};
    std::uint64_t arrived = 0;
    late.on(first_id, [&](const Message& message) { CHECK(message.as<std::uint64_t>() == arrived++); });
    Completion flushed;
    bool all_sent = false;
    while (!all_sent || arrived != expected || flushed.outstanding() != 0) {
        if (!all_sent && job.worker.try_send({job.next, 1}, first_id, bytes_of(sent)) == Post::done) {
            all_sent = job.worker.try_flush(flushed) != Post::retry;
        }
        late.progress();
        job.worker.wait_any(10us);
    }
    job.context.barrier();
    late.progress();
    CHECK(arrived == expected);
}

TEST_CASE("an all-to-all flood whose handlers reply ends, with one credit and the smallest queues") {
    Job job{smallest_queues()};
    constexpr std::uint64_t rounds = 150;
    Window window{job, Memory::host, 8};
    std::uint64_t replies = 0;
    std::uint64_t one_ways = 0;
    job.worker.on(first_id,
                  [&](const Message& message) { message.reply(second_id, pattern(message.data().size() * 3, 1)); });
    job.worker.on(second_id, [&](const Message& message) {
        replies += is_pattern(message.data(), message.data().size(), 1) ? 1 : 0;
    });
    job.worker.on(last_id, [&](const Message&) { ++one_ways; });

    Completion all;
    const auto insist = [&](auto attempt) {
        while (attempt() == Post::retry) {
            REQUIRE(job.worker.wait_any(patience));
        }
    };
    for (std::uint64_t round = 0; round < rounds; ++round) {
        for (Rank to = 0; to < job.context.size(); ++to) {
            const std::vector<std::byte> payload = pattern(round * 7 % 400, round);
            insist([&] { return job.worker.try_request(to, first_id, payload, all); });
            insist([&] { return job.worker.try_send(to, last_id, payload); });
            insist([&] { return job.worker.try_atomic(window.all[to].as<std::uint64_t>(), {AtomicOp::add, 1}, all); });
        }
    }
    job.worker.wait(all);
    await(job.worker, [&] { return one_ways == rounds * job.context.size(); });
    job.settle();
    CHECK(replies == rounds * job.context.size());
    CHECK(*window.storage.as<std::uint64_t>() == rounds * job.context.size());
}

TEST_CASE("handlers run only inside progress, and may send but not wait") {
    Job job;
    int calls = 0;
    bool owes = false;
    job.worker.on(second_id, [&](const Message&) { ++calls; });
    job.worker.on(first_id, [&](const Message& message) {
        ++calls;
        CHECK(job.worker.progress() == 0);
        check_fails([&] { job.worker.wait_any(); }, FERRY_ERR_MISUSE, {"cannot wait"});
        check_fails([&] { job.context.barrier(); }, FERRY_ERR_MISUSE);
        CHECK(ferry_worker_destroy(job.worker.native()) == FERRY_ERR_MISUSE);
        owes = job.worker.try_send(message.source(), second_id) == Post::retry;
    });
    for (bool sent = false; !sent;) {
        const int before = calls;
        sent = job.worker.try_send(job.next, first_id) == Post::done;
        CHECK(calls == before);
        job.worker.progress();
    }
    await(job.worker, [&] { return calls == 2 || owes; });
    if (owes) {
        job.worker.send(job.previous, second_id);
    }
    await(job.worker, [&] { return calls == 2; });
    job.settle();
}

TEST_CASE("a handler's exception reaches the call that ran it, and nothing is lost") {
    Job job;
    int calls = 0;
    job.worker.on(first_id, [&](const Message&) {
        if (++calls == 1) {
            throw Error{FERRY_ERR_SYSTEM, "from the handler"};
        }
    });
    int sent = 0;
    const auto exchange = [&] {
        while (sent < 2 || calls < 2) {
            if (sent < 2 && job.worker.try_send(job.next, first_id) == Post::done) {
                ++sent;
            } else {
                job.worker.wait_any(patience);
            }
        }
    };
    check_fails(exchange, FERRY_ERR_SYSTEM, {"from the handler"});
    exchange();
    job.settle();
    CHECK(calls == 2);
}

TEST_CASE("a message for a refused handler is an error at its sender") {
    Job job;
    for (const std::uint8_t id : {9, 77, 78, 79}) {
        job.worker.refuse_messages(HandlerId{id});
    }
    job.worker.on(first_id, [](const Message& message) { message.reply(HandlerId{9}); });
    check_fails([&] { job.worker.wait(job.worker.request(job.next, HandlerId{77})); }, FERRY_ERR_NO_HANDLER,
                {"rank " + std::to_string(job.next), "handler 77"});
    check_fails([&] { job.worker.wait(job.worker.request(job.next, first_id)); }, FERRY_ERR_NO_HANDLER, {"handler 9"});

    job.worker.send(job.next, HandlerId{78}, pattern(100000, 0));
    check_fails([&] { return job.worker.wait_until([] { return false; }, patience); }, FERRY_ERR_NO_HANDLER,
                {"handler 78"});

    std::vector<std::pair<Peer, ferry_status>> heard;
    job.worker.on_error([&](Peer peer, const Error& error) { heard.emplace_back(peer, error.status()); });
    job.worker.send(job.next, HandlerId{79});
    await(job.worker, [&] { return !heard.empty(); });
    job.settle();
    CHECK((heard == std::vector{std::pair{Peer{job.next}, FERRY_ERR_NO_HANDLER}}));
}

TEST_CASE("a message that arrives during a collective waits for a handler that is set just after it") {
    Job job;
    job.worker.send(job.next, first_id, bytes_of(1));
    job.worker.send(job.next, second_id, bytes_of(2));
    std::vector<int> arrived;
    const auto note = [&](const Message& message) { arrived.push_back(message.as<int>()); };
    job.worker.on(second_id, note);
    job.context.barrier();
    job.worker.on(first_id, note);
    await(job.worker, [&] { return arrived.size() == 2; });
    CHECK((arrived == std::vector{1, 2}));
    job.settle();
}

TEST_CASE("a rank, worker, handler or size that cannot be is refused") {
    Job job;
    const std::string size = std::to_string(job.context.size());
    check_fails([&] { job.worker.send(job.context.size(), first_id); }, FERRY_ERR_ARGUMENT, {"no rank " + size});
    check_fails([&] { job.worker.send(UINT32_MAX, first_id); }, FERRY_ERR_ARGUMENT, {"no rank"});
    check_fails([&] { job.worker.wait(job.worker.flush(job.context.size())); }, FERRY_ERR_ARGUMENT,
                {"no rank " + size});
    check_fails([&] { job.worker.send({job.next, 1}, first_id); }, FERRY_ERR_ARGUMENT, {"no worker 1"});
    job.worker.connect(job.next);
    check_fails([&] { job.worker.send(job.next, HandlerId{256}); }, FERRY_ERR_ARGUMENT, {"no handler 256"});
    check_fails([&] { job.worker.on(HandlerId{256}, [](const Message&) {}); }, FERRY_ERR_ARGUMENT, {"no handler 256"});
    check_fails([&] { job.worker.send(job.next, first_id, pattern(max_message + 1, 0)); }, FERRY_ERR_ARGUMENT,
                {"1048577"});
    CHECK(ferry_send(job.worker.native(), {job.next, 0}, 1, nullptr, 8) == FERRY_ERR_ARGUMENT);
    CHECK(job.worker.counters().empty());
    job.settle();
}
