// ferry as a guest: in a process with few rights, and in one that wants to be left as it was.
#include <sched.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>

#include "faults/family.hpp"
#include "harness/confine.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

bool is_shared_mapping(const std::string& line) { return line.find(" rw-s ") != std::string::npos; }

std::string state_of_process() {
    std::string state;
    for (const char* folder : {"/proc/self/fd", "/proc/self/task"}) {
        state +=
            std::to_string(std::ranges::distance(std::filesystem::directory_iterator{folder})) + " in " + folder + "\n";
    }
    for (const char* file : {"/proc/self/status", "/proc/self/maps"}) {
        std::ifstream lines{file};
        for (std::string line; std::getline(lines, line);) {
            const bool telling = line.starts_with("SigBlk") || line.starts_with("SigIgn") ||
                                 line.starts_with("SigCgt") || line.starts_with("Cpus_allowed:") ||
                                 is_shared_mapping(line);
            state += telling ? line + "\n" : "";
        }
    }
    for (char** entry = environ; *entry != nullptr; ++entry) {
        state += *entry;
    }
    return state;
}

}  // namespace

TEST_CASE("puts and gets go on when CMA is denied, from the start or from some moment") {
    for (const bool from_the_start : {true, false}) {
        std::vector<std::byte> memory(64 << 20);
        Child initiator{[&](Worker& worker, Rank parent) {
            std::optional<Remote<>> remote;
            worker.on(answer, [&](const Message& message) { remote = message.as<Remote<>>(); });
            if (from_the_start) {
                deny_cma();
            }
            worker.wait_until([&] { return remote.has_value(); });
            worker.wait(worker.put(remote.value_or(Remote<>{}), pattern(64, 0)));
            deny_cma();
            worker.wait(worker.put(remote.value_or(Remote<>{}), pattern(memory.size(), 1)));
            worker.wait(worker.get(remote.value_or(Remote<>{}), memory));
            const std::uint64_t emulated = counted(worker, "", "put", "emulated").count;
            worker.send(parent, answer, bytes_of(is_pattern(memory, memory.size(), 1) ? emulated : 99));
        }};
        Context context = make_context();
        Worker worker{context};
        const Region region{context, memory};
        std::optional<std::uint64_t> emulated_puts;
        worker.on(answer, [&](const Message& message) { emulated_puts = message.as<std::uint64_t>(); });
        worker.send(initiator.adopt(context), answer, bytes_of(region.remote()));
        await(worker, [&] { return emulated_puts.has_value(); });
        CHECK(is_pattern(memory, memory.size(), 1));
        // With Yama, a child may not trace its parent in any case.
        const bool restricted = std::ifstream{"/proc/sys/kernel/yama/ptrace_scope"}.peek() > '0' && geteuid() != 0;
        CHECK(emulated_puts == (component_under_test() != "smcuda" ? 0 : 1 + (from_the_start || restricted ? 1 : 0)));
    }
}

TEST_CASE("a large put goes again as messages when its target turns out unable to fetch it", "[smcuda]") {
    const Parameters masks{{"btl_smcuda_flags", "send,get"}};
    const auto lose_cma_after_contact = [](Worker& worker, Rank parent) {
        worker.connect(parent);
        deny_cma();
    };
    Child target{lose_cma_after_contact, masks};
    Context context = make_context(masks);
    Worker worker{context};
    target.adopt(context);
    worker.wait(worker.put(target.heap, pattern(window_size, 1)));
    CHECK(counted(worker, "smcuda", "put", "emulated").staged_bytes == window_size);
    std::vector<std::byte> back(window_size);
    worker.wait(worker.get(target.heap, back));
    CHECK(is_pattern(back, window_size, 1));
}

TEST_CASE("a context leaves no descriptor, thread or mapping, and changes no signal, affinity or variable") {
    Child peer;
    const auto use = [&](bool with_peer) {
        Context context = make_context({{"btl_base_progress_thread", "on"}});
        Worker worker{context};
        worker.on(answer, [](const Message&) {});
        static_cast<void>(context.route(0));
        if (with_peer) {
            worker.wait(worker.request(peer.adopt(context), echo));
            worker.wait(worker.get(peer.heap));
        }
    };
    use(false);  // the C library sets up its own signals with the first thread
    const std::string before = state_of_process();
    use(true);
    CHECK(state_of_process() == before);
}

TEST_CASE("running out of descriptors is an error that names the limit") {
    rlimit usual{};
    getrlimit(RLIMIT_NOFILE, &usual);
    Child peer;
    Context context = make_context();
    Worker worker{context};
    worker.on(answer, [](const Message&) {});
    peer.adopt(context);
    const rlimit none{3, usual.rlim_max};
    setrlimit(RLIMIT_NOFILE, &none);
    const ferry_status status = ferry_send(worker.native(), {peer.rank, 0}, 0, nullptr, 0);
    setrlimit(RLIMIT_NOFILE, &usual);
    check_outcome({status, ferry_last_error()}, FERRY_ERR_RESOURCE, {"rank 1", "ulimit -n"});
    worker.wait(worker.request(peer.rank, echo));
}

TEST_CASE("a neighbour that is not dumpable shares its memory all the same", "[smcuda]") {
    CHECK(holds_in_a_child([] {
        if (!become_ordinary_user() || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) != 0) {
            return false;
        }
        Child peer;
        Context context = make_context();
        Worker worker{context};
        peer.adopt(context);
        worker.wait(worker.put(peer.heap, bytes_of(7)));
        worker.wait(worker.put(peer.host, bytes_of(8)));
        return *worker.direct_pointer(peer.heap.as<int>()) == 7 && worker.wait(worker.get(peer.host.as<int>())) == 8;
    }));
}

TEST_CASE("a process of another user cannot attach, though it has the address", "[smcuda]") {
    if (geteuid() != 0) {
        skip("only root can run processes as two users");
        return;
    }
    const Context context = make_context();
    Worker worker{context};
    const Buffer<> buffer{context, 64};
    const Region region{context, buffer};
    const std::vector<std::byte> address{context.address().begin(), context.address().end()};
    const Remote<> remote = region.remote();
    const pid_t child = fork();
    if (child == 0) {
        // Its context still claims to be of this user, so only the kernel's own check is left.
        Context own = make_context();
        Worker intruder{own};
        const bool is_other = become_ordinary_user();
        const Rank rank = own.add_peer(address);
        const Outcome message = outcome_of([&] { intruder.send(rank, echo); });
        const Outcome put = outcome_of([&] { intruder.wait(intruder.put(remote, pattern(64, 1))); });
        _exit(is_other && message.status == FERRY_ERR_UNREACHABLE && put.status == FERRY_ERR_UNREACHABLE ? 0 : 1);
    }
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child);
    CHECK(status == 0);
    CHECK(worker.progress() == 0);
    CHECK(same(buffer, std::vector<std::byte>(64)));
}
