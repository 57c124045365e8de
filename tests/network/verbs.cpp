// These need an RDMA device: tests/network/suites.bash runs them on Soft-RoCE.
#include <mutex>

#include "faults/family.hpp"
#include "harness/confine.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

/// It binds only a process without privileges.
class LockedMemoryLimit {
public:
    explicit LockedMemoryLimit(rlim_t bytes) {
        getrlimit(RLIMIT_MEMLOCK, &usual_);
        const rlimit low{bytes, usual_.rlim_max};
        setrlimit(RLIMIT_MEMLOCK, &low);
    }
    LockedMemoryLimit(const LockedMemoryLimit&) = delete;
    LockedMemoryLimit& operator=(const LockedMemoryLimit&) = delete;
    ~LockedMemoryLimit() { setrlimit(RLIMIT_MEMLOCK, &usual_); }

private:
    rlimit usual_{};
};

Context logging_to(std::string& log, Parameters parameters = {}) {
    parameters.emplace_back("btl", "verbs");
    return Context{{.settings = std::move(parameters), .log = [&log](LogLevel, std::string_view text) {
                        static std::mutex mutex;
                        const std::scoped_lock lock{mutex};
                        log.append(text).append("\n");
                    }}};
}

}  // namespace

TEST_CASE("the NIC runs puts, gets and atomics while the target is stopped", "[verbs]") {
    Child target{{}, {{"btl_base_rails", "1"}}};
    Context context = make_context({{"btl_base_rails", "1"}});
    Worker worker{context};
    target.adopt(context);
    CHECK(worker.wait(worker.fetch_add(target.counter, 5)) == 0);
    target.stop();

    CHECK(worker.wait(worker.fetch(target.counter, AtomicOp::compare_swap, 9, 5)) == 5);
    worker.wait(worker.update(target.counter, AtomicOp::add, 1));
    CHECK(worker.wait(worker.get(target.counter)) == 10);
    CHECK(counted(worker, "verbs", "atomic", "native").count == 3);
    std::vector<std::byte> back(50000);
    worker.wait(worker.put(target.host, pattern(back.size(), 1)));
    worker.wait(worker.get(target.host, back));
    CHECK(is_pattern(back, back.size(), 1));
    CHECK(context.route(target.rank, Operation::put).remote_completion == RemoteCompletion::by_get);
}

TEST_CASE("a transfer beyond the port's limit of 8 MiB goes in segments", "[verbs]") {
    const Context context = make_context({{"btl_base_rails", "1"}});
    Worker worker{context};
    const std::vector<std::byte> source = pattern((8 << 20) + 1, 1);
    std::vector<std::byte> target(source.size());
    std::vector<std::byte> back(source.size());
    const Region region{context, target};
    worker.wait(worker.put(region.remote(), source));
    worker.wait(worker.get(region.remote(), back));
    CHECK(same(back, source));
    CHECK(counted(worker, "verbs", "put", "native").bytes == source.size());
}

TEST_CASE("a NIC that pins pages never sends those that were unmapped, moved or discarded", "[verbs]") {
    constexpr int rounds = 400;
    const std::size_t page = kit::page_size();
    std::string log;
    {
        const Context context = logging_to(log, {{"btl_base_stats", "true"}, {"btl_base_rails", "1"}});
        Worker worker{context};
        const kit::Mapping mapping{-1, 0, 4 * page};
        const std::span memory{mapping.data(), mapping.size()};
        std::vector<std::byte> target(memory.size());
        const Region region{context, target};
        int wrong = 0;
        for (int round = 0; round < rounds; ++round) {
            replace_pages(static_cast<Replacement>(round % 4), memory, round / 4 % 4);
            std::ranges::copy(pattern(memory.size(), round), memory.begin());
            worker.wait(worker.put(region.remote(), memory));
            wrong += same(target, memory) ? 0 : 1;
            worker.wait(worker.put(region.remote(), memory));
        }
        CHECK(wrong == 0);
    }
    check_contains(log, "registration cache: hits 400, misses 400");
}

