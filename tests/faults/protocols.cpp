// Tagged messages and Longs whose peer ends in the middle.
#include "faults/family.hpp"

using namespace ferry;
using namespace ferry::test;

TEST_CASE("a killed peer fails the tagged messages and Longs that need it, once each, and no others") {
    const std::string protocol =
        GENERATE("auto", "eager", "streamed", "rendezvous-read", "rendezvous-write", "runting-read");
    INFO(protocol);
    const Parameters forced{{"btl_base_protocol", protocol}};
    const std::vector<std::byte> payload = pattern(window_size, 1);
    Child victim{[&](Worker& worker, Rank parent) {
                     while (ferry_tag_send(worker.native(), {parent, 0}, 1, payload.data(), payload.size(),
                                           FERRY_SEND_SYNCHRONOUS, nullptr) == FERRY_RETRY) {
                         worker.wait_any();
                     }
                 },
                 {{"btl_base_protocol", protocol == "eager" ? "streamed" : protocol}}};
    Context context = make_context(forced);
    Worker worker{context};
    worker.on_error([](Peer, const Error&) {});
    worker.probe({victim.adopt(context), 1});
    std::vector<std::byte> buffer(payload.size());
    std::vector<ferry_status> ends;
    Completion all{[&](ferry_status status) { ends.push_back(status); }};
    await(worker,
          [&] { return worker.try_tag_send(victim.rank, 2, payload, all, SendMode::synchronous) != Post::retry; });
    await(worker, [&] { return worker.try_request(Long{victim.host, HandlerId{9}, {}, payload}, all) != Post::retry; });
    victim.stop();
    CHECK(worker.try_tag_receive({victim.rank, 3}, buffer, all) == Post::posted);
    auto from_anyone = worker.tag_receive({any_source, 3}, {});
    victim.end(SIGKILL);

    outcome_of([&] { worker.wait(all, patience); });
    CHECK(ends.size() == 3);
    CHECK(std::ranges::count(ends, FERRY_ERR_PEER_FAILED) >= 2);
    const std::string rank = "rank " + std::to_string(victim.rank);
    check_fails([&] { worker.wait(worker.tag_receive({any_source, 1}, buffer)); }, FERRY_ERR_PEER_FAILED,
                {rank, "tag 0x1"});
    check_fails([&] { return worker.tag_receive({victim.rank, 1}, buffer); }, FERRY_ERR_PEER_FAILED, {rank});
    check_fails([&] { return worker.probe({victim.rank, 1}); }, FERRY_ERR_PEER_FAILED, {rank});
    check_fails([&] { return worker.tag_send(victim.rank, 1, {}); }, FERRY_ERR_PEER_FAILED, {rank});
    CHECK(worker.cancel(from_anyone));
    check_fails([&] { worker.wait(from_anyone); }, FERRY_ERR_CANCELLED);
}

TEST_CASE("a receive from a peer that died before first contact fails") {
    Child victim;
    Context context = make_context({{"btl_base_peer_timeout", "1"}});
    Worker worker{context};
    victim.adopt(context);
    victim.end(SIGKILL);
    check_fails([&] { worker.wait(worker.tag_receive({victim.rank, 1}, {})); }, FERRY_ERR_PEER_FAILED);
}
