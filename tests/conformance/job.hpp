// Every case runs in every rank of a job of any size, even one. tests/run chooses the component under test by
// FERRY_TEST_COMPONENT, and masks its capabilities by MCA parameters.
#pragma once

#include "harness/traffic.hpp"

namespace ferry::test {

inline constexpr HandlerId first_id{1};
inline constexpr HandlerId second_id{2};
inline constexpr HandlerId last_id{FERRY_HANDLERS - 1};

std::string component_under_test();

/// A fresh context and its first worker. Each rank acts on `next`, and is acted on by `previous`.
struct Job {
    explicit Job(Parameters parameters = {}, std::uint32_t workers = 1, Threads threads = Threads::one_at_a_time);

    /// A barrier, before which all that this rank has started is complete.
    void settle();

    // What should carry an operation to `next`, worked out from the parameters and not asked of the library.
    [[nodiscard]] bool has(const std::string& flag, const std::string& parameter = "flags") const;
    [[nodiscard]] bool can_complete_remotely() const;
    /// Under ferry_check the device's capabilities are not known in advance, so the route is asked after all.
    [[nodiscard]] static bool is_on_any_device();
    [[nodiscard]] bool is_native(Operation operation, Memory kind) const;
    [[nodiscard]] const char* protocol(Operation operation, Memory kind) const {
        return is_native(operation, kind) ? "native" : "emulated";
    }
    [[nodiscard]] std::uint64_t number(const std::string& parameter) const;

    /// Its buffers may lower the parameter, so this one is asked: a frame takes 88 bytes of it.
    [[nodiscard]] std::uint64_t eager_limit() { return worker.limits(next).in_place + 88; }

    /// What the component under test has carried for the first worker.
    [[nodiscard]] Counter carried(std::string_view operation, std::string_view protocol = "") const {
        return counted(worker, component, operation, protocol);
    }

    std::string component;
    std::vector<std::string> warnings;
    Context context;
    Worker worker;
    Rank rank;
    Rank next;
    Rank previous;
};

/// Adds buffered_limit for each component that has it, and is built.
Parameters with_buffered_limit(Parameters parameters, const std::string& limit);

/// One credit, and the smallest queues that the components allow.
Parameters smallest_queues();

/// Each rank's storage, registered, with everyone's key.
struct Window {
    Window(Job& job, Memory kind, std::size_t size, const RegionOptions& options = {})
        : storage{job.context, kind, size},
          region{job.context, storage.bytes(), options},
          all{job.context.exchange(region.remote())},
          next{all[job.next]} {}

    Storage storage;
    Region<> region;
    std::vector<Remote<>> all;
    Remote<> next;
};

}  // namespace ferry::test
