// fi_getinfo(3), fi_av(3), fi_endpoint(3), the waits of fi_cq(3), fi_cntr(3) and fi_poll(3), threads, and failure.
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <thread>

#include "libfabric/node.hpp"

namespace {

using namespace std::chrono_literals;

std::ptrdiff_t entries_in(const char* folder) { return std::distance(std::filesystem::directory_iterator{folder}, {}); }

ssize_t wait_for_entry(const Node& node, int timeout_ms = patience_ms) {
    Event event{};
    return fi_cq_sread(node.cq.get(), &event, 1, nullptr, timeout_ms);
}

/// A process with a node that progresses until it is killed. It must come before this process has a node.
struct Victim {
    Victim() {
        std::array<int, 2> ends{};
        REQUIRE(pipe(ends.data()) == 0);
        if (pid = fork(); pid == 0) {
            alarm(patience_ms / 1000);
            const Node node;
            std::uint64_t word = 0;
            const auto region = node.expose(&word, sizeof word, 1);
            if (::write(ends[1], Node::name_of(node.ep).data(), name.size()) <= 0) {
                _exit(1);
            }
            while (true) {
                wait_for_entry(node);
            }
        }
        close(ends[1]);
        REQUIRE(::read(ends[0], name.data(), name.size()) == std::ssize(name));
        close(ends[0]);
    }

    void stop() const {
        kill(pid, SIGSTOP);
        waitpid(pid, nullptr, WUNTRACED);
    }

    void end() const {
        kill(pid, SIGKILL);
        waitpid(pid, nullptr, 0);
    }

    pid_t pid;
    Name name{};
};

}  // namespace

TEST_CASE("fi_getinfo grants what is asked for and no other primary capability, and opens nothing") {
    const Info hints = hints_for_ferry();
    REQUIRE(granted(hints.get()));
    const std::pair before{entries_in("/proc/self/fd"), entries_in("/proc/self/task")};
    hints->caps = FI_TAGGED | FI_SEND;
    hints->domain_attr->threading =
        GENERATE(FI_THREAD_SAFE, FI_THREAD_FID, FI_THREAD_DOMAIN, FI_THREAD_COMPLETION, FI_THREAD_ENDPOINT);
    hints->domain_attr->av_type = FI_AV_MAP;
    hints->domain_attr->mr_mode = FI_MR_PROV_KEY | FI_MR_VIRT_ADDR | FI_MR_LOCAL;
    hints->mode = FI_CONTEXT | FI_MSG_PREFIX;
    hints->tx_attr->size = 1000000;
    hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    const Info info = granted(hints.get());
    REQUIRE((info && info->next == nullptr));
    CHECK(std::pair{entries_in("/proc/self/fd"), entries_in("/proc/self/task")} == before);
    CHECK(info->caps == (FI_TAGGED | FI_SEND | FI_LOCAL_COMM | FI_REMOTE_COMM));
    CHECK(std::tuple{info->mode, info->domain_attr->mr_mode, info->ep_attr->type} == std::tuple{0U, 0, FI_EP_RDM});
    CHECK(info->domain_attr->threading == hints->domain_attr->threading);
    CHECK(info->domain_attr->av_type == FI_AV_MAP);
    CHECK(info->tx_attr->size >= 1000000);
    CHECK(info->tx_attr->op_flags == FI_DELIVERY_COMPLETE);
    CHECK(granted(info.get()));
}

TEST_CASE("hints that the provider cannot meet give FI_ENODATA") {
    const std::initializer_list<void (*)(fi_info&)> demands{
        [](fi_info& hints) { hints.caps = FI_MSG | FI_TRIGGER; },
        [](fi_info& hints) { hints.caps = FI_RMA | FI_RMA_EVENT; },
        [](fi_info& hints) { hints.tx_attr->caps = FI_FENCE; },
        [](fi_info& hints) { hints.addr_format = FI_SOCKADDR_IN; },
        [](fi_info& hints) { hints.ep_attr->type = FI_EP_MSG; },
        [](fi_info& hints) { hints.ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT; },
        [](fi_info& hints) { hints.tx_attr->msg_order = FI_ORDER_RAW; },
        [](fi_info& hints) { hints.rx_attr->comp_order = FI_ORDER_STRICT; },
        [](fi_info& hints) { hints.tx_attr->op_flags = FI_COMMIT_COMPLETE; },
        [](fi_info& hints) { hints.tx_attr->inject_size = 1 << 20; },
        [](fi_info& hints) { hints.domain_attr->cq_data_size = 9; },
        [](fi_info& hints) { hints.domain_attr->mr_mode = FI_MR_BASIC; },
        [](fi_info& hints) { hints.domain_attr->name = strdup("eth0"); }};
    for (const auto& demand : demands) {
        CAPTURE(&demand - demands.begin());
        const Info hints = hints_for_ferry();
        demand(*hints);
        CHECK(!granted(hints.get()));
    }
    fi_info* info = nullptr;
    CHECK(fi_getinfo(api, "127.0.0.1", nullptr, 0, hints_for_ferry().get(), &info) == -FI_ENODATA);
}

