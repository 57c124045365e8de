#include <deque>
#include <set>

#include "conformance/job.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

constexpr std::byte untouched{0x5a};

/// A job in which one protocol is forced.
struct ForcedJob : Job {
    explicit ForcedJob(const std::string& protocol, Parameters parameters = {})
        : Job{with(std::move(parameters), protocol)}, forced{protocol} {}

    // The choices that depend on the moment are off, as a forced protocol has them. api/large_messages.cpp tests those.
    static Parameters with(Parameters parameters, const std::string& protocol) {
        parameters.insert(parameters.end(), {{"btl_base_protocol", protocol}, {"btl_smcuda_stream_wait_ns", "0"}});
        return with_buffered_limit(std::move(parameters), "0");
    }

    /// What should carry a contiguous message while no other is under way.
    [[nodiscard]] std::string protocol_for(std::size_t size, Memory kind) {
        const bool reads = size != 0 && is_native(Operation::get, kind);
        const bool writes = size != 0 && is_native(Operation::put, kind);
        const bool could_write = size != 0 && is_native(Operation::put, Memory::heap);
        const bool has_runt = std::min<std::size_t>(number("runt_size"), size) >= 8;
        if (forced == "eager" || forced == "streamed" || (forced == "rendezvous-read" && reads)) {
            return forced;
        }
        if (forced == "rendezvous-write" && could_write) {
            return writes ? forced : "streamed";
        }
        if (forced != "runting-read" || !reads) {
            if (size <= eager_limit()) {
                return "eager";
            }
            if (size < number("rdma_from")) {
                return "streamed";
            }
        }
        return reads ? (has_runt ? "runting-read" : "rendezvous-read") : writes ? "rendezvous-write" : "streamed";
    }

    std::string forced;
};

std::string each_protocol() {
    return GENERATE("auto", "eager", "streamed", "rendezvous-read", "rendezvous-write", "runting-read");
}

bool is_untouched(Bytes bytes) { return std::ranges::count(bytes, untouched) == std::ssize(bytes); }

/// A buffer between two guards, at an offset from a cache line.
struct Guarded {
    Guarded(const Context& context, Memory kind, std::size_t size, std::size_t offset = 0)
        : storage{context, kind, size + 192}, bytes{storage.bytes().subspan(64 + offset, size)} {
        std::ranges::fill(storage.bytes(), untouched);
    }

    [[nodiscard]] bool guards_hold() const {
        return is_untouched({storage.bytes().data(), bytes.data()}) &&
               is_untouched({bytes.data() + bytes.size(), storage.bytes().data() + storage.bytes().size()});
    }

    Storage storage;
    std::span<std::byte> bytes;
};

std::vector<std::size_t> sizes_at_thresholds(ForcedJob& job) {
    std::set<std::size_t> sizes;
    for (const std::size_t threshold :
         {std::size_t{1}, std::size_t{8}, std::size_t{48}, job.eager_limit() - 8, job.eager_limit(),
          job.number("max_send_size"), job.number("rdma_from"), job.number("runt_size")}) {
        sizes.insert({std::max<std::size_t>(threshold, 1) - 1, threshold, threshold + 1});
    }
    return {sizes.begin(), sizes.end()};
}

void check_thresholds(ForcedJob& job, Memory kind, bool expected) {
    const std::vector<std::size_t> sizes = sizes_at_thresholds(job);
    std::deque<Guarded> buffers;
    std::vector<Envelope> envelopes(sizes.size());
    Completion received;
    const auto receive = [&](std::size_t index) {
        static_cast<void>(
            job.worker.try_tag_receive({job.previous, index}, buffers[index].bytes, received, &envelopes[index]));
    };
    for (std::size_t index = 0; index < sizes.size(); ++index) {
        buffers.emplace_back(job.context, kind, sizes[index], index % 3);
        if (expected) {
            receive(index);
        }
    }
    job.context.barrier();

    for (std::size_t index = 0; index < sizes.size(); ++index) {
        const std::string protocol = job.protocol_for(sizes[index], kind);
        INFO(sizes[index] << " bytes by " << protocol << (expected ? ", expected" : ", unexpected"));
        const Guarded source{job.context, kind, sizes[index], index % 2};
        std::ranges::copy(pattern(sizes[index], index + job.rank), source.bytes.begin());
        const Counter before = job.carried("tag-send", protocol);
        auto sent = job.worker.tag_send(job.next, index, source.bytes);
        if (!expected) {
            CHECK(job.worker.probe({job.previous, index}).size == sizes[index]);
            receive(index);
        }
        job.worker.wait(sent, patience);
        std::ranges::fill(source.bytes, std::byte{});
        CHECK(job.carried("tag-send", protocol).count == before.count + 1);
        CHECK(job.carried("tag-send", protocol).bytes == before.bytes + sizes[index]);
    }
    job.worker.wait(received, patience);
    for (std::size_t index = 0; index < sizes.size(); ++index) {
        INFO(sizes[index] << " bytes");
        CHECK(is_pattern(buffers[index].bytes, sizes[index], index + job.previous));
        CHECK(buffers[index].guards_hold());
        CHECK((envelopes[index].source == Peer{job.previous} && envelopes[index].tag == index &&
               envelopes[index].size == sizes[index]));
    }
}

