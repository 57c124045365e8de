#include <arpa/inet.h>

#include <fstream>
#include <thread>

#include "faults/family.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

/// The socket address of each TCP endpoint in a context's address, in the order of its rails.
std::vector<std::span<std::byte>> sockets_in(std::span<std::byte> address) {
    std::vector<std::span<std::byte>> found;
    for (std::size_t at = 0; at + sizeof(sockaddr_in) <= address.size(); ++at) {
        sockaddr_in each{};
        std::memcpy(&each, &address[at], sizeof each);
        const std::uint32_t network = ntohl(each.sin_addr.s_addr) >> 24U;
        if (each.sin_family == AF_INET && each.sin_port != 0 && (network == 127 || network == 10) &&
            std::ranges::count(each.sin_zero, 0) == sizeof each.sin_zero) {
            found.push_back(address.subspan(at, sizeof each));
        }
    }
    return found;
}

/// A port on loopback that is taken, and where nothing listens.
struct DeadEnd {
    DeadEnd() {
        socklen_t size = sizeof name;
        REQUIRE(bind(socket.get(), reinterpret_cast<sockaddr*>(&name), size) == 0);
        getsockname(socket.get(), reinterpret_cast<sockaddr*>(&name), &size);
    }

    kit::Descriptor socket{::socket(AF_INET, SOCK_STREAM, 0)};
    sockaddr_in name{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
};

void check_echo(Worker& worker, Rank rank) {
    bool right = false;
    worker.on(answer, [&](const Message& message) { right = is_pattern(message.data(), 20000, rank); });
    auto request = worker.request(rank, echo, pattern(20000, rank));
    worker.wait(request, patience);
    CHECK(right);
    worker.remove_handler(answer);
}

std::string what_a_program_owns() {
    std::string state;
    for (int signal = 1; signal < SIGRTMIN - 2; ++signal) {
        struct sigaction action{};
        sigaction(signal, nullptr, &action);
        state += std::to_string(reinterpret_cast<std::uintptr_t>(action.sa_handler)) + " ";
    }
    cpu_set_t binding{};
    sched_getaffinity(0, sizeof binding, &binding);
    for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
        state += CPU_ISSET(processor, &binding) ? std::to_string(processor) + "," : "";
    }
    for (char** entry = environ; *entry != nullptr; ++entry) {
        state += *entry;
    }
    return state;
}

bool has_mapped(const std::string& file) {
    std::ifstream maps{"/proc/self/maps"};
    return std::string{std::istreambuf_iterator<char>{maps}, {}}.find(file) != std::string::npos;
}

}  // namespace

TEST_CASE("only a job that needs libfabric loads it, and keeps its handlers, environment and binding", "[first]") {
    REQUIRE(!has_mapped("libfabric"));
    const std::string before = what_a_program_owns();
    {
        const Context without{{.settings = {{"btl", "^verbs"}}}};
        CHECK((has_mapped("mca_btl_ofi") && !has_mapped("mca_btl_verbs") && !has_mapped("libibverbs")));
        const Context local;
        CHECK(!has_mapped("libfabric"));
    }
    for (const char* provider : {"tcp", "shm"}) {
        const Context context = make_context(
            {{"btl_ofi_provider_include", provider}, {"btl_ofi_if_include", *provider == 't' ? "lo" : ""}});
        Worker worker{context};
        worker.on(echo, [](const Message& message) { message.reply(answer, message.data()); });
        check_echo(worker, 0);
        CHECK(has_mapped("libfabric"));
        CHECK(what_a_program_owns() == before);
    }
    CHECK(what_a_program_owns() == before);
}

TEST_CASE("net is the default on TCP, unless a worker is to sleep on the provider's descriptor", "[tcp]") {
    check_contains(std::string{make_context().route(0).explanation}, "net/lo");
    check_contains(std::string{make_context({{"btl_ofi_use_descriptor", "always"}}).route(0).explanation},
                   "tcp;ofi_rxm/lo");
}

TEST_CASE("a stray connection changes nothing", "[tcp]") {
    Child target;
    Context context = make_context();
    Worker worker{context};
    int alarms = 0;
    worker.on_error([&](Peer, const Error&) { ++alarms; });
    std::vector<std::byte> address;
    target.adopt(context, [&](std::span<std::byte> given) { address.assign(given.begin(), given.end()); });
    const std::span<std::byte> name = sockets_in(address).at(0);

    // They stay open: one silent, one that stops in mid-word, and some that talk nonsense.
    std::vector<kit::Descriptor> strays;
    for (const std::size_t size : {0, 3, 40, 3000}) {
        for (const bool lingers : {true, false}) {
            kit::Descriptor stray{socket(AF_INET, SOCK_STREAM, 0)};
            REQUIRE(connect(stray.get(), reinterpret_cast<const sockaddr*>(name.data()), name.size()) == 0);
            send(stray.get(), pattern(size, 1).data(), size, MSG_NOSIGNAL);
            if (lingers) {
                strays.push_back(std::move(stray));
            }
        }
        check_echo(worker, target.rank);
    }
    CHECK(alarms == 0);
}