TEST_CASE("an endpoint is refused until it is bound and enabled, and keeps what it uses from being closed") {
    const Node node{{.enabled = false}};
    CHECK(fi_recv(node.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr) == -FI_EOPBADSTATE);
    CHECK(fi_enable(node.ep) == -FI_ENOAV);
    REQUIRE(fi_ep_bind(node.ep, &node.av->fid, 0) == 0);
    CHECK(fi_enable(node.ep) == -FI_ENOCQ);
    CHECK(fi_ep_bind(node.ep, &node.cq->fid, 0) == -FI_EBADFLAGS);
    REQUIRE(fi_ep_bind(node.ep, &node.cq->fid, FI_TRANSMIT | FI_RECV) == 0);
    CHECK(fi_ep_bind(node.ep, &node.cq->fid, FI_RECV) == -FI_EINVAL);
    REQUIRE(fi_enable(node.ep) == 0);
    CHECK(fi_ep_bind(node.ep, &node.sends->fid, FI_SEND) == -FI_EOPBADSTATE);
    for (fid* used : {&node.cq->fid, &node.av->fid, &node.domain->fid, &node.fabric->fid}) {
        CHECK(fi_close(used) == -FI_EBUSY);
    }
    std::size_t size = 0;
    CHECK(fi_getname(&node.ep->fid, nullptr, &size) == -FI_ETOOSMALL);
    CHECK(size == FI_NAME_MAX);
    CHECK(fi_inject(node.ep, nullptr, 0, 0) == -FI_EINVAL);
}

TEST_CASE("an address vector refuses a damaged name, and gives a removed name's place to the next") {
    const Link link;
    const Node third;
    std::array names{Node::name_of(third.ep), Node::name_of(third.ep), Node::name_of(link.a.ep)};
    names[1][20] ^= 1;
    std::array<fi_addr_t, 3> addresses{};
    std::array<int, 3> errors{};
    CHECK(fi_av_insert(link.a.av.get(), names.data(), 3, addresses.data(), FI_SYNC_ERR, errors.data()) == 2);
    CHECK(addresses == std::array<fi_addr_t, 3>{1, FI_ADDR_NOTAVAIL, 2});
    CHECK(errors == std::array{0, FI_EINVAL, 0});
    link.settle();

    fi_addr_t removed = link.to_b;
    REQUIRE(fi_av_remove(link.a.av.get(), &removed, 1, 0) == 0);
    CHECK(fi_inject(link.a.ep, nullptr, 0, removed) == -FI_EINVAL);
    REQUIRE(link.a.insert(names[0]) == removed);
    Name found{};
    std::size_t size = found.size();
    REQUIRE(fi_av_lookup(link.a.av.get(), removed, found.data(), &size) == 0);
    CHECK(found == names[0]);
    REQUIRE(fi_recv(third.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, context(1)) == 0);
    Node::post([&] { return fi_inject(link.a.ep, nullptr, 0, removed); });
    third.expect(1);
}

TEST_CASE("a blocking read or wait ends with a completion, a signal or its time") {
    const Link link{{.threading = FI_THREAD_SAFE}};
    link.settle();
    CHECK(wait_for_entry(link.b, 20) == -FI_EAGAIN);
    CHECK(fi_cntr_wait(link.b.receives.get(), 2, 20) == -FI_ETIMEDOUT);
    const auto later = [](auto action) { return std::jthread{[=] { std::this_thread::sleep_for(30ms), action(); }}; };
    {
        const auto signaller = later([&] { fi_cq_signal(link.b.cq.get()); });
        CHECK(wait_for_entry(link.b, -1) == -FI_EAGAIN);
    }
    {
        // The receive is posted while two threads sleep.
        const auto sender = later([&] {
            fi_recv(link.b.ep, nullptr, 0, nullptr, link.to_a, nullptr);
            std::this_thread::sleep_for(30ms);
            fi_send(link.a.ep, nullptr, 0, nullptr, link.to_b, nullptr);
            fi_cq_sread(link.a.cq.get(), std::array<Event, 1>{}.data(), 1, nullptr, patience_ms);
        });
        int counted = -1;
        std::jthread counter{[&] { counted = fi_cntr_wait(link.b.receives.get(), 2, patience_ms); }};
        CHECK(wait_for_entry(link.b) == 1);
        counter.join();
        CHECK(counted == 0);
    }
    const auto failure = later([&] { fi_cntr_adderr(link.b.receives.get(), 1); });
    CHECK(fi_cntr_wait(link.b.receives.get(), 3, patience_ms) == -FI_EAVAIL);
}

