// The embedder's bootstrap, and the job of one. The launcher's is tested with ferry_run.
#include "bootstrap/bootstrap.hpp"

#include <cstring>

#include "harness/catch.hpp"
#include "unit/fixtures.hpp"

using namespace ferry::bootstrap;
using ferry::test::check_fails;
using ferry::test::Variable;

namespace {

using Allgather = decltype(ferry_bootstrap::allgather);

std::unique_ptr<Bootstrap> join(std::uint32_t rank, std::uint32_t size, Allgather allgather) {
    const ferry_bootstrap given{sizeof given, rank, size, 42, allgather, nullptr, 0, 0};
    return join_job(&given);
}

std::vector<std::string> gather(Allgather allgather) {
    return allgather_strings(*join(1, 2, allgather), "me", blocking_idle());
}

int echo_twice(void*, const void* mine, void* all, std::size_t size, void (*idle)(void*), void* idle_arg) {
    idle(idle_arg);
    std::memcpy(all, mine, size);
    std::memcpy(static_cast<char*>(all) + size, mine, size);
    return 0;
}

}  // namespace

TEST_CASE("a process alone is a job of one") {
    const auto alone = join_job(nullptr);
    CHECK(alone->job().size == 1);
    CHECK(allgather_strings(*alone, "me", blocking_idle()) == std::vector<std::string>{"me"});
    CHECK(allgather_strings(*alone, "", blocking_idle()) == std::vector<std::string>{""});
    CHECK_NOTHROW(alone->allgather({}, nullptr, blocking_idle()));
}

TEST_CASE("one of several tasks is no job of one, unless its embedder says so") {
    using Row = std::array<const char*, 3>;  // a variable, its value in a launch of one task, and in one of several
    for (const auto& [name, one, several] :
         {Row{"SLURM_STEP_NUM_TASKS", "1", "2"}, Row{"OMPI_COMM_WORLD_SIZE", "1", "2"}, Row{"FLUX_JOB_SIZE", "1", "10"},
          Row{"PMI_SIZE", "1", "2"}, Row{"PMI_RANK", "0", "1"}, Row{"PMI_ID", "0", "1"},
          Row{"MPI_LOCALNRANKS", "1", "2"}, Row{"PALS_LOCAL_SIZE", "1", "2"}, Row{"PALS_RANKID", "0", "1"}}) {
        for (const char* harmless : {one, "", "-1"}) {
            const Variable variable{name, harmless};
            CHECK(join_job(nullptr)->job().size == 1);
        }
        const Variable variable{name, several};
        check_fails([] { return join_job(nullptr); }, FERRY_ERR_CONFIGURATION,
                    {name, "srun --mpi=pmix", "ferry_run -n 1"});
        CHECK(join(0, 1, nullptr)->job().size == 1);
    }
}

TEST_CASE("the one process of a batch script is a job of one") {
    const Variable tasks{"SLURM_NTASKS", "4"};
    const Variable rank{"SLURM_PROCID", "0"};
    CHECK(join_job(nullptr)->job().size == 1);
}

TEST_CASE("an embedder's allgather carries the texts, and keeps communication moving") {
    const auto embedded = join(1, 2, echo_twice);
    CHECK(embedded->job().rank == 1);
    CHECK(embedded->job().id == 42);
    int polls = 0;
    const Idle counting{[](void* count) { ++*static_cast<int*>(count); }, nullptr, &polls};
    CHECK(allgather_strings(*embedded, "me", counting) == std::vector<std::string>{"me", "me"});
    CHECK(polls > 0);
}

TEST_CASE("an embedder's mistakes are named") {
    check_fails([] { return join(2, 2, echo_twice); }, FERRY_ERR_ARGUMENT, {"rank 2 in a job of 2"});
    check_fails([] { return join(0, 0, echo_twice); }, FERRY_ERR_ARGUMENT);
    check_fails([] { return gather(nullptr); }, FERRY_ERR_UNSUPPORTED, {"no allgather"});
    check_fails([] { return gather([](auto...) { return 5; }); }, FERRY_ERR_PEER_FAILED, {"result 5"});
    check_fails([] { return gather([](auto...) { return 0; }); }, FERRY_ERR_PROTOCOL, {"did not return"});
}
