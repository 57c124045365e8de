// Serialized objects whose peer ends in the middle.
#include <ferry/serialization.hpp>

#include "faults/family.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

constexpr HandlerId line{9};
constexpr Procedure<rma_vector<int>(rma_vector<int>)> mirror{1};

}  // namespace

TEST_CASE("a killed peer fails the calls to it, and frees what was lent to it") {
    Child victim{[](Worker& worker, Rank parent) {
        Courier courier{worker, line};
        worker.on(echo, [](const Message&) { raise(SIGSTOP); });
        const auto unread = courier.call(parent, mirror, rma_vector<int>{});
        worker.wait(worker.flush());
        worker.wait_until([] { return false; });
    }};
    Context context = make_context();
    Worker worker{context};
    worker.on_error([](Peer, const Error&) {});
    Courier courier{worker, line};
    bool asked = false;
    // The victim stops at this message, and so before it reads the result.
    courier.serve(mirror, [&](Peer caller, const rma_vector<int>&) {
        asked = worker.try_send(caller, echo) == Post::done;
        return rma_vector<int>{context, 1000};
    });
    victim.adopt(context);
    await(worker, [&] { return asked; });
    std::vector<Future<rma_vector<int>>> calls(100);
    std::ranges::generate(calls, [&] { return courier.call(victim.rank, mirror, rma_vector<int>{context, 10}); });
    CHECK(rma::Pool::of(context)->usage().blocks == 101);

    victim.end(SIGKILL);
    for (auto& call : calls) {
        check_fails([&] { return call.get(patience); }, FERRY_ERR_PEER_FAILED, {"procedure 1 on rank"});
    }
    await(worker, [&] { return rma::Pool::of(context)->usage().blocks == 0; });
    check_fails([&] { return courier.call(victim.rank, mirror, rma_vector<int>{}); }, FERRY_ERR_PEER_FAILED);
}
