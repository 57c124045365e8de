// Short, Medium and Long.
#include <numeric>

#include "conformance/job.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

enum class Form { fixed, callers, supplied };

std::vector<std::uint32_t> words(std::size_t count, std::uint32_t first) {
    std::vector<std::uint32_t> all(count);
    std::iota(all.begin(), all.end(), first);
    return all;
}

Parameters packing(const std::string& limit, const std::string& alloc_limit) {
    const std::string prefix = "btl_" + component_under_test() + "_";
    return {{prefix + "packedlong_limit", limit}, {prefix + "packedlong_alloc_limit", alloc_limit}};
}

/// Sends a Long in any form and of any kind. False if there was no room.
bool try_long(Worker& worker, const Message* request, Long message, std::span<std::byte> payload, Form form,
              MessageKind kind, Completion& completion) {
    if (form == Form::fixed) {
        message.data = payload;
        return (request != nullptr             ? request->reply(message, completion)
                : kind == MessageKind::request ? worker.try_request(message, completion)
                                               : worker.try_send(message, completion)) != Post::retry;
    }
    // It asks for more than it sends, since the size that is committed decides.
    Prepared prepared = worker.try_prepare(
        message, {payload.size(), payload.size() + 1, kind, form == Form::callers ? payload.data() : nullptr});
    if (!prepared) {
        return false;
    }
    REQUIRE(prepared.data().size() >= payload.size());
    if (form == Form::supplied) {
        std::ranges::copy(payload, prepared.data().begin());
    }
    prepared.commit(payload.size(), &completion);
    return true;
}

/// Sends Longs to the next rank, each to a place of its own, and checks those that come.
class LongTraffic {
public:
    static constexpr std::size_t largest = 70000;
    static constexpr std::size_t room = 2 << 20;

    explicit LongTraffic(Job& job, Memory kind) : job_{job}, forth_{job, kind, room}, back_{job, kind, room} {
        job.worker.on(first_id, [this](const Message& message) { take(message, forth_); });
        job.worker.on(second_id, [this](const Message& message) { take(message, back_); });
        job.context.barrier();
    }

    void send(std::size_t size, Form form, MessageKind kind) {
        offset_ += std::exchange(last_size_, size) + 1;
        REQUIRE(offset_ + size < room);
        const Long message{
            forth_.next + offset_,
            first_id,
            {static_cast<std::uint32_t>(offset_), static_cast<std::uint32_t>(size), static_cast<std::uint32_t>(form)}};
        const std::span payload = make_payload(size, offset_);
        await(job_.worker, [&] { return try_long(job_.worker, nullptr, message, payload, form, kind, completion_); });
        due_ += kind == MessageKind::request ? 2 : 1;
    }

    void finish() {
        await(job_.worker, [&] { return arrived_ == due_ && completion_.outstanding() == 0; });
        job_.worker.wait(completion_);
        job_.settle();
    }

private:
    std::span<std::byte> make_payload(std::size_t size, std::uint64_t seed) {
        std::vector<std::byte>& payload = payloads_.emplace_back(pattern(size, seed));
        payload.emplace_back();
        return std::span{payload}.first(size);
    }

    void take(const Message& message, const Window& window) {
        ++arrived_;
        REQUIRE(message.arguments().size() == 3);
        const std::size_t offset = message.arguments()[0];
        const std::size_t size = message.arguments()[1];
        INFO(size << " bytes at " << offset);
        CHECK(message.category() == Category::long_message);
        CHECK(message.data().data() == window.storage.bytes().data() + offset);
        CHECK(is_pattern(message.data(), size, offset));
        CHECK(window.storage.bytes()[offset + size] == std::byte{});
        if (message.kind() == MessageKind::request) {
            CHECK(try_long(job_.worker, &message,
                           {back_.all[message.source().rank] + offset, second_id, message.arguments()},
                           make_payload(size, offset), static_cast<Form>(message.arguments()[2]), MessageKind::reply,
                           completion_));
        }
    }

    Job& job_;
    Window forth_;
    Window back_;
    std::vector<std::vector<std::byte>> payloads_;
    Completion completion_;
    std::size_t offset_ = 0;
    std::size_t last_size_ = 0;
    std::size_t due_ = 0;
    std::size_t arrived_ = 0;
};

}  // namespace