// Every other stretch of the memory, and some empty ones.
template <class Byte>
std::vector<std::span<Byte>> in_stretches(std::span<std::byte> memory, std::size_t size, std::size_t stretch) {
    std::vector<std::span<Byte>> parts(1);
    for (std::size_t done = 0; done < size; done += stretch) {
        parts.insert(parts.end(), {memory.subspan(stretch < size ? 2 * done : 0, std::min(stretch, size - done)), {}});
    }
    return parts;
}

void check_segments(ForcedJob& job, std::size_t size, std::size_t gathered, std::size_t scattered) {
    INFO(size << " bytes from stretches of " << gathered << " to stretches of " << scattered);
    std::vector<std::byte> from(2 * size);
    std::vector<std::byte> to(2 * size, untouched);
    const std::vector<std::byte> payload = pattern(size, job.rank);
    auto next = payload.begin();
    for (const std::span part : in_stretches<std::byte>(from, size, gathered)) {
        next = std::ranges::copy_n(next, std::ssize(part), part.begin()).in;
    }
    auto received = job.worker.tag_receive({job.previous, 7}, in_stretches<std::byte>(to, size, scattered));
    auto sent = job.worker.tag_send(job.next, 7, in_stretches<const std::byte>(from, size, gathered));
    CHECK(job.worker.wait(received, patience).size == size);
    job.worker.wait(sent, patience);

    std::vector<std::byte> joined;
    for (const std::span part : in_stretches<std::byte>(to, size, scattered)) {
        joined.insert(joined.end(), part.begin(), part.end());
        std::ranges::fill(part, untouched);
    }
    CHECK(is_pattern(joined, size, job.previous));
    CHECK(is_untouched(to));
}

void check_truncation(ForcedJob& job, std::size_t size, std::size_t room) {
    INFO(size << " bytes into " << room);
    const std::vector<std::byte> payload = pattern(size, 1);
    const Guarded buffer{job.context, Memory::host, room};
    Envelope envelope{};
    Completion received;
    auto sent = job.worker.tag_send(job.next, 0xabc, payload);
    check_fails(
        [&] {
            static_cast<void>(job.worker.try_tag_receive({job.previous, 0xabc}, buffer.bytes, received, &envelope));
            job.worker.wait(received, patience);
        },
        FERRY_ERR_TRUNCATED,
        {std::to_string(size) + " bytes with tag 0xabc", "the " + std::to_string(room) + " bytes"});
    job.worker.wait(sent, patience);
    CHECK(envelope.size == size);
    CHECK(same(buffer.bytes, std::span{payload}.first(room)));
    CHECK(buffer.guards_hold());
}

void check_synchronous(ForcedJob& job, std::size_t size) {
    const std::vector<std::byte> payload = pattern(size, 2);
    auto sent = job.worker.tag_send(job.next, 9, payload, SendMode::synchronous);
    job.worker.probe({job.previous, 9});
    job.worker.wait(job.worker.request(job.next, first_id));
    CHECK(!sent.ready());
    job.context.barrier();
    std::vector<std::byte> buffer(size);
    job.worker.wait(job.worker.tag_receive({job.previous, 9}, buffer));
    job.worker.wait(sent, patience);
    CHECK(buffer == payload);
}

}  // namespace

