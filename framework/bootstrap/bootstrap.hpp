// Who the peers are, and how addresses travel before any component can carry them.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include <ferry/ferry.h>

namespace ferry::bootstrap {

/// Keeps communication moving while a collective waits.
struct Idle {
    void (*poll)(void* arg);
    /// Returns when the descriptor is readable.
    void (*wait_for)(void* arg, int descriptor);
    void* arg;
};

/// For a caller that has nothing to keep moving.
Idle do_nothing();

struct Job {
    std::uint32_t rank = 0;
    std::uint32_t size = 1;
    std::uint32_t local_size = 0;  // 0 if unknown
    std::uint64_t id = 0;
    std::uint32_t local_rank = 0;
    bool needs_network = false;  // some of its ranks cannot share memory, though they are on one node
};

class Bootstrap {
public:
    explicit Bootstrap(Job job) : job_{job} {}
    Bootstrap(const Bootstrap&) = delete;
    Bootstrap& operator=(const Bootstrap&) = delete;
    virtual ~Bootstrap() = default;

    [[nodiscard]] const Job& job() const { return job_; }
    [[nodiscard]] virtual bool has_collectives() const { return true; }
    /// `mine` has the same size on every rank.
    virtual void allgather(std::span<const std::byte> mine, std::byte* all, const Idle& idle) = 0;

private:
    Job job_;
};

inline constexpr ferry_bootstrap job_of_one{sizeof(ferry_bootstrap), 0, 1, 0, nullptr, nullptr, 1, 0};

/// The embedder's, if given; else that of ferry_run or of a PMIx launcher; else a job of one, unless the
/// environment shows a launch of several tasks.
std::unique_ptr<Bootstrap> join_job(const ferry_bootstrap* embedder);

/// An all-gather of texts that differ in length.
std::vector<std::string> gather_texts(Bootstrap& bootstrap, const std::string& mine, const Idle& idle);

}  // namespace ferry::bootstrap