// It needs root, to reserve the pages.
TEST_CASE("huge pages are cached, and never stale", "[hugetlb]") {
    constexpr std::size_t size = 2 << 20;
    std::ofstream{"/proc/sys/vm/nr_hugepages"} << 4;
    std::string log;
    {
        const Context context = logging_to(log, {{"btl_base_stats", "true"}, {"btl_base_rails", "1"}});
        Worker worker{context};
        std::vector<std::byte> target(65536);
        const Region region{context, target};
        for (int round = 0; round < 3; ++round) {
            const kit::Mapping huge{-1, 0, size, MAP_HUGETLB};
            std::ranges::copy(pattern(target.size(), round), huge.data());
            worker.wait(worker.put(region.remote(), Bytes{huge.data(), target.size()}));
            CHECK(is_pattern(target, target.size(), round));
            worker.wait(worker.put(region.remote(), Bytes{huge.data(), target.size()}));
        }
    }
    check_contains(log, "registration cache: hits 3, misses 3");
}

TEST_CASE("under a locked-memory limit of 64 KiB, the error names host, limit, need and remedy", "[verbs]") {
    const LockedMemoryLimit limit{64 << 10};
    std::string log;
    check_fails([&] { return logging_to(log); }, FERRY_ERR_CONFIGURATION,
                {"needs 1024 KiB of locked memory", "the limit on localhost is 64 KiB", "ulimit -l", "LimitMEMLOCK"});
}

TEST_CASE("under a moderate limit, the cache makes room, and what is larger than the limit is copied", "[verbs]") {
    const Parameters small{{"btl_base_rails", "1"}, {"btl_verbs_receive_queue", "16"}};
    const LockedMemoryLimit limit{1 << 20};
    std::string log;
    const Context context = logging_to(log, small);
    Worker worker{context};
    constexpr std::size_t size = 200 << 10;
    std::vector<std::byte> target(size);
    const Region region{context, target};
    std::vector<std::vector<std::byte>> sources;
    for (int round = 0; round < 10; ++round) {
        worker.wait(worker.put(region.remote(), sources.emplace_back(pattern(size, round))));
        CHECK(is_pattern(target, size, round));
    }
    CHECK(counted(worker, "verbs", "put", "native").count == 10);
    CHECK(log.empty());

    std::vector<std::byte> large(2 << 20);
    std::vector<std::byte> back(large.size());
    const Region unpinned{context, large};
    CHECK(context.route(unpinned.remote().key, Operation::put).path == Path::emulated);
    worker.wait(worker.put(unpinned.remote(), pattern(large.size(), 1)));
    worker.wait(worker.get(unpinned.remote(), back));
    CHECK(is_pattern(back, large.size(), 1));
    check_contains(log, "is copied instead");
    check_contains(log, "is 1024 KiB; raise it with ulimit -l");
}

TEST_CASE("a receiver that may not lock its buffer refuses the read, and the message is streamed", "[verbs]") {
    const Parameters small{{"btl_base_rails", "1"}, {"btl_verbs_receive_queue", "16"}};
    constexpr std::size_t size = 2 << 20;
    Child sender{[](Worker& worker, Rank parent) { worker.wait(worker.tag_send(parent, 1, pattern(size, 1))); }, small};
    const LockedMemoryLimit limit{1 << 20};
    std::string log;
    Context context = logging_to(log, small);
    Worker worker{context};
    std::vector<std::byte> buffer(size);
    worker.wait(worker.tag_receive({sender.adopt(context), 1}, buffer));
    CHECK(is_pattern(buffer, size, 1));
    CHECK(counted(worker, "verbs", "tag-receive", "streamed").count == 1);
    CHECK(counted(worker, "verbs", "get").bytes == 0);
}

// It leaves the guest without a network for a moment, so it needs root and runs alone.
TEST_CASE("a link that goes down is reported, and its peer fails", "[cable]") {
    Child peer{{}, {{"btl_verbs_if_include", "rxe1"}}};
    std::string log;
    {
        Context context = logging_to(log, {{"btl_verbs_if_include", "rxe0"}, {"btl_verbs_ack_timeout", "14"}});
        Worker worker{context};
        worker.on(answer, [](const Message&) {});
        worker.on_error([](Peer, const Error&) {});
        worker.wait(worker.request(peer.adopt(context), echo));
        REQUIRE(std::system("ip link set rail0 down") == 0);
        check_fails([&] { worker.wait(worker.request(peer.rank, echo)); }, FERRY_ERR_PEER_FAILED, {"rank 1", "rxe0"});
    }
    check_contains(log, "rxe0 reports: port error");
    check_fails([&] { return logging_to(log, {{"btl_verbs_if_include", "rxe0"}}); }, FERRY_ERR_CONFIGURATION,
                {"rxe0 is not active", "if_include=rxe0 leaves out rxe1"});
}