TEST_CASE("a connection that never completes fails the operations that wait for it", "[tcp]") {
    const DeadEnd mute;
    REQUIRE(listen(mute.socket.get(), 0) == 0);
    // With its queue full, the kernel answers no further connection.
    const kit::Descriptor queued{socket(AF_INET, SOCK_STREAM, 0)};
    if (GENERATE(false, true)) {
        REQUIRE(connect(queued.get(), reinterpret_cast<const sockaddr*>(&mute.name), sizeof mute.name) == 0);
    }
    Child peer;
    Context context = make_context({{"btl_base_peer_timeout", "0.3"}});
    Worker worker{context};
    worker.on_error([](Peer, const Error&) {});
    peer.adopt(context, [&](std::span<std::byte> address) {
        std::memcpy(sockets_in(address).at(0).data(), &mute.name, sizeof mute.name);
    });
    std::vector<std::byte> buffer(window_size);
    auto receive = worker.tag_receive({peer.rank, 1}, buffer);
    check_fails([&] { worker.wait(worker.tag_send(peer.rank, 1, pattern(window_size, 1))); }, FERRY_ERR_PEER_FAILED);
    check_fails([&] { return worker.wait(receive, patience); }, FERRY_ERR_PEER_FAILED);
}

TEST_CASE("a neighbour has failed when its connection is lost, though its process lives", "[tcp]") {
    Child peer;
    Context context = make_context({{"btl_base_peer_timeout", "0.5"}});
    Worker worker{context};
    worker.on_error([](Peer, const Error&) {});
    check_echo(worker, peer.adopt(context));
    auto receive = worker.tag_receive({peer.rank, 1}, {});
    peer.stop();  // so that no new connection completes
    for (int socket = 0; socket < 256; ++socket) {
        sockaddr_in other{};
        if (socklen_t size = sizeof other;
            getpeername(socket, reinterpret_cast<sockaddr*>(&other), &size) == 0 && other.sin_family == AF_INET) {
            shutdown(socket, SHUT_RDWR);
        }
    }
    check_fails([&] { return worker.wait(receive, patience / 10); }, FERRY_ERR_PEER_FAILED);
}

TEST_CASE("a send whose source cannot be read fails the receive that it has matched", "[tcp]") {
    Child sender{[](Worker& worker, Rank parent) {
        worker.on_error([](Peer, const Error&) {});
        const kit::Mapping source{-1, 0, window_size};
        mprotect(source.data() + window_size / 2, kit::page_size(), PROT_NONE);
        outcome_of([&] { worker.wait(worker.tag_send(parent, 1, Bytes{source.data(), window_size})); });
    }};
    Context context = make_context();
    Worker worker{context};
    worker.on_error([](Peer, const Error&) {});
    std::vector<std::byte> buffer(window_size);
    auto receive = worker.tag_receive({sender.adopt(context), 1}, buffer);
    check_fails([&] { return worker.wait(receive, patience / 3); }, FERRY_ERR_PEER_FAILED);
}

TEST_CASE("an address that leads to another job's process fails, and that process notices nothing", "[tcp]") {
    Child meant;
    Child foreign{[](Worker& worker, Rank) { worker.on_error([](Peer, const Error&) { raise(SIGKILL); }); }};
    Context its_job = make_context();
    Worker its_worker{its_job};
    std::vector<std::byte> name;
    foreign.adopt(its_job, [&](std::span<std::byte> address) {
        std::ranges::copy(sockets_in(address).at(0), std::back_inserter(name));
    });

    Context context = make_context({{"btl_base_peer_timeout", "0.5"}});
    Worker worker{context};
    worker.on_error([](Peer, const Error&) {});
    meant.adopt(context,
                [&](std::span<std::byte> address) { std::ranges::copy(name, sockets_in(address).at(0).begin()); });
    worker.send(meant.rank, leave);
    check_fails([&] { worker.connect(meant.rank); }, FERRY_ERR_PEER_FAILED, {"has answered as that rank"});
    check_echo(its_worker, foreign.rank);
}

