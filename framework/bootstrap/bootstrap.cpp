#include "bootstrap/bootstrap.hpp"

#include <poll.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "bootstrap/ferry_run.hpp"
#include "bootstrap/pmix.hpp"
#include "support/error.hpp"
#include "support/packing.hpp"
#include "support/text.hpp"

namespace ferry::bootstrap {
namespace {

using support::error;

constexpr std::uint32_t largest_job = 1U << 24U;
constexpr std::uint64_t longest_text = 1U << 20U;
constexpr std::size_t longest_address_text = 8192;

class Embedded final : public Bootstrap {
public:
    explicit Embedded(const ferry_bootstrap& given)
        : Bootstrap{{given.rank, given.size, given.local_size, given.job,
                     given.local_size != 0 ? given.local_rank : given.rank, given.may_grow != 0}},
          given_{given} {
        if (given.rank >= given.size || given.size > largest_job) {
            throw error(FERRY_ERR_ARGUMENT,
                        "the bootstrap gives rank {} in a job of {}; a job has 1 to {} ranks, counted from 0",
                        given.rank, given.size, largest_job);
        }
        if (given.local_size > given.size || (given.local_size != 0 && given.local_rank >= given.local_size)) {
            throw error(FERRY_ERR_ARGUMENT, "the bootstrap gives local rank {} of {} on this node, in a job of {}",
                        given.local_rank, given.local_size, given.size);
        }
    }

    [[nodiscard]] bool has_collectives() const override { return given_.allgather != nullptr || given_.size == 1; }

    [[nodiscard]] bool is_launcher() const override { return false; }

    void allgather(std::span<const std::byte> mine, std::byte* all, const Idle& idle) override {
        if (!has_collectives()) {
            throw error(FERRY_ERR_UNSUPPORTED,
                        "this context has no collectives, because its bootstrap has no allgather");
        }
        if (given_.allgather == nullptr) {
            if (!mine.empty()) {
                std::memmove(all, mine.data(), mine.size());
            }
        } else if (const int result = given_.allgather(given_.arg, mine.data(), all, mine.size(), idle.poll, idle.arg);
                   result != 0) {
            throw error(FERRY_ERR_PEER_FAILED, "the bootstrap's allgather failed with result {}", result);
        }
    }

    [[nodiscard]] bool has_lookup() const override { return given_.lookup != nullptr; }

    [[nodiscard]] std::string look_up(std::uint32_t rank, support::Duration) const override {
        std::string address(longest_address_text, '\0');
        const std::size_t size = given_.lookup(given_.arg, rank, address.data(), address.size());
        if (size == 0 || size > address.size()) {
            throw error(FERRY_ERR_UNREACHABLE, "the bootstrap's lookup gives {} bytes for the address of rank {}", size,
                        rank);
        }
        address.resize(size);
        return address;
    }

private:
    ferry_bootstrap given_;
};

/// An environment variable whose value reaches `least` only in a launch of several tasks.
struct LaunchVariable {
    const char* variable;
    std::uint64_t least;
};

// Not SLURM_NTASKS: the single process of a batch script has that too.
constexpr std::array launch_variables{
    LaunchVariable{"SLURM_STEP_NUM_TASKS", 2},
    LaunchVariable{"OMPI_COMM_WORLD_SIZE", 2},
    LaunchVariable{"FLUX_JOB_SIZE", 2},
    LaunchVariable{"PMI_SIZE", 2},
    // PALS, and Hydra with -pmi-port, may tell a task only its rank and how many tasks share its node.
    LaunchVariable{"PALS_LOCAL_SIZE", 2},
    LaunchVariable{"PALS_RANKID", 1},
    LaunchVariable{"MPI_LOCALNRANKS", 2},
    LaunchVariable{"PMI_RANK", 1},
    LaunchVariable{"PMI_ID", 1},
};

// Without this check each task would run as rank 0 of 1, and could silently compute a wrong result.
void refuse_launch_without_launcher() {
    for (const auto& [variable, least] : launch_variables) {
        const char* const value = secure_getenv(variable);
        if (value != nullptr && support::parse_whole<std::uint64_t>(value).value_or(0) >= least) {
            throw error(
                FERRY_ERR_CONFIGURATION,
                "{}={} shows a launch of several tasks, but no PMIx launcher was found. Use srun --mpi=pmix, another "
                "launcher with PMIx, or ferry_run; to run each task as a job of one, start it through ferry_run -n 1",
                variable, value);
        }
    }
}

}  // namespace

Idle blocking_idle() {
    const auto wait_for = [](void*, int descriptor) {
        pollfd watched{descriptor, POLLIN, 0};
        poll(&watched, 1, -1);
    };
    return {[](void*) {}, wait_for, nullptr};
}

std::unique_ptr<Bootstrap> join_job(const ferry_bootstrap* embedder) {
    if (embedder != nullptr) {
        return std::make_unique<Embedded>(*embedder);
    }
    if (auto launched = join_ferry_run()) {
        return launched;
    }
    if (auto launched = join_pmix()) {
        return launched;
    }
    refuse_launch_without_launcher();
    return std::make_unique<Embedded>(job_of_one);
}

std::vector<std::string> allgather_strings(Bootstrap& bootstrap, const std::string& mine, const Idle& idle) {
    const std::uint64_t length = mine.size();
    std::vector<std::uint64_t> lengths(bootstrap.job().size);
    bootstrap.allgather(std::as_bytes(std::span{&length, 1}), reinterpret_cast<std::byte*>(lengths.data()), idle);
    const std::uint64_t longest = std::ranges::max(lengths);
    if (longest > longest_text || lengths[bootstrap.job().rank] != length) {
        throw error(FERRY_ERR_PROTOCOL, "the bootstrap's allgather did not return what the ranks gave it");
    }

    std::string padded = mine;
    padded.resize(longest);
    std::string all(longest * lengths.size(), '\0');
    bootstrap.allgather(std::as_bytes(std::span{padded}), reinterpret_cast<std::byte*>(all.data()), idle);
    std::vector<std::string> texts;
    texts.reserve(lengths.size());
    for (const std::uint64_t own : lengths) {
        texts.push_back(all.substr(texts.size() * longest, own));
    }
    return texts;
}

}  // namespace ferry::bootstrap
