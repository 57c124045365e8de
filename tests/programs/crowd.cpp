// Usage: crowd all-to-all | listeners | fresh | ring | races | stop RANK | kill RANK | skip[-without-worker] RANK
// Jobs for tests/tools/hosts.bash. Rank 0 prints what it finds.
#include <malloc.h>
#include <poll.h>

#include <csignal>
#include <cstdio>
#include <fstream>
#include <numeric>

#include <ferry/ferry.hpp>

using namespace ferry;

namespace {

constexpr HandlerId question{1};
constexpr HandlerId answer{2};

void require(bool holds) {
    if (!holds) {
        throw std::runtime_error{"wrong data"};
    }
}

// With shared pages split among those who map them, and without the program's and the libraries' own files.
long kibibytes_in_use(const std::string& kind) {
    std::ifstream summary{"/proc/self/smaps_rollup"};
    long amount = 0;
    for (std::string word; summary >> word;) {
        if (word == "Pss_" + kind + ":") {
            summary >> amount;
        }
    }
    return amount;
}

void all_to_all(Context& context, Worker& worker, long private_before) {
    const auto words_for = [&](Rank from, Rank to) {
        std::vector<std::uint32_t> words(1 + (from + to) % 3 * 700);
        std::iota(words.begin(), words.end(), from << 20U | to << 10U);
        return words;
    };
    const Rank rank = context.rank();
    std::uint32_t answers = 0;
    worker.on(question, [&](const Message& message) { message.reply(answer, message.data()); });
    worker.on(answer, [&](const Message& message) {
        require(std::ranges::equal(
            message.data(), std::as_bytes(std::span<const std::uint32_t>{words_for(rank, message.source().rank)})));
        ++answers;
    });
    Completion all;
    // Allocated together: between ferry's own blocks, they would leave holes that stay resident and count as ferry's.
    std::vector<std::vector<std::uint32_t>> sent(context.size());
    for (Rank to = 0; to < context.size(); ++to) {
        sent[to] = words_for(rank, to);
    }
    for (Rank step = 0; step < context.size(); ++step) {
        const Rank to = (rank + step) % context.size();
        const Bytes data = std::as_bytes(std::span{sent[to]});
        while (worker.try_request(to, question, data, all) == Post::retry) {
            worker.wait_any();
        }
        while (worker.try_tag_send(to, 0, data, all) == Post::retry) {
            worker.wait_any();
        }
    }
    for (Rank from = 0; from < context.size(); ++from) {
        std::vector<std::uint32_t> words(words_for(from, rank).size());
        worker.wait(worker.tag_receive({from, 0}, std::as_writable_bytes(std::span{words})));
        require(words == words_for(from, rank));
    }
    worker.wait(all);
    require(answers == context.size());
    context.barrier();
    sent = {};
    malloc_trim(0);
    const auto mean = [&](long mine) {
        const std::vector<long> each = context.exchange(mine);
        return std::reduce(each.begin(), each.end()) / context.size();
    };
    const long shared = mean(kibibytes_in_use("Shmem"));
    const long own = mean(kibibytes_in_use("Anon") - private_before);
    if (rank == 0) {
        std::printf("verified; KiB a rank: %ld shared, %ld private\n", shared, own);
    }
}

void show_listeners(Context& context) {
    if (context.rank() == 0) {
        std::printf("KiB resident: %ld\n",
                    kibibytes_in_use("Anon") + kibibytes_in_use("Shmem") + kibibytes_in_use("File"));
        std::fflush(stdout);
        require(std::system("ss --listening --tcp --numeric --no-header") == 0);
    }
}

// Data arrives in memory that has never been written, in each way.
void fill_fresh_memory(Context& context, Worker& worker) {
    constexpr std::size_t size = 1 << 20;
    const Rank next = (context.rank() + 1) % context.size();
    std::vector<std::byte> source(size, std::byte{7});
    const auto fresh = std::make_unique_for_overwrite<std::array<std::byte, 3 * size>>();
    const std::span all{*fresh};
    const Region readable{context, source};
    const Region writable{context, all.first(size)};
    const auto keys = context.exchange(std::array{readable.remote(), writable.remote()})[next];
    auto received = worker.tag_receive({any_source, 0}, all.subspan(size, size));
    worker.wait(worker.tag_send(next, 0, source));
    worker.wait(received);
    worker.wait(worker.get(keys[0], all.last(size)));
    worker.wait(worker.put(keys[1], source));
    context.barrier();
    require(std::ranges::count(all, source[0]) == std::ssize(all));
    std::puts("verified");
}

void pass_token(Context& context, Worker& worker, int laps, const std::function<void()>& wait) {
    int arrived = 0;
    worker.on(question, [&](const Message&) { ++arrived; });
    context.barrier();
    for (int lap = 0; lap < laps; ++lap) {
        while (arrived < lap + (context.rank() != 0 ? 1 : 0)) {
            wait();
        }
        worker.send((context.rank() + 1) % context.size(), question);
    }
    while (arrived < laps) {
        wait();
    }
    if (context.rank() == 0) {
        std::printf("%d laps\n", arrived);
    }
}

// Each rank arms just as the other sends, at offsets that vary.
void race(Context& context, Worker& worker) {
    unsigned turn = context.rank();
    pass_token(context, worker, 500'000, [&] {
        for (unsigned polls = (turn = turn * 1103515245 + 12345) >> 28U; polls != 0; --polls) {
            if (worker.progress() != 0) {
                return;
            }
        }
        if (pollfd watched{worker.descriptor(), POLLIN, 0}; worker.arm() && poll(&watched, 1, 20'000) == 0) {
            throw std::runtime_error{"a wake-up was lost"};
        }
        worker.progress();
    });
}

// Each rank waits for the one before it.
void wait_in_a_chain(Context& context, Worker& worker, Rank victim, int signal) {
    worker.on_error([](Peer, const Error&) {});
    context.barrier();
    if (context.rank() == victim) {
        std::raise(signal);
    }
    if (signal == SIGKILL) {
        context.barrier();
    }
    worker.wait(worker.tag_receive({(context.rank() + context.size() - 1) % context.size(), 9}, {}));
}

}  // namespace

int main(int count, char** words) try {
    const std::vector<std::string> arguments{words + 1, words + count};
    const long private_before = kibibytes_in_use("Anon");
    Context context;
    if (arguments.at(0).starts_with("skip")) {
        const auto polled = arguments[0] == "skip" ? std::make_unique<Worker>(context) : nullptr;
        if (context.rank() == std::stoul(arguments.at(1))) {
            pause();
        }
        context.barrier();
        return 0;
    }
    Worker worker{context};
    if (arguments[0] == "all-to-all") {
        all_to_all(context, worker, private_before);
    } else if (arguments[0] == "listeners") {
        all_to_all(context, worker, private_before);
        show_listeners(context);
    } else if (arguments[0] == "fresh") {
        fill_fresh_memory(context, worker);
    } else if (arguments[0] == "ring") {
        pass_token(context, worker, 1000, [&] { worker.wait_any(); });
    } else if (arguments[0] == "races") {
        race(context, worker);
    } else {
        wait_in_a_chain(context, worker, std::stoi(arguments.at(1)), arguments[0] == "stop" ? SIGSTOP : SIGKILL);
    }
    context.barrier();
} catch (const std::exception& error) {
    std::fprintf(stderr, "crowd: %s\n", error.what());
    return 1;
}