TEST_CASE("of a dead address, a wrong one and a good one, the good one is found; if none works, all are listed",
          "[rails][ofi]") {
    for (const std::size_t good : {0, 1, 2, 3}) {
        Child peer;
        Child bystander;
        const DeadEnd dead;
        Context context = make_context({{"btl_base_peer_timeout", good == 3 ? "0.5" : "30"}});
        Worker worker{context};
        worker.on_error([](Peer, const Error&) {});
        std::vector<std::byte> wrong;
        bystander.adopt(context, [&](std::span<std::byte> address) { wrong.assign(address.begin(), address.end()); });
        peer.adopt(context, [&](std::span<std::byte> address) {
            const auto names = sockets_in(address);
            REQUIRE(names.size() == 3);
            for (std::size_t rail = 0; rail < names.size(); ++rail) {
                if (rail != good) {
                    const Bytes name = rail == (good + 1) % 3 ? bytes_of(dead.name) : Bytes{sockets_in(wrong).at(rail)};
                    std::ranges::copy(name, names[rail].begin());
                }
            }
        });
        if (good == 3) {
            check_fails([&] { worker.connect(peer.rank); }, FERRY_ERR_PEER_FAILED,
                        {"/left): ", "/right): ", "/bridge): "});
            continue;
        }
        check_echo(worker, peer.rank);
        std::vector<std::byte> back(window_size);
        worker.wait(worker.put(peer.host, pattern(window_size, 1)));
        worker.wait(worker.get(peer.host, back));
        CHECK(is_pattern(back, window_size, 1));
    }
}

TEST_CASE("an access that begins after a deregistration is refused, though the key was in use just before", "[tcp]") {
    Context context = make_context();
    Worker worker{context};
    std::uint64_t word = 0;
    for (int round = 0; round < 20; ++round) {
        std::optional<Region<std::uint64_t>> region{std::in_place, context, std::span{&word, 1}};
        const Remote<std::uint64_t> remote = region->remote();
        std::this_thread::sleep_for(5ms);  // old enough for its hold to be kept
        worker.wait(worker.get(remote));
        worker.wait(worker.get(remote));
        region.reset();
        check_fails([&] { return worker.wait(worker.get(remote)); }, FERRY_ERR_BAD_KEY);
    }
}

TEST_CASE("the interface of the default route is not crowded out by faster ones", "[rails][ofi]") {
    check_contains(std::string{make_context({{"btl_base_rails", "2"}}).route(0).explanation},
                   "/bridge): a further rail");
}

TEST_CASE("a get that was given up writes nothing when its peer answers after all", "[tcp]") {
    Child slow{[](Worker& worker, Rank) { worker.on_error([](Peer, const Error&) {}); }};
    Context context{{.settings = {{"btl", "ofi"}, {"btl_base_peer_timeout", "0.2"}, {"btl_ofi_check_keys", "never"}},
                     .log = [](LogLevel, std::string_view) {}}};
    std::vector<std::byte> buffer = pattern(window_size, 1);
    Completion given_up{[](ferry_status) {}};
    {
        Worker worker{context};
        check_echo(worker, slow.adopt(context));
        slow.stop();
        REQUIRE(worker.try_get(slow.host, buffer, given_up) == Post::posted);
    }
    slow.resume();
    Worker successor{context};
    CHECK(!successor.wait_until([&] { return !is_pattern(std::span{buffer}.first(64), 64, 1); }, 300ms));
    CHECK(is_pattern(buffer, window_size, 1));
}

TEST_CASE("what admits a packet is not the id that the host's list of sockets shows", "[tcp]") {
    // ofi's part of an address is what it has beyond that of a context without it.
    const auto mentions_of_public_id = [](const char* components) {
        const Context context{{.settings = {{"btl", components}}}};
        const std::string address{reinterpret_cast<const char*>(context.address().data()), context.address().size()};
        int count = 0;
        std::ifstream sockets{"/proc/net/unix"};
        for (std::string word; sockets >> word;) {
            if (const std::uint64_t id = word.starts_with("@ferry-") ? std::strtoull(&word[7], nullptr, 10) : 0;
                id != 0) {
                const std::string_view bytes{reinterpret_cast<const char*>(&id), sizeof id};
                for (std::size_t at = 0; (at = address.find(bytes, at)) != std::string::npos; ++at) {
                    ++count;
                }
            }
        }
        return count;
    };
    CHECK(mentions_of_public_id("smcuda") > 0);
    CHECK(mentions_of_public_id("smcuda,ofi") == mentions_of_public_id("smcuda"));
}
