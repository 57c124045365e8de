// The embedder's bootstrap. The launcher's is tested with ferry_run.
#include "bootstrap/bootstrap.hpp"

#include <cstring>

#include "harness/catch.hpp"

using namespace ferry::bootstrap;
using ferry::test::check_fails;

namespace {

using Allgather = decltype(ferry_bootstrap::allgather);

std::unique_ptr<Bootstrap> join(std::uint32_t rank, std::uint32_t size, Allgather allgather) {
    const ferry_bootstrap given{sizeof given, rank, size, 42, allgather, nullptr, 0, 0};
    ferry::support::Log log;
    return join_job(&given, log);
}

std::vector<std::string> gather(Allgather allgather) {
    return gather_texts(*join(1, 2, allgather), "me", do_nothing());
}

int echo_twice(void*, const void* mine, void* all, std::size_t size, void (*idle)(void*), void* idle_arg) {
    idle(idle_arg);
    std::memcpy(all, mine, size);
    std::memcpy(static_cast<char*>(all) + size, mine, size);
    return 0;
}

}  // namespace

TEST_CASE("a process alone is a job of one") {
    ferry::support::Log log;
    const auto alone = join_job(nullptr, log);
    CHECK(alone->job().size == 1);
    CHECK(gather_texts(*alone, "me", do_nothing()) == std::vector<std::string>{"me"});
    CHECK(gather_texts(*alone, "", do_nothing()) == std::vector<std::string>{""});
    CHECK_NOTHROW(alone->allgather({}, nullptr, do_nothing()));
}

TEST_CASE("an embedder's allgather carries the texts, and keeps communication moving") {
    const auto embedded = join(1, 2, echo_twice);
    CHECK(embedded->job().rank == 1);
    CHECK(embedded->job().id == 42);
    int polls = 0;
    const Idle counting{[](void* count) { ++*static_cast<int*>(count); }, nullptr, &polls};
    CHECK(gather_texts(*embedded, "me", counting) == std::vector<std::string>{"me", "me"});
    CHECK(polls > 0);
}

TEST_CASE("an embedder's mistakes are named") {
    check_fails([] { return join(2, 2, echo_twice); }, FERRY_ERR_ARGUMENT, {"rank 2 in a job of 2"});
    check_fails([] { return join(0, 0, echo_twice); }, FERRY_ERR_ARGUMENT);
    check_fails([] { return gather(nullptr); }, FERRY_ERR_UNSUPPORTED, {"no allgather"});
    check_fails([] { return gather([](auto...) { return 5; }); }, FERRY_ERR_PEER_FAILED, {"result 5"});
    check_fails([] { return gather([](auto...) { return 0; }); }, FERRY_ERR_PROTOCOL, {"did not return"});
}