TEST_CASE("after fi_trywait, a queue's descriptor turns readable when there is work") {
    const Link link{{.wait = FI_WAIT_FD}};
    link.settle();
    pollfd watched{-1, POLLIN, 0};
    REQUIRE(fi_control(&link.b.cq->fid, FI_GETWAIT, &watched.fd) == 0);
    fid* queue = &link.b.cq->fid;
    REQUIRE(fi_recv(link.b.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, context(1)) == 0);
    Node::until([&] { return fi_trywait(link.b.fabric.get(), &queue, 1) == 0 && poll(&watched, 1, 0) == 0; });
    const fi_msg message{nullptr, nullptr, 0, link.to_b, nullptr, 0};
    REQUIRE(fi_sendmsg(link.a.ep, &message, FI_DELIVERY_COMPLETE) == 0);
    REQUIRE(wait_for_entry(link.a) == 1);
    CHECK(poll(&watched, 1, patience_ms) == 1);
    Node::until([&] { return fi_cntr_read(link.b.receives.get()) == 2; });
    CHECK(fi_trywait(link.b.fabric.get(), &queue, 1) == -FI_EAGAIN);
    link.b.expect(1);
}

TEST_CASE("with FI_THREAD_SAFE, threads share an endpoint, its queue and its domain") {
    const Link link{{.threading = FI_THREAD_SAFE}};
    constexpr std::uint64_t threads = 3;
    constexpr std::uint64_t rounds = 150;
    std::uint64_t sum = 0;
    const auto region = link.b.expose(&sum, sizeof sum, 99);
    std::atomic<std::uint64_t> wrong{0};
    const auto work = [&](std::uint64_t thread) {
        std::atomic<int> pending{0};
        const auto progress = [&] {
            for (const Node* node : {&link.a, &link.b}) {
                if (fi_cq_tagged_entry entry{}; fi_cq_read(node->cq.get(), &entry, 1) == 1) {
                    --*static_cast<std::atomic<int>*>(entry.op_context);
                }
            }
        };
        const auto post = [&](auto call) {
            for (++pending; call() == -FI_EAGAIN;) {
                progress();
            }
        };
        for (std::uint64_t round = 0; round < rounds; ++round) {
            const Data sent = pattern(round % 50 == 0 ? 100000 : round, thread);
            Data buffer(sent.size());
            fid_mr* own = nullptr;
            wrong += fi_mr_reg(link.b.domain.get(), buffer.data(), buffer.size(), FI_REMOTE_READ, 0, thread, 0, &own,
                               nullptr) != 0;
            post([&] {
                return fi_trecv(link.b.ep, buffer.data(), buffer.size(), nullptr, link.to_a, thread, 0, &pending);
            });
            post([&] { return fi_tsend(link.a.ep, sent.data(), sent.size(), nullptr, link.to_b, thread, &pending); });
            post([&] {
                return fi_atomic(link.a.ep, &round, 1, nullptr, link.to_b, 0, 99, FI_UINT64, FI_SUM, &pending);
            });
            while (pending != 0) {
                progress();
            }
            wrong += buffer != sent || fi_close(&own->fid) != 0;
        }
    };
    {
        std::array<std::jthread, threads> running;
        for (std::uint64_t thread = 0; thread < threads; ++thread) {
            running.at(thread) = std::jthread{work, thread};
        }
    }
    CHECK(wrong == 0);
    CHECK(sum == threads * rounds * (rounds - 1) / 2);
}

