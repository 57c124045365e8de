// Peers that are given up in mid-transfer and come back, and peers that only seem to be gone.
#include <sys/syscall.h>

#include <thread>

#include "faults/family.hpp"
#include "harness/confine.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

constexpr std::size_t size = 32 << 20;
constexpr std::byte live{0x11};
constexpr std::byte poison{0xee};
using Block = std::array<std::byte, size>;

Context impatient_context() {
    return Context{{.settings = {{"btl", component_under_test()}, {"btl_base_peer_timeout", "0.4"}},
                    .log = [](LogLevel, std::string_view) {}}};
}

bool holds(Bytes bytes, std::byte value) {
    return std::memchr(bytes.data(), static_cast<int>(value), bytes.size()) != nullptr;
}

bool has_begun(const Block& destination) {
    return *static_cast<const volatile std::byte*>(&destination[size / 64]) == live;
}

enum class Transfer : std::uint8_t { send, receive, put, get, is_put_to, is_read };

bool flows_to_peer(Transfer transfer) {
    return transfer == Transfer::send || transfer == Transfer::put || transfer == Transfer::is_read;
}

/// One end's part in a transfer. It returns when `memory` is the program's again.
ferry_status take_part(Worker& worker, Rank other, Transfer transfer, Block& memory,
                       const std::function<void()>& poll) {
    std::optional<Remote<>> remote;
    bool finished = false;
    worker.on_error([](Peer, const Error&) {});
    worker.on(answer, [&](const Message& message) { remote = message.as<Remote<>>(); });
    worker.on(echo, [&](const Message&) { finished = true; });
    const auto finish = [&](auto pending) {
        while (!pending.ready()) {
            worker.progress();
            poll();
        }
        worker.wait(pending);
    };
    const Outcome outcome = outcome_of([&] {
        if (transfer == Transfer::send) {
            finish(worker.tag_send(other, 1, memory));
        } else if (transfer == Transfer::receive) {
            finish(worker.tag_receive({other, 1}, memory));
        } else if (transfer == Transfer::put || transfer == Transfer::get) {
            worker.wait_until([&] { return remote.has_value(); });
            const Remote<> region = remote.value_or(Remote<>{});
            finish(transfer == Transfer::put ? worker.put(region, memory) : worker.get(region, memory));
            worker.send(other, echo);
        } else {
            const Region region{worker.context(), memory};
            worker.send(other, answer, bytes_of(region.remote()));
            while (!finished) {
                worker.connect(other);
                worker.progress();
                poll();
            }
        }
    });
    worker.remove_handler(answer);
    worker.remove_handler(echo);
    return outcome.status;
}

void check_interrupted(const Parameters& of_peer, const std::function<void(const Child&, bool cut)>& set_cut) {
    const auto [own_part, its_part] =
        GENERATE(std::pair{Transfer::send, Transfer::receive}, std::pair{Transfer::receive, Transfer::send},
                 std::pair{Transfer::put, Transfer::is_put_to}, std::pair{Transfer::get, Transfer::is_read},
                 std::pair{Transfer::is_put_to, Transfer::put}, std::pair{Transfer::is_read, Transfer::get});
    CAPTURE(own_part);
    // A neighbour whose process can be watched has no deadline. This lasts, so these cases run on their own.
    deny_system_calls({SYS_pidfd_open});
    const Shared<Block> its_memory;
    const Shared<std::atomic<bool>> its_part_has_ended;
    const auto own_memory = std::make_unique<Block>();
    const bool outward = flows_to_peer(own_part);
    (outward ? *own_memory : *its_memory).fill(live);
    Child peer{[&, part = its_part](Worker& worker, Rank parent) {
                   take_part(worker, parent, part, *its_memory, [] {});
                   *its_part_has_ended = true;
               },
               of_peer};
    Context context = impatient_context();
    Worker worker{context};
    bool is_cut = false;
    const ferry_status status = take_part(worker, peer.adopt(context), own_part, *own_memory, [&] {
        if (!is_cut && has_begun(outward ? *its_memory : *own_memory)) {
            is_cut = true;
            set_cut(peer, true);
        }
    });
    CHECK((status == FERRY_ERR_PEER_FAILED || status == FERRY_DONE));
    own_memory->fill(poison);
    set_cut(peer, false);

    // Sooner than the default deadline.
    const auto deadline = std::chrono::steady_clock::now() + 20s;
    while (!*its_part_has_ended && std::chrono::steady_clock::now() < deadline) {
        worker.wait_any(1ms);
    }
    CHECK(*its_part_has_ended);
    static_cast<void>(worker.wait_until([] { return false; }, 50ms));
    CHECK(!holds(*own_memory, live));
    CHECK(!holds(*its_memory, poison));
}

}  // namespace

TEST_CASE("a transfer with a stopped peer ends at both ends, and touches nothing when the peer resumes", "[.stopped]") {
    check_interrupted({}, [](const Child& peer, bool cut) { cut ? peer.stop() : peer.resume(); });
}

TEST_CASE("so does one whose link is cut and comes back", "[.cut]") {
    // Within one host, all addresses are reached over loopback.
    check_interrupted({{"btl_base_peer_timeout", "3"}}, [](const Child&, bool cut) {
        REQUIRE(std::system(cut ? "ip link set lo down" : "ip link set lo up") == 0);
    });
}

TEST_CASE("a peer that stays in a handler beyond the deadline is alive", "[.stopped]") {
    deny_system_calls({SYS_pidfd_open});
    Child slow{
        [](Worker& worker, Rank) { worker.on(answer, [](const Message&) { std::this_thread::sleep_for(1500ms); }); }};
    Context context = impatient_context();
    Worker worker{context};
    CHECK(outcome_of([&] { worker.wait(worker.request(slow.adopt(context), answer)); }).text.empty());
}
