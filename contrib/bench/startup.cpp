// Usage: startup RANKS PEERS
// What the size of its job costs rank 0, which contacts PEERS of the RANKS. Only those exist, as contexts of a child
// process, and a bootstrap supplies their addresses. FERRY_MCA_btl chooses the component.
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <deque>
#include <fstream>
#include <iostream>
#include <thread>

#include <ferry/btl.h>
#include <ferry/ferry.hpp>

namespace {

using namespace ferry;
using Clock = std::chrono::steady_clock;

constexpr std::uint32_t ranks_per_node = 128;
constexpr int starts = 21;
constexpr int registrations = 1000;

/// The store of addresses, in memory that the two processes share. Rank 0 is at place 0.
struct Store {
    struct Address {
        std::size_t size;
        std::array<std::byte, FERRY_BTL_MAX_ADDRESS> bytes;
    };

    void publish(std::uint32_t place, const Context& context) {
        addresses.at(place).size = context.address().size();
        std::ranges::copy(context.address(), addresses.at(place).bytes.begin());
    }

    std::atomic<bool> peers_are_ready;
    std::array<Address, 1024> addresses;
};

struct Job {
    [[nodiscard]] Rank stride() const { return (ranks - 1) / peers; }

    [[nodiscard]] Context join(Rank rank) {
        const auto lookup = [this](Rank other) {
            ++lookups;
            const Store::Address& address = store.addresses.at(other / stride());
            return std::vector(address.bytes.begin(),
                               address.bytes.begin() + (other % stride() == 0 ? address.size : 0));
        };
        return Context{{.bootstrap = Bootstrap{.rank = rank,
                                               .size = ranks,
                                               .job = id,
                                               .local_size = std::min(ranks - 1, ranks_per_node),
                                               .local_rank = 0,
                                               .lookup = lookup}}};
    }

    std::uint32_t ranks;
    std::uint32_t peers;
    Store& store;
    std::uint64_t id = static_cast<std::uint64_t>(getpid());
    std::uint32_t lookups = 0;
};

// Each returns the one message that it gets.
[[noreturn]] void be_the_peers(Job& job) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::deque<Worker> workers;
    for (std::uint32_t place = 1; place <= job.peers; ++place) {
        const Context context = job.join(place * job.stride());
        workers.emplace_back(context);
        job.store.publish(place, context);
    }
    job.store.peers_are_ready = true;
    for (Worker& worker : workers) {
        std::array<std::byte, 1024> message{};
        worker.wait(worker.tag_receive({any_source, 0}, message));
        worker.wait(worker.tag_send(0, 0, message));
        worker.wait(worker.flush());
    }
    while (true) {
        pause();
    }
}

long resident_kibibytes() {
    long pages = 0;
    std::ifstream{"/proc/self/statm"} >> pages >> pages;
    return pages * sysconf(_SC_PAGESIZE) / 1024;
}

double microseconds_since(Clock::time_point start) {
    return std::chrono::duration<double, std::micro>{Clock::now() - start}.count();
}

double median_start(Job& job) {
    std::vector<double> times;
    for (int round = 0; round < starts; ++round) {
        const Clock::time_point start = Clock::now();
        const Worker worker{job.join(0)};
        times.push_back(microseconds_since(start));
    }
    std::ranges::sort(times);
    return times[starts / 2];
}

void be_rank_0(Job& job) {
    const double start_time = median_start(job);
    const Context context = job.join(0);
    Worker worker{context};
    job.store.publish(0, context);
    const long before = resident_kibibytes();
    long for_first = 0;  // with what a provider sets up at its first connection
    for (std::uint32_t place = 1; place <= job.peers; ++place) {
        std::array<std::byte, 1024> message{};
        worker.wait(worker.tag_send(place * job.stride(), 0, message));
        worker.wait(worker.tag_receive({place * job.stride(), 0}, message));
        for_first = place == 1 ? resident_kibibytes() - before : for_first;
    }
    const long for_peers = resident_kibibytes() - before;

    std::uint64_t word = 0;
    const Clock::time_point start = Clock::now();
    for (int round = 0; round < registrations; ++round) {
        const Region region{
            context, std::span{&word, 1}, {.atomic_ops = {AtomicOp::add}, .atomic_types = {FERRY_UINT64}}};
    }
    const double registration_time = microseconds_since(start) / registrations;
    std::uint64_t eager = 0;
    for (const Counter& counter : worker.counters()) {
        eager += counter.operation == "tag-send" && counter.protocol == "eager" ? counter.count : 0;
    }
    std::cout << "ranks " << job.ranks << ", lookups " << job.lookups << ", eager sends " << eager << ", KiB for peers "
              << for_peers << " (" << for_first << " for the first), start " << start_time << " us, registration "
              << registration_time << " us\n";
}

}  // namespace

int main(int count, char** words) try {
    void* const shared =
        mmap(nullptr, sizeof(Store), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    Job job{count == 3 ? static_cast<Rank>(std::stoul(words[1])) : 0,
            count == 3 ? static_cast<Rank>(std::stoul(words[2])) : 0, *static_cast<Store*>(shared)};
    if (job.peers == 0 || job.peers >= std::min<std::size_t>(job.ranks, job.store.addresses.size())) {
        std::cerr << "usage: startup RANKS PEERS, with 1 to 1023 peers, and more ranks than that\n";
        return 2;
    }
    rlimit descriptors{};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    descriptors.rlim_cur = descriptors.rlim_max;
    setrlimit(RLIMIT_NOFILE, &descriptors);
    const pid_t peers = fork();
    if (peers == 0) {
        be_the_peers(job);
    }
    while (!job.store.peers_are_ready) {
        if (waitpid(peers, nullptr, WNOHANG) != 0) {
            return 1;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds{10});
    }
    be_rank_0(job);
    return 0;
} catch (const std::exception& problem) {
    std::cerr << "startup: " << problem.what() << "\n";
    return 1;
}