TEST_CASE("each operation on a dead peer gives an error entry, and others go on") {
    const Victim victim;
    const Link link{{.version = fi_version()}};
    const Node& node = link.a;
    const fi_addr_t peer = node.insert(victim.name);
    Data large(1000000);
    Data word(8);
    Node::post([&] { return fi_read(node.ep, word.data(), 8, nullptr, peer, 0, 1, context(1)); });
    node.expect(1);
    const std::initializer_list<std::function<ssize_t(void*)>> operations{
        [&](void* own) { return fi_tsend(node.ep, large.data(), large.size(), nullptr, peer, 1, own); },
        [&](void* own) { return fi_trecv(node.ep, word.data(), 8, nullptr, peer, 1, 0, own); },
        [&](void* own) { return fi_read(node.ep, word.data(), 8, nullptr, peer, 0, 1, own); },
        [&](void* own) { return fi_atomic(node.ep, word.data(), 1, nullptr, peer, 0, 1, FI_UINT64, FI_SUM, own); }};
    victim.stop();
    for (const bool is_dead : {false, true}) {
        std::set<void*> posted;
        for (const auto& operation : operations) {
            void* const own = *posted.insert(context(10 + posted.size())).first;
            Node::post([&] { return operation(own); });
        }
        if (!is_dead) {
            victim.end();
        }
        while (!posted.empty()) {
            const Event event = node.next();
            CHECK(event.err == FI_ECONNRESET);
            ferry::test::check_contains(event.text, "rank");
            REQUIRE(posted.erase(event.op_context) == 1);
        }
    }
    REQUIRE(fi_inject(node.ep, nullptr, 0, peer) == 0);
    std::array<char, 10> text{};
    Event event{{.err_data = text.data(), .err_data_size = text.size()}, 5};
    REQUIRE(fi_cq_readerr(node.cq.get(), &event, 0) == 1);
    CHECK(std::tuple{event.flags, event.err_data_size, std::strlen(text.data())} ==
          std::tuple{FI_MSG | FI_SEND, 10U, 9U});
    CHECK(event.source == (fi_version() >= FI_VERSION(1, 20) ? FI_ADDR_NOTAVAIL : 5));
    CHECK(fi_cntr_readerr(node.sends.get()) == 3);
    link.settle();
}

TEST_CASE("sends that wait for room fail with their peer, and hold up no other peer's") {
    const Victim victim;
    const Link link;
    const fi_addr_t doomed = link.a.insert(victim.name);
    const Data data(4000);
    Node::post([&] { return fi_inject(link.a.ep, nullptr, 0, doomed); });
    victim.stop();
    constexpr int sends = 5000;
    for (int send = 0; send < sends; ++send) {
        REQUIRE(fi_send(link.a.ep, data.data(), data.size(), nullptr, doomed, context(1)) == 0);
    }
    link.settle();
    victim.end();
    int failures = 0;
    for (int send = 0; send < sends; ++send) {
        failures += link.a.next().err != 0 ? 1 : 0;
    }
    CHECK(failures > sends / 2);
    CHECK(link.a.is_quiet());
}

TEST_CASE("a peer that has closed fails sends, but its messages arrive and receives stay posted") {
    Link link;
    const bool has_sent = GENERATE(true, false);
    char letter = 0;
    if (has_sent) {
        Node::post([&] { return fi_tinject(link.a.ep, "x", 1, link.to_b, 1); });
    }
    link.a.owned_ep.reset();
    REQUIRE(fi_trecv(link.b.ep, &letter, 1, nullptr, link.to_a, 2, 0, context(2)) == 0);
    if (has_sent) {
        REQUIRE(fi_trecv(link.b.ep, &letter, 1, nullptr, link.to_a, 1, 0, context(1)) == 0);
        link.b.expect(1);
        CHECK(letter == 'x');
    }
    Node::post([&] { return fi_read(link.b.ep, &letter, 1, nullptr, link.to_a, 0, 1, context(3)); });
    link.b.expect(3, FI_ECONNRESET);
    REQUIRE(fi_cancel(&link.b.ep->fid, context(2)) == 0);
    link.b.expect(2, FI_ECANCELED);
}

TEST_CASE("closing an endpoint discards its operations without a completion, and leaves no descriptor or thread") {
    {
        const Link loads_the_libraries;
    }
    const std::pair before{entries_in("/proc/self/fd"), entries_in("/proc/self/task")};
    {
        setenv("FERRY_MCA_btl_base_peer_timeout", "3000", 1);  // so that waiting for it would be a hang
        Link link;
        unsetenv("FERRY_MCA_btl_base_peer_timeout");
        Data large(1000000);
        REQUIRE(fi_recv(link.a.ep, large.data(), 8, nullptr, FI_ADDR_UNSPEC, context(1)) == 0);
        Node::post([&] { return fi_tsend(link.a.ep, large.data(), large.size(), nullptr, link.to_b, 1, context(2)); });
        link.settle();
        link.a.owned_ep.reset();
        CHECK(link.a.is_quiet());
        REQUIRE(fi_trecv(link.b.ep, large.data(), large.size(), nullptr, FI_ADDR_UNSPEC, 1, 0, context(3)) == 0);
        link.b.expect(3, FI_ECONNRESET);
    }
    CHECK(std::pair{entries_in("/proc/self/fd"), entries_in("/proc/self/task")} == before);
}
