// These need the libfabric double, as efa or as cxi.
#include <dlfcn.h>

#include "doubles/fabric/counters.hpp"
#include "faults/family.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

const fabric_double::Counters& seen() {
    void* const library = dlopen(std::getenv("FERRY_MCA_btl_ofi_library"), RTLD_NOW | RTLD_NOLOAD);
    REQUIRE(library != nullptr);
    return *static_cast<fabric_double::Counters*>(dlsym(library, "fabric_double_counters"));
}

void exchange_with(Child& peer, Worker& worker, std::span<std::byte> buffer) {
    worker.wait(worker.put(peer.host, Bytes{buffer}));
    worker.wait(worker.get(peer.host, buffer));
    worker.wait(worker.put(peer.host, Bytes{buffer.first(1000)}));
    worker.wait(worker.request(peer.rank, echo, Bytes{buffer.first(6000)}));
    worker.wait(worker.fetch_add(peer.counter, 1));
}

}  // namespace

TEST_CASE("a job of the host keeps libfabric from starting CUDA", "[efa][cxi]") {
    const Context context = make_context();
    CHECK_FALSE(seen().has_started_cuda);
}

TEST_CASE("no buffer is pinned again for each operation", "[efa][cxi]") {
    Child peer;
    Context context = make_context();
    Worker worker{context};
    worker.on(answer, [](const Message&) {});
    peer.adopt(context);
    std::vector<std::byte> buffer = pattern(window_size, 1);
    exchange_with(peer, worker, buffer);
    const std::uint64_t before = seen().pins;
    for (int round = 0; round < 100; ++round) {
        exchange_with(peer, worker, buffer);
    }
    CHECK(seen().pins - before < 20);  // packet buffers, at their first use
    CHECK(is_pattern(buffer, window_size, 1));
    CHECK(counted(worker, "ofi", "get", "native").count == 101);
    CHECK(seen().emulated_rma == 0);
    CHECK(seen().shm_endpoints == 0);
}

TEST_CASE("a stale key fails its initiator alone, though the NIC has given it to another region", "[efa][cxi]") {
    if (GENERATE(false, true)) {
        setenv("FERRY_TEST_OLD_CXI", "yes", 1);
    }
    const Context context = make_context();
    unsetenv("FERRY_TEST_OLD_CXI");
    Worker worker{context};
    std::vector<std::byte> memory(4096);
    const Remote<> stale = Region{context, memory}.remote();
    const Region successor{context, memory};
    const std::uint64_t errors = seen().async_errors;
    check_fails([&] { worker.wait(worker.put(stale, pattern(memory.size(), 1))); }, FERRY_ERR_BAD_KEY);
    CHECK(std::ranges::count(memory, std::byte{}) == std::ssize(memory));
    CHECK(seen().async_errors == errors);
    worker.wait(worker.put(successor.remote(), pattern(memory.size(), 2)));
    CHECK(is_pattern(memory, memory.size(), 2));
}

TEST_CASE("an error that belongs to no operation is read, and the process lives on", "[efa]") {
    Child victim;
    Child survivor;
    Context context = make_context();
    Worker worker{context};
    worker.on(answer, [](const Message&) {});
    worker.on_error([](Peer, const Error&) {});
    worker.wait(worker.request(victim.adopt(context), echo));
    const std::uint64_t errors = seen().async_errors;
    victim.end(SIGKILL);
    check_fails([&] { worker.wait(worker.request(victim.rank, echo)); }, FERRY_ERR_PEER_FAILED);
    worker.wait(worker.request(survivor.adopt(context), echo));
    CHECK(seen().async_errors > errors);
    while (seen().unread_errors != 0) {
        worker.progress();
    }
}

TEST_CASE("efa's direct fabric is passed over, and a libfabric too old for its RDMA is named", "[efa]") {
    CHECK_NOTHROW(make_context({{"btl_ofi_flags", "send,put,get"}, {"btl_ofi_force_modes", "single-receives"}}));
    std::string log;
    setenv("FERRY_TEST_OLD_LIBFABRIC", "yes", 1);
    const Context context{{.settings = {{"btl", "ofi"}}, .log = [&](LogLevel, std::string_view text) { log += text; }}};
    unsetenv("FERRY_TEST_OLD_LIBFABRIC");
    check_contains(log, "with libfabric 1.17, efa emulates RDMA");
}

TEST_CASE("cxi's puts and gets need no progress at their target", "[cxi]") {
    const Context context = make_context();
    CHECK(!context.route(0, Operation::put).needs_target);
    CHECK(!context.route(0, Operation::get).needs_target);
}
