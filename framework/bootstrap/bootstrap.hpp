// bootstrap/ is the out-of-band channel: it gives a process its rank and job size, and carries addresses before any
// component can: by an all-gather, or in a large job one at a time, from a store in which each rank has published its
// own.
//
// A starting context calls join_job(), which picks one Bootstrap: the embedder's callbacks, ferry_run's socket
// (ferry_run.cpp, launcher_protocol.hpp) or PMIx (pmix.cpp). While an all-gather blocks, it calls back through Idle.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include <ferry/ferry.h>

#include "support/clock.hpp"

namespace ferry::bootstrap {

/// Progress callbacks, called while a collective waits.
struct Idle {
    void (*poll)(void* arg);
    /// Returns when the descriptor is readable.
    void (*wait_for)(void* arg, int descriptor);
    void* arg;
};

/// An Idle that only blocks, for a caller with no worker to progress.
Idle blocking_idle();

struct Job {
    std::uint32_t rank = 0;
    std::uint32_t size = 1;
    std::uint32_t local_size = 0;  // 0 if unknown
    std::uint64_t id = 0;
    std::uint32_t local_rank = 0;
    bool needs_network = false;  // even on one node: it may grow, or fewer networks have not joined its ranks
};

class Bootstrap {
public:
    explicit Bootstrap(Job job) : job_{job} {}
    Bootstrap(const Bootstrap&) = delete;
    Bootstrap& operator=(const Bootstrap&) = delete;
    virtual ~Bootstrap() = default;

    [[nodiscard]] const Job& job() const { return job_; }
    [[nodiscard]] virtual bool has_collectives() const { return true; }
    /// False for an embedder's, and for a process that is alone.
    [[nodiscard]] virtual bool is_launcher() const { return true; }
    /// `mine` has the same size on every rank.
    virtual void allgather(std::span<const std::byte> mine, std::byte* all, const Idle& idle) = 0;

    [[nodiscard]] virtual bool has_lookup() const { return false; }
    /// Collective. Afterwards any rank can look the text up. An embedder does this by itself.
    virtual void publish(const std::string&, const Idle&) {}
    /// Throws if the text cannot be had. Thread-safe.
    [[nodiscard]] virtual std::string look_up(std::uint32_t, support::Duration) const { return {}; }

private:
    Job job_;
};

inline constexpr ferry_bootstrap job_of_one{sizeof(ferry_bootstrap), 0, 1, 0, nullptr, nullptr, 1, 0, 0, nullptr};

/// In order of preference: the embedder's bootstrap, ferry_run, PMIx, a job of one. Throws instead of the last if the
/// environment shows a launch of several tasks.
std::unique_ptr<Bootstrap> join_job(const ferry_bootstrap* embedder);

/// An all-gather of strings of different lengths (allgatherv).
std::vector<std::string> allgather_strings(Bootstrap& bootstrap, const std::string& mine, const Idle& idle);

}  // namespace ferry::bootstrap
