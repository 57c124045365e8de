#include "job.hpp"

#include <array>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <optional>
#include <string_view>
#include <tuple>

namespace ferry::fi {
namespace {

constexpr std::uint32_t largest_job = 1U << 24U;

/// The names of a launcher's variables.
struct Launcher {
    const char* rank;
    const char* size;
    const char* local_rank;
    const char* local_size;
};

// Launchers that run inside others come first.
constexpr std::array launchers{
    Launcher{"FERRY_RANK", "FERRY_SIZE", "FERRY_RANK", "FERRY_SIZE"},
    Launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
             "OMPI_COMM_WORLD_LOCAL_SIZE"},
    Launcher{"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    Launcher{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_NTASKS_PER_NODE"}};

std::string_view text_of(const char* variable) {
    const char* const value = secure_getenv(variable);
    return value != nullptr ? value : "";
}

// The pair, if both are numbers and the rank is within the size.
std::optional<std::pair<std::uint32_t, std::uint32_t>> place_in(const char* rank, const char* size,
                                                                std::uint32_t most) {
    const auto number = [](std::string_view text) {
        std::uint32_t value = UINT32_MAX;
        return std::from_chars(text.data(), text.data() + text.size(), value).ptr == text.data() + text.size()
                   ? value
                   : UINT32_MAX;
    };
    const std::pair place{number(text_of(rank)), number(text_of(size))};
    return place.first < place.second && place.second <= most ? std::optional{place} : std::nullopt;
}

}  // namespace

ferry_bootstrap describe_job() {
    // The first endpoints of all ranks make one job, their second ones another, and so on.
    static std::atomic<std::uint64_t> endpoints_opened{0};
    ferry_bootstrap job{};
    job.struct_size = sizeof job;
    job.size = 1;
    job.job = std::hash<std::string_view>{}(text_of("PMIX_NAMESPACE")) + endpoints_opened++;
    job.may_grow = 1;
    for (const Launcher& launcher : launchers) {
        if (const auto place = place_in(launcher.rank, launcher.size, largest_job)) {
            std::tie(job.rank, job.size) = *place;
            std::tie(job.local_rank, job.local_size) =
                place_in(launcher.local_rank, launcher.local_size, job.size).value_or(std::pair{0U, 0U});
            break;
        }
    }
    return job;
}

}  // namespace ferry::fi
