// A copy that fails, fails its own transfer and no other, wherever in the transfer it comes.
#include <climits>
#include <functional>
#include <thread>
#include <utility>

#include "gpu/cuda.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

constexpr std::size_t large = 600000;  // three windows of a send, or two legs of a put

/// One transfer from rank 0's device to that of `receiver`.
struct Trial {
    Trial(GpuJob& its_job, std::size_t its_size) : job{its_job}, size{its_size} {}

    /// Fails each copy of either end in turn, or a sample of them if they are many. `check` sees every rank's status
    /// and the rank whose copy failed.
    void sweep(const std::function<void()>& transfer, const std::function<void(const std::vector<int>&, Rank)>& check) {
        const long long before = double_count("cuMemcpyAsync");
        succeed(transfer);
        const std::vector<long long> copies = job.context.exchange(double_count("cuMemcpyAsync") - before);
        for (Rank victim = 0; victim < copies.size(); ++victim) {
            const auto count = static_cast<int>(copies[victim]);
            for (int position = 0; position < count; ++position) {
                if (position >= 4 && position != count / 2 && position != count - 1) {
                    continue;
                }
                for (const char* function : {"cuMemcpyAsync", "cuEventRecord", "cuEventQuery"}) {
                    CAPTURE(victim, position, count, function);
                    if (const auto statuses = fail(transfer, function, job.rank == victim ? position : INT_MAX)) {
                        check(*statuses, victim);
                    }
                }
                succeed(transfer);
            }
        }
    }

    /// Nothing if the transfer took fewer copies this time.
    std::optional<std::vector<int>> fail(const std::function<void()>& transfer, const char* function, int position) {
        const long long before = double_count("injected failures");
        DRIVER(cudaDoubleFail)(function, position, CUDA_ERROR_ILLEGAL_ADDRESS);
        job.context.barrier();
        const Outcome outcome = outcome_of(transfer);
        CAPTURE(outcome.text);
        REQUIRE((outcome.status == FERRY_DONE || outcome.status == FERRY_ERR_SYSTEM));
        job.settle();
        DRIVER(cudaDoubleFail)(function, INT_MAX, CUDA_SUCCESS);
        const std::vector<long long> failures = job.context.exchange(double_count("injected failures") - before);
        const std::vector<int> statuses = job.context.exchange(int{outcome.status});
        return std::ranges::max(failures) != 0 ? std::optional{statuses} : std::nullopt;
    }

    void succeed(const std::function<void()>& transfer) {
        source.write(pattern(size, ++seed));
        job.context.barrier();
        transfer();
        job.settle();
        CHECK((job.rank != receiver || is_pattern(destination.read(), size, seed)));
    }

    GpuJob& job;
    std::size_t size;
    Rank receiver = 1 % job.context.size();
    Exposed source{job, Place::device, size};
    Exposed destination{job, Place::device, size};
    std::uint64_t seed = 0;
};

}  // namespace

TEST_CASE("a failed copy fails its tagged message at both ends, and the next one arrives", "[double][copies]") {
    const auto [protocol, size, mode] = GENERATE(
        std::tuple{"eager", std::size_t{100}, SendMode::standard}, std::tuple{"eager", large, SendMode::standard},
        std::tuple{"eager", large, SendMode::synchronous}, std::tuple{"streamed", large, SendMode::standard},
        std::tuple{"rendezvous-read", large, SendMode::standard},
        std::tuple{"rendezvous-write", large, SendMode::standard},
        std::tuple{"runting-read", large, SendMode::standard});
    const bool expected = GENERATE(true, false);
    CAPTURE(protocol, size, mode, expected);
    GpuJob job{{{"btl_base_protocol", protocol}, {"btl_" + component_under_test() + "_runt_size", "300k"}}};
    Trial trial{job, size};
    const auto transfer = [&, mode = mode] {
        // Alone in its job, a rank is both ends, and so each has a completion of its own.
        Completion sent;
        Completion received;
        const auto receive = [&] {
            if (job.rank == trial.receiver) {
                static_cast<void>(job.worker.try_tag_receive({0, 1}, trial.destination.bytes(), received));
            }
        };
        if (expected) {
            receive();
        }
        job.context.barrier();
        Outcome sending = outcome_of([&] {
            while (job.rank == 0 &&
                   job.worker.try_tag_send(trial.receiver, 1, trial.source.bytes(), sent, mode) == Post::retry) {
                job.worker.progress();
            }
        });
        if (job.rank == 0) {
            std::this_thread::sleep_for(1ms);  // so that the receiver's answer can overtake the sender's copies
        }
        if (!expected) {
            job.context.barrier();
            receive();
        }
        const Outcome receiving = outcome_of([&] { job.worker.wait(received, patience); });
        if (sending.status == FERRY_DONE) {
            sending = outcome_of([&] { job.worker.wait(sent, patience); });
        }
        if (const Outcome& worse = sending.status != FERRY_DONE ? sending : receiving; worse.status != FERRY_DONE) {
            throw Error{worse.status, worse.text};
        }
    };
    trial.sweep(transfer, [&, mode = mode](const std::vector<int>& statuses, Rank victim) {
        CHECK(statuses[trial.receiver] == FERRY_ERR_SYSTEM);
        // A send that awaits no answer may have ended before the receiver's upload fails.
        if (victim == 0 || mode == SendMode::synchronous) {
            CHECK(statuses[0] == FERRY_ERR_SYSTEM);
        }
    });
}

TEST_CASE("a failed copy at either end fails its put, get or Long, and the next one works", "[double][copies]") {
    const std::string operation = GENERATE("put", "get", "Long", "Long reply");
    const std::size_t size = GENERATE(std::size_t{100}, large);
    CAPTURE(operation, size);
    GpuJob job;
    Trial trial{job, size};
    const Rank initiator = operation == "get" || operation == "Long reply" ? trial.receiver : 0;
    const Remote<> source = job.context.exchange(trial.source.region.remote())[0];
    job.worker.on(first_id, [&](const Message&) { CHECK(is_pattern(trial.destination.read(), size, trial.seed)); });
    Completion replies;
    int refusals = 0;
    job.worker.on(second_id, [&](const Message& request) {
        const Long reply{trial.destination.next, first_id, {}, trial.source.bytes()};
        refusals += outcome_of([&] { return request.reply(reply, replies); }).status != FERRY_DONE ? 1 : 0;
    });
    const auto transfer = [&] {
        Worker& worker = job.worker;
        if (job.rank != initiator) {
            return;
        }
        if (operation == "put") {
            worker.wait(worker.put(trial.destination.next, trial.source.bytes()));
        } else if (operation == "get") {
            worker.wait(worker.get(source, trial.destination.bytes()));
        } else if (operation == "Long reply") {
            worker.wait(worker.request(0, second_id));
        } else {
            worker.wait(worker.request(Long{trial.destination.next, first_id, {}, trial.source.bytes()}));
        }
    };
    trial.sweep(transfer, [&](const std::vector<int>& statuses, Rank) {
        // A reply that is refused at once has not happened, and only its handler is told.
        const bool was_refused = job.context.exchange(std::exchange(refusals, 0))[0] != 0;
        CHECK(statuses[initiator] == (was_refused ? FERRY_DONE : FERRY_ERR_SYSTEM));
    });
    outcome_of([&] { job.worker.wait(replies, patience); });
}
