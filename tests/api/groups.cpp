// Collectives among four ranks in one thread: how they fail. And the other calls for servers, given bad input.
#include "api/pair.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

struct Member {
    explicit Member(Rank rank) : context{{.bootstrap = Bootstrap{rank, 4, 42, {}, 4}}} {}

    Context context;
    Worker worker{context};
    std::optional<Group> group;
    std::array<int, 4> data{};
    Completion done;
};

struct Four {
    Four() {
        for (Rank rank = 0; rank < members.size(); ++rank) {
            members.at(rank) = std::make_unique<Member>(rank);
            members.at(rank)->worker.on_error([](Peer, const Error&) {});
        }
        for (const auto& one : members) {
            for (const auto& other : members) {
                one->context.add_peer(other->context.address());
            }
        }
    }

    void check_all_fail(ferry_status status, const std::string& words) {
        const auto deadline = std::chrono::steady_clock::now() + patience;
        for (bool pending = true; pending && std::chrono::steady_clock::now() < deadline;) {
            pending = false;
            for (const auto& member : members) {
                pending = (member && (member->worker.progress(), member->done.outstanding() != 0)) || pending;
            }
        }
        for (const auto& member : members) {
            if (member) {
                check_fails([&] { member->worker.wait(member->done, 0s); }, status, {words});
                check_fails([&] { return member->group->try_barrier(member->done); }, status, {words});
            }
        }
    }

    std::array<std::unique_ptr<Member>, 4> members;
};

}  // namespace

TEST_CASE_METHOD(Four, "a list of members that differs between ranks fails the collective for all") {
    const std::vector<Peer> odd =
        GENERATE(std::vector<Peer>{0, 1, 3, 2}, std::vector<Peer>{3, 2, 1, 0}, std::vector<Peer>{1, 3});
    for (const auto& member : members) {
        member->group.emplace(member->worker, 9, member == members[3] ? odd : std::vector<Peer>{0, 1, 2, 3});
        REQUIRE(member->group->try_barrier(member->done) == Post::posted);
    }
    check_all_fail(FERRY_ERR_MISUSE, "of members");
}

TEST_CASE_METHOD(Four, "ranks that make different collective calls all fail") {
    for (const auto& member : members) {
        Group& all = member->group.emplace(member->worker);
        const std::span data = std::span{member->data}.first(member == members[3] ? 4 : 2);
        static_cast<void>(all.try_allreduce(AtomicOp::add, data, data, member->done));
    }
    check_all_fail(FERRY_ERR_MISUSE, "same collective calls");
}

TEST_CASE_METHOD(Four, "a member that is gone fails a broadcast even for those that are not its neighbours") {
    for (const auto& member : std::span{members}.first(3)) {
        REQUIRE(member->group.emplace(member->worker).try_broadcast(0, member->data, member->done) == Post::posted);
    }
    members[3].reset();
    check_all_fail(FERRY_ERR_PEER_FAILED, "rank 3");
}

TEST_CASE_METHOD(Four, "a member that comes late hears of the failure, even if the others have destroyed the group") {
    Member& early = *members[0];
    Member& late = *members[1];
    REQUIRE(early.group.emplace(early.worker, 5, std::vector<Peer>{0, 1}).try_barrier(early.done) == Post::posted);
    early.worker.wait(early.worker.remove_peer(1, Removal::at_once));
    check_fails([&] { early.worker.wait(early.done); }, FERRY_ERR_PEER_FAILED, {"was removed"});
    early.group.reset();
    early.worker.on(HandlerId{1}, [](const Message&) {});
    late.worker.on(HandlerId{1}, [](const Message&) {});
    auto request = early.worker.request(early.context.add_peer(late.context.address()), HandlerId{1});
    run_both(early.worker, late.worker, [&] { return request.ready(); });
    REQUIRE(late.group.emplace(late.worker, 5, std::vector<Peer>{0, 1}).try_barrier(late.done) == Post::posted);
    run_both(early.worker, late.worker, [&] { return late.done.outstanding() == 0; });
    check_fails([&] { late.worker.wait(late.done); }, FERRY_ERR_PEER_FAILED, {"was removed"});
}

