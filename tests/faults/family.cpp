#include "faults/family.hpp"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "harness/confine.hpp"

namespace ferry::test {
namespace {

void write_packet(int socket, Bytes bytes) { send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL); }

std::vector<std::byte> read_packet(int socket) {
    std::vector<std::byte> bytes(8192);
    bytes.resize(std::max<ssize_t>(recv(socket, bytes.data(), bytes.size(), 0), 0));
    return bytes;
}

// An address has FNV-1a of its body in the middle of its header.
void mend_checksum(std::span<std::byte> address) {
    std::uint64_t hash = 0xcbf29ce484222325;
    for (const std::byte byte : address.subspan(20)) {
        hash = (hash ^ std::to_integer<std::uint64_t>(byte)) * 0x100000001b3;
    }
    std::memcpy(&address[8], &hash, sizeof hash);
}

void live(int socket, const Child::Action& action, const Parameters& parameters) {
    Context context = make_context(parameters);
    Worker worker{context};
    const Storage heap{context, Memory::heap, window_size};
    const Storage host{context, Memory::host, window_size};
    const Region heap_region{context, heap.bytes()};
    const Region host_region{context, host.bytes()};
    std::uint64_t word = 0;
    const Region counter{context,
                         std::as_writable_bytes(std::span{&word, 1}),
                         {.atomic_ops = {AtomicOp::add, AtomicOp::compare_swap}, .atomic_types = {FERRY_UINT64}}};
    bool leaving = false;
    worker.on(echo, [](const Message& message) { message.reply(answer, message.data()); });
    worker.on(leave, [&](const Message&) { leaving = true; });
    write_packet(socket, context.address());
    write_packet(socket, bytes_of(std::array{heap_region.remote(), host_region.remote(), counter.remote()}));
    const Rank parent = context.add_peer(read_packet(socket));
    if (action) {
        action(worker, parent);
    }
    worker.wait_until([&] { return leaving; });
}

}  // namespace

std::string component_under_test() {
    const char* name = std::getenv("FERRY_TEST_COMPONENT");
    return name != nullptr ? name : "smcuda";
}

Context make_context(Parameters parameters) {
    parameters.emplace_back("btl", component_under_test());
    return Context{{.settings = std::move(parameters)}};
}

Child::Child(Action action, const Parameters& parameters) {  // NOLINT(performance-unnecessary-value-param)
    std::array<int, 2> ends{};
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0);
    socket_ = kit::Descriptor{ends[0]};
    const kit::Descriptor its_end{ends[1]};
    pid_ = fork();
    if (pid_ == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
        alarm(120);
        const Outcome outcome = outcome_of([&] { live(its_end.get(), action, parameters); });
        if (outcome.status != FERRY_DONE) {
            std::fprintf(stderr, "a child ends: %s\n", outcome.text.c_str());
        }
        _exit(outcome.status == FERRY_DONE ? 0 : 1);
    }
}

Rank Child::adopt(Context& context, const std::function<void(std::span<std::byte>)>& tamper) {
    std::vector<std::byte> address = read_packet(socket_.get());
    if (tamper) {
        tamper(address);
        mend_checksum(address);
    }
    rank = context.add_peer(address);
    const std::vector<std::byte> keys = read_packet(socket_.get());
    REQUIRE(keys.size() == 3 * sizeof heap);
    std::memcpy(&heap, keys.data(), sizeof heap);
    std::memcpy(&host, &keys[sizeof heap], sizeof host);
    std::memcpy(&counter, &keys[2 * sizeof heap], sizeof counter);
    write_packet(socket_.get(), context.address());
    return rank;
}

void Child::stop() const {
    kill(pid_, SIGSTOP);
    int status = 0;
    REQUIRE(waitpid(pid_, &status, WUNTRACED) == pid_);
    REQUIRE(WIFSTOPPED(status));
}

void Child::resume() const { kill(pid_, SIGCONT); }

void Child::end(int signal) {
    if (const pid_t pid = std::exchange(pid_, 0); pid > 0) {
        kill(pid, signal);
        waitpid(pid, nullptr, 0);
    }
}

void deny_cma() { deny_system_calls({SYS_process_vm_readv, SYS_process_vm_writev}); }

}  // namespace ferry::test