TEST_CASE("Shorts and Mediums carry their arguments, in order, as requests and as replies") {
    Job job;
    const MessageLimits limits = job.worker.limits(job.next);
    CHECK((limits.arguments == 16 && limits.medium == max_message));
    const auto size_with = [&](std::size_t count) {
        return count == 16 ? limits.medium : count < 8 ? count * 9 : job.eager_limit() - 12 * 4 + count - 12;
    };
    std::size_t requests = 0;
    std::size_t replies = 0;
    const auto check = [&](const Message& message, std::size_t serial) {
        INFO("message " << serial);
        const bool is_short = serial % 2 == 0;
        CHECK(std::ranges::equal(message.arguments(), words(serial / 2, serial)));
        CHECK(message.category() == (is_short ? Category::short_message : Category::medium));
        CHECK(is_pattern(message.data(), is_short ? 0 : size_with(serial / 2), serial));
        CHECK(reinterpret_cast<std::uintptr_t>(message.data().data()) % 8 == 0);
    };
    job.worker.on(first_id, [&](const Message& message) {
        check(message, requests++);
        if (message.category() == Category::short_message) {
            message.reply(Short{second_id, message.arguments()});
        } else {
            message.reply(Medium{second_id, message.arguments(), message.data()});
        }
    });
    job.worker.on(second_id, [&](const Message& message) { check(message, replies++); });
    Completion all;
    for (std::uint32_t count = 0; count <= max_arguments; ++count) {
        const Short first{first_id, std::span<const std::uint32_t>{words(count, 2 * count)}};
        await(job.worker, [&] { return job.worker.try_request(job.next, first, all) != Post::retry; });
        const std::vector<std::byte> payload = pattern(size_with(count), 2 * count + 1);
        const Medium second{first_id, std::span<const std::uint32_t>{words(count, 2 * count + 1)}, payload};
        await(job.worker, [&] { return job.worker.try_request(job.next, second, all) != Post::retry; });
    }
    job.worker.wait(all, patience);
    CHECK(replies == 2 * (max_arguments + 1));
    job.settle();
}

TEST_CASE("a Long is in place before its handler runs, packed up to its limit and by RDMA above") {
    const auto [limit, alloc_limit] =
        GENERATE(std::pair<std::size_t, std::size_t>{4012, 100}, std::pair<std::size_t, std::size_t>{0, 40000});
    Job job{packing(std::to_string(limit), std::to_string(alloc_limit))};
    CHECK(job.worker.limits(job.next).packed_long == limit);
    CHECK(job.worker.limits(job.next).packed_supplied_long == alloc_limit);
    LongTraffic traffic{job, limit != 0 ? Memory::host : Memory::heap};
    std::array<Counter, 2> due{};
    for (const Form form : {Form::fixed, Form::callers, Form::supplied}) {
        const std::size_t own = form == Form::supplied ? alloc_limit : limit;
        for (const std::size_t size : {std::size_t{0}, std::max<std::size_t>(own, 1) - 1, own, own + 1,
                                       std::size_t{4012}, LongTraffic::largest}) {
            traffic.send(size, form, MessageKind::request);
            traffic.send(size, form, MessageKind::one_way);
            Counter& path = due.at(own != 0 && size <= own ? 0 : 1);
            path.count += 3;
            path.bytes += 3 * size;
        }
    }
    traffic.finish();
    for (const char* operation : {"long-send", "long-receive"}) {
        CHECK(job.carried(operation, "packed").count == due[0].count);
        CHECK(job.carried(operation, "packed").bytes == due[0].bytes);
        CHECK(job.carried(operation, "rdma").count == due[1].count);
    }
    CHECK(job.carried("put").bytes == due[1].bytes);
    CHECK(job.carried("put", job.protocol(Operation::put, limit != 0 ? Memory::host : Memory::heap)).bytes ==
          due[1].bytes);
}

TEST_CASE("with one credit and the smallest queues, Long requests that cross get their Long replies") {
    Parameters parameters = smallest_queues();
    std::ranges::copy(packing("100", "100"), std::back_inserter(parameters));
    Job job{parameters};
    LongTraffic traffic{job, Memory::host};
    for (std::size_t turn = 0; turn < 18; ++turn) {
        traffic.send(turn % 2 == 0 ? 700 : 90, static_cast<Form>(turn % 3),
                     turn % 6 == 5 ? MessageKind::one_way : MessageKind::request);
    }
    traffic.finish();
    CHECK(job.carried("long-receive").count == 33);
}