TEST_CASE("each protocol carries tagged messages at every threshold, and scatters, truncates and synchronises") {
    ForcedJob job{each_protocol()};
    INFO("btl_base_protocol=" << job.forced);
    job.worker.on(first_id, [](const Message&) {});
    check_thresholds(job, Memory::host, true);
    check_thresholds(job, job.forced == "auto" ? Memory::heap : Memory::host, false);
    for (const char* protocol : {"eager", "streamed", "rendezvous-read", "rendezvous-write", "runting-read"}) {
        CHECK(job.carried("tag-receive", protocol).count == job.carried("tag-send", protocol).count);
    }
    for (const char* protocol : {"rendezvous-read", "rendezvous-write"}) {
        CHECK(job.carried("tag-receive", protocol).staged_bytes == 0);
    }

    const std::size_t large = 70001;
    check_segments(job, 40, 3, 7);
    check_segments(job, large, 1000, 333);
    check_segments(job, large, large, 40000);
    check_segments(job, large, 40000, large);
    check_truncation(job, 9, 8);
    check_truncation(job, large, 0);
    check_truncation(job, large, 1001);
    check_truncation(job, large, large - 1);
    check_synchronous(job, 0);
    check_synchronous(job, 3000);
    job.settle();
    CHECK(job.warnings.empty());
}

TEST_CASE("past the cap senders only announce, and the last message can be received first") {
    constexpr std::size_t cap = 40000;
    constexpr std::size_t count = 100;
    Job job{{{"btl_base_unexpected_limit", std::to_string(cap)}}};
    const std::size_t size = std::min<std::size_t>(job.eager_limit(), 1000);
    std::vector<std::vector<std::byte>> payloads;
    std::vector<std::byte> buffer(size);
    for (int flood = 0; flood < 2; ++flood) {
        const Counter before = job.carried("tag-send", "eager");
        Completion sent;
        for (Tag tag = 0; tag < 2 * count; ++tag) {
            const auto& payload = payloads.emplace_back(pattern(size, tag));
            await(job.worker, [&] { return job.worker.try_tag_send(job.next, tag, payload, sent) != Post::retry; });
        }
        job.worker.probe({job.previous, 2 * count - 1});
        const std::uint64_t eager = job.carried("tag-send", "eager").count - before.count;
        CHECK(eager * (size + 256) <= cap);
        CHECK(eager * (size + 256) >= cap / 4);
        CHECK(sent.outstanding() >= count / 4);
        job.context.barrier();
        for (Tag tag = 2 * count; tag-- != 0;) {
            job.worker.wait(job.worker.tag_receive({job.previous, tag}, buffer));
            CHECK(is_pattern(buffer, size, tag));
        }
        job.worker.wait(sent, patience);
        // The allowance that comes back travels ahead of this reply.
        job.worker.on(first_id, [](const Message&) {});
        job.settle();
        job.worker.wait(job.worker.request(job.next, first_id));
    }
    job.settle();
}

TEST_CASE("a probe looks, a matched probe sets aside, and a cancelled receive ends once and is left alone") {
    Job job;
    int value = 0;
    std::vector<ferry_status> ends;
    Completion cancelled{[&](ferry_status status) { ends.push_back(status); }};
    CHECK(job.worker.try_tag_receive({any_source, 1}, std::span{&value, 1}, cancelled) == Post::posted);
    CHECK(job.worker.cancel(cancelled) == 1);
    CHECK(job.worker.cancel(cancelled) == 0);
    CHECK(ends.empty());
    check_fails([&] { job.worker.wait(cancelled); }, FERRY_ERR_CANCELLED);
    static_cast<void>(job.worker.tag_receive({job.previous, 1}, std::span{&value, 1}));
    CHECK(!job.worker.try_probe(Filter::all_from(any_source)));
    job.context.barrier();

    for (const int number : {10, 20, 30}) {
        job.worker.wait(job.worker.tag_send(job.next, 1, bytes_of(number)));
    }
    CHECK(job.worker.probe({any_source, 1}).size == sizeof value);
    CHECK(job.worker.probe({job.previous, 0xff01, 0xff}).tag == 1);
    const Claimed first = job.worker.claim({any_source, 1});
    CHECK(value == 0);
    job.worker.wait(job.worker.tag_receive({any_source, 1}, std::span{&value, 1}));
    CHECK(value == 20);
    job.worker.wait(job.worker.redeem(first, std::span{&value, 1}));
    CHECK(value == 10);
    check_fails([&] { job.worker.wait(job.worker.redeem(first, {})); }, FERRY_ERR_MISUSE, {"received already"});

    job.worker.probe({any_source, 1});
    auto matched = job.worker.tag_receive({any_source, 1}, std::span{&value, 1});
    CHECK(!job.worker.cancel(matched));
    job.worker.wait(matched);
    CHECK(value == 30);
    CHECK(ends == std::vector{FERRY_ERR_CANCELLED});
    job.settle();
}