TEST_CASE("a client has departed only when its last connection has ended") {
    const Context server{{.workers = 2, .bootstrap = Bootstrap{}}};
    Context client{{.workers = 2, .bootstrap = Bootstrap{}}};
    std::array<Worker, 2> serving{Worker{server}, Worker{server}};
    std::array<Worker, 2> asking{Worker{client}, Worker{client}};
    std::vector<PeerEvent> events;
    serving[0].on_peer([&](Peer, PeerEvent event, std::string_view) { events.push_back(event); });
    for (Worker& worker : asking) {
        worker.connect(client.add_peer(server.address()));
    }
    run_both(serving[0], asking[0], [&] { return events.size() == 2; });
    auto removal = asking[1].remove_peer(1);
    run_both(serving[0], asking[1], [&] { return events.size() == 3 && removal.ready(); });
    CHECK_NOTHROW(serving[1].connect(1));
}

TEST_CASE_METHOD(Four, "a bad group or collective is refused with its cause") {
    Worker& worker = members[0]->worker;
    check_fails([&] { return Group{worker, 1, {1, 2}}.size(); }, FERRY_ERR_ARGUMENT, {"lacks this worker"});
    check_fails([&] { return Group{worker, 1, {0, 1, 1}}.size(); }, FERRY_ERR_ARGUMENT, {"rank 1", "twice"});
    check_fails([&] { return Group{worker, 1, {0, 9}}.size(); }, FERRY_ERR_ARGUMENT, {"no rank 9"});
    check_fails([&] { return Group{worker, 0, {0}}.size(); }, FERRY_ERR_MISUSE, {"group 0"});
    Group alone{worker, 1, {0}};
    std::array<double, 3> data{};
    check_fails([&] { worker.wait(alone.broadcast(1, data)); }, FERRY_ERR_ARGUMENT, {"no root 1"});
    check_fails([&] { worker.wait(alone.allreduce(AtomicOp::bit_or, data, data)); }, FERRY_ERR_ARGUMENT,
                {"no allreduce"});
    check_fails([&] { worker.wait(alone.allreduce(AtomicOp::add, {data.data(), 2}, std::span{data}.last(2))); },
                FERRY_ERR_ARGUMENT, {"overlaps"});
    check_fails([&] { worker.wait(alone.allgather({data.data(), 2}, data)); }, FERRY_ERR_ARGUMENT, {"has 2 elements"});
    CHECK(ferry_group_barrier(worker.native(), 2, nullptr) == FERRY_ERR_ARGUMENT);
    CHECK(worker.wait(alone.allreduce(AtomicOp::add, 2.5)) == 2.5);
    CHECK(worker.wait(alone.allreduce(AtomicOp::logical_xor, 5)) == 1);
}

TEST_CASE_METHOD(Four, "a wait for memory compares by the word's type, and takes only a word of its own") {
    Worker& worker = members[0]->worker;
    const auto own = make_rma_object<std::int32_t>(members[0]->context, -1);
    const auto other = make_rma_object<std::int32_t>(members[1]->context, 0);
    CHECK(worker.wait_until(own.remote(), Comparison::less, 0, 0s));
    CHECK_FALSE(worker.wait_until(own.remote().as<std::uint32_t>(), Comparison::less, 0, 0s));
    check_fails([&] { return worker.wait_until(other.remote(), Comparison::equal, 0); }, FERRY_ERR_BAD_KEY,
                {"own memory"});
    std::array<std::uint64_t, 2> words{};
    const Region region{members[0]->context, words};
    check_fails([&] { return worker.wait_until(region.remote() + 2, Comparison::equal, 0); }, FERRY_ERR_OUT_OF_BOUNDS);
    check_fails([&] { return worker.wait_until((region.remote().as<char>() + 1).as<int>(), Comparison::equal, 0); },
                FERRY_ERR_ARGUMENT, {"not aligned"});
}

TEST_CASE_METHOD(Four, "only another process that has had a rank can be removed") {
    Worker& worker = members[0]->worker;
    check_fails([&] { worker.wait(worker.remove_peer(0)); }, FERRY_ERR_ARGUMENT, {"this process"});
    check_fails([&] { worker.wait(worker.remove_peer(4)); }, FERRY_ERR_ARGUMENT, {"no rank 4"});
    worker.wait(worker.remove_peer(1));
    check_fails([&] { worker.connect(1); }, FERRY_ERR_PEER_FAILED, {"rank 1 was removed"});
    CHECK(members[0]->context.add_peer(members[1]->context.address_text()) == 1);
    worker.connect(1);
}