TEST_CASE("a negotiated payload is granted within its terms, and misuse is an error that loses nothing") {
    Job job;
    const Window window{job, Memory::host, 50000};
    std::vector<std::size_t> sizes;
    job.worker.on(first_id, [&](const Message& message) {
        CHECK(is_pattern(message.data(), message.data().size(), 1));
        CHECK(message.arguments()[0] == message.data().size());
        sizes.push_back(message.data().size());
    });
    job.worker.on(last_id, [&](const Message& message) {
        check_fails([&] { return job.worker.try_prepare(Long{Remote<>{}, second_id}, {0, 0, MessageKind::reply}); },
                    FERRY_ERR_BAD_KEY, {"requester"});
        job.worker.try_prepare(message.source(), Medium{second_id}, {0, 8, MessageKind::reply}).commit(0);
        check_fails([&] { message.reply(Short{second_id}); }, FERRY_ERR_MISUSE, {"already has a reply"});
    });
    job.worker.on(second_id, [&](const Message& message) {
        check_fails([&] { message.reply(Short{second_id}); }, FERRY_ERR_MISUSE, {"only the handler of a request"});
    });
    job.context.barrier();

    std::vector<std::byte> own(50000);
    const std::size_t in_place = job.worker.limits(job.next).in_place;
    const std::vector<std::pair<Terms, std::size_t>> granted{
        {{1, SIZE_MAX}, in_place},
        {{in_place + 1, 75000}, 75000},
        {{max_message, SIZE_MAX}, max_message},
        {{1, own.size(), MessageKind::one_way, own.data()}, own.size()}};
    for (const auto& [terms, size] : granted) {
        Prepared prepared = job.worker.prepare(job.next, Medium{second_id, {0}}, terms);
        CHECK(prepared.data().size() == size);
        CHECK((terms.buffer == nullptr || prepared.data().data() == terms.buffer));
        CHECK(reinterpret_cast<std::uintptr_t>(prepared.data().data()) % 8 == 0);
        std::ranges::copy(pattern(size / 8, 1), prepared.data().begin());

        check_fails([&] { return job.worker.try_prepare(job.rank, Medium{first_id}, {0, 0}); }, FERRY_ERR_MISUSE,
                    {"prepared"});
        check_fails([&] { job.worker.send(job.next, Short{first_id}); }, FERRY_ERR_MISUSE, {"prepared"});
        check_fails([&, too_much = size + 1] { prepared.commit(too_much); }, FERRY_ERR_ARGUMENT,
                    {std::to_string(size) + " were granted"});
        prepared.arguments = {};
        check_fails([&] { prepared.commit(0); }, FERRY_ERR_MISUSE, {"number of arguments"});
        CHECK(ferry_commit(job.worker.native(), 1, 0, nullptr) == FERRY_ERR_MISUSE);

        prepared.handler = first_id;
        prepared.arguments = {static_cast<std::uint32_t>(size / 8)};
        prepared.commit(size / 8);
        check_fails([&] { prepared.commit(0); }, FERRY_ERR_MISUSE, {"no prepared message"});
    }
    CHECK(job.worker.prepare(Long{window.next + 1000, first_id}, {1, SIZE_MAX}).data().size() == 49000);
    check_fails([&] { return job.worker.prepare(Long{window.next + 1000, first_id}, {49001, SIZE_MAX}); },
                FERRY_ERR_OUT_OF_BOUNDS);
    check_fails([&] { return job.worker.prepare(job.next, Medium{first_id}, {9, 8}); }, FERRY_ERR_ARGUMENT,
                {"exceeds the maximum"});
    check_fails([&] { return job.worker.prepare(job.next, Medium{first_id}, {max_message + 1, SIZE_MAX}); },
                FERRY_ERR_ARGUMENT, {"use a Long"});
    job.worker.wait(job.worker.request(job.next, Short{last_id}));
    await(job.worker, [&] { return sizes.size() == granted.size(); });
    job.settle();
}

TEST_CASE("a Long to a region that is gone fails, and runs no handler") {
    Job job{packing("100", "100")};
    const Window live{job, Memory::host, 1000};
    const std::vector<Remote<>> gone = Window{job, Memory::host, 1000}.all;
    const std::vector<std::byte> payload(1000);
    Completion replies{[](ferry_status) {}};
    std::vector<ferry_status> errors;
    job.worker.on_error([&](Peer, const Error& error) { errors.push_back(error.status()); });
    job.worker.on(first_id, [&](const Message& message) {
        outcome_of(
            [&] { return message.reply(Long{gone[message.source().rank], second_id, {}, message.data()}, replies); });
    });
    job.worker.on(second_id, [](const Message&) { FAIL_CHECK("the handler ran"); });
    job.context.barrier();

    const auto request = [&](const Remote<>& to, HandlerId id, std::size_t size) {
        job.worker.wait(job.worker.request(Long{to, id, {}, Bytes{payload}.first(size)}));
    };
    check_fails([&] { request(live.next + 1, second_id, 1000); }, FERRY_ERR_OUT_OF_BOUNDS,
                {"offset 1 of a region of 1000"});
    check_fails([&] { request(gone[job.next], second_id, 8); }, FERRY_ERR_BAD_KEY, {"did not land"});
    check_fails([&] { request(live.next, first_id, 8); }, FERRY_ERR_BAD_KEY, {"fits no registered region"});
    job.worker.wait(job.worker.send(Long{gone[job.next], second_id, {}, Bytes{payload}.first(8)}));
    await(job.worker, [&] { return !errors.empty(); });
    CHECK(errors == std::vector{FERRY_ERR_BAD_KEY});
    check_fails([&] { request(gone[job.next], second_id, 1000); }, FERRY_ERR_BAD_KEY);
    // If the reply is refused at once, the request counts as handled without one.
    const ferry_status status = outcome_of([&] { request(live.next, first_id, 1000); }).status;
    CHECK((status == FERRY_ERR_BAD_KEY || status == FERRY_DONE));
    job.settle();
}
