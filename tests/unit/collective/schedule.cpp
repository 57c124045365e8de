// The schedules of all members, run against each other in memory.
#include "collective/schedule.hpp"

#include <cstring>
#include <deque>
#include <map>
#include <numeric>
#include <random>

#include "harness/catch.hpp"

using namespace ferry::collective;

namespace {

struct Cluster {
    Cluster(std::uint32_t its_size, std::uint32_t seed) : size{its_size}, schedules(size) {
        std::mt19937 random{seed};
        for (std::uint32_t start = 0; seed != 0 && start < size; start += 1 + random() % (2 * seed)) {
            nodes.push_back(start);
        }
    }

    [[nodiscard]] Topology topology(std::uint32_t position) const { return {size, position, nodes}; }
    [[nodiscard]] bool crosses_nodes(std::uint32_t from, std::uint32_t to) const {
        return std::ranges::upper_bound(nodes, from) != std::ranges::upper_bound(nodes, to);
    }

    struct Member {
        std::size_t step = 0;
        bool has_sent = false;
        bool has_received = false;
    };

    [[nodiscard]] const Step* current(std::uint32_t position) const {
        const std::vector<Step>& steps = schedules[position].steps;
        return members[position].step < steps.size() ? &steps[members[position].step] : nullptr;
    }

    /// A send ends only when it has been received, as a rendezvous does.
    bool try_send(std::uint32_t from) {
        const Step* const sending = current(from);
        const Step* const receiving = sending != nullptr ? current(sending->neighbour) : nullptr;
        if (receiving == nullptr || !sending->send || members[from].has_sent || !receiving->receive ||
            receiving->neighbour != from || members[sending->neighbour].has_received) {
            return false;
        }
        const std::span<const std::byte> data = sending->send.value_or(std::span<const std::byte>{});
        const std::span<std::byte> buffer = receiving->receive.value_or(std::span<std::byte>{});
        REQUIRE(data.size() == buffer.size());
        std::ranges::copy(data, buffer.begin());
        senders_across[from] = senders_across[from] || crosses_nodes(from, sending->neighbour);
        return members[from].has_sent = members[sending->neighbour].has_received = true;
    }

    void try_end_step(std::uint32_t position, Reduction reduction) {
        const Step* const step = current(position);
        Member& member = members[position];
        if (step == nullptr || step->send.has_value() != member.has_sent ||
            step->receive.has_value() != member.has_received) {
            return;
        }
        if (step->result != nullptr && step->receive && reduction != nullptr) {
            const std::byte* const arrival = step->receive->data();
            reduction(step->result, step->arrival_is_first ? arrival : step->operand,
                      step->arrival_is_first ? step->operand : arrival, step->receive->size());
        }
        member = {member.step + 1};
    }

    /// Returns the number of rounds.
    std::size_t run(Reduction reduction = nullptr) {
        members.assign(size, {});
        std::size_t rounds = 0;
        for (bool moved = true; std::exchange(moved, false); rounds += moved ? 1 : 0) {
            for (std::uint32_t position = 0; position < size; ++position) {
                moved = try_send(position) || moved;
            }
            for (std::uint32_t position = 0; position < size; ++position) {
                try_end_step(position, reduction);
            }
        }
        for (std::uint32_t position = 0; position < size; ++position) {
            REQUIRE(current(position) == nullptr);
        }
        return rounds;
    }

    std::uint32_t size;
    std::vector<std::uint32_t> nodes;
    std::vector<Schedule> schedules;
    std::vector<Member> members;
    std::vector<bool> senders_across = std::vector<bool>(size);
};

template <class T>
std::span<std::byte> bytes(std::vector<T>& values) {
    return std::as_writable_bytes(std::span{values});
}

}  // namespace

TEST_CASE("a barrier takes a logarithmic number of rounds, and one member of each node uses the network") {
    for (const std::uint32_t size : {1U, 2U, 3U, 7U, 16U, 33U, 1000U}) {
        for (std::uint32_t seed = 0; seed < 10; ++seed) {
            CAPTURE(size, seed);
            Cluster cluster{size, seed};
            for (std::uint32_t position = 0; position < size; ++position) {
                cluster.schedules[position].plan_barrier(cluster.topology(position));
            }
            CHECK(cluster.run() <= 2 * static_cast<std::size_t>(std::bit_width(size)) + 4);
            CHECK(static_cast<std::size_t>(std::ranges::count(cluster.senders_across, true)) <= cluster.nodes.size());
        }
    }
}

TEST_CASE("a broadcast and an allgather reach every member, however the nodes are filled") {
    for (std::uint32_t size = 1; size < 24; ++size) {
        for (std::uint32_t seed = 0; seed < 5; ++seed) {
            CAPTURE(size, seed);
            Cluster cluster{size, seed};
            std::vector<std::uint32_t> positions(size);
            std::iota(positions.begin(), positions.end(), 1);
            std::vector<std::vector<std::uint32_t>> data(size, std::vector<std::uint32_t>(size));
            for (std::uint32_t position = 0; position < size; ++position) {
                data[position][position] = position + 1;
                cluster.schedules[position].plan_allgather(cluster.topology(position), bytes(data[position]), 4);
            }
            cluster.run();
            CHECK(std::ranges::count(data, positions) == size);

            const std::uint32_t root = (seed * 7 + size / 2) % size;
            for (std::uint32_t position = 0; position < size; ++position) {
                data[position].assign(3, position);
                cluster.schedules[position].plan_broadcast(cluster.topology(position), root, bytes(data[position]));
            }
            cluster.run();
            CHECK(std::ranges::count(data, std::vector(3, root)) == size);
        }
    }
}

TEST_CASE("an allreduce of floats gives every member the same bits, and the right sum") {
    for (const std::uint32_t size : {2U, 3U, 5U, 8U, 13U}) {
        for (const std::size_t count : {1U, 4099U, 66001U}) {
            CAPTURE(size, count);
            Cluster cluster{size, count % 3 == 0 ? 2U : 0U};
            std::mt19937 random{size};
            std::vector<std::vector<float>> mine(size, std::vector<float>(count));
            std::vector<std::vector<float>> results = mine;
            std::vector<std::vector<float>> scratch = mine;
            double last_sum = 0;
            for (std::uint32_t position = 0; position < size; ++position) {
                std::ranges::generate(mine[position], [&] { return static_cast<float>(random() % 100000) / 7; });
                last_sum += mine[position].back();
                const Call call{{4 * count, 0, Call::Kind::allreduce, FERRY_ATOMIC_ADD, FERRY_FLOAT},
                                bytes(mine[position]).data(),
                                bytes(results[position]).data()};
                cluster.schedules[position].plan_allreduce(cluster.topology(position), call,
                                                           bytes(scratch[position]).data());
            }
            cluster.run(reduction_for(FERRY_ATOMIC_ADD, FERRY_FLOAT));
            CHECK(std::ranges::count(results, results[0]) == size);
            CHECK(std::abs(results[0].back() - last_sum) < 0.1);
        }
    }
}
