// api assembles the layers, and exports the C functions. A ferry_context holds what its workers share, and a
// ferry_worker has the objects of all layers. An exported function checks its pointers, takes the worker's lock if it
// has one, calls one layer, and turns an exception into a status.
//
//   context_calls.cpp   contexts, memory, routes, and creating a worker
//   worker_calls.cpp    workers, progress and completion
//   rma_calls.cpp, am_calls.cpp, tag_calls.cpp, collective_calls.cpp   the operations of those folders
#pragma once

#include "api/forks.hpp"
#include "api/worker.hpp"
#include "base/base.hpp"
#include "bootstrap/bootstrap.hpp"
#include "support/topology.hpp"

/// context.cpp has its parts and its memory, context_job.cpp its start, context_address.cpp its address and the
/// networks that are opened late, and context_collectives.cpp the blocking collectives. Each member depends only on
/// those before it.
struct ferry_context {
    struct Destroy {
        void operator()(ferry_context* context) const;
    };
    using Owned = std::unique_ptr<ferry_context, Destroy>;

    /// `inputs` stands for the settings and tune files of `options`.
    static Owned create(const ferry_context_options& options, const ferry::mca::Inputs& inputs);

    [[nodiscard]] const ferry::bootstrap::Job& job() const { return bootstrap_->job(); }
    [[nodiscard]] const ferry::mca::Registry& registry() const { return plugins_->registry(); }
    [[nodiscard]] ferry::wireup::Directory& directory() const { return *directory_; }
    [[nodiscard]] ferry::rma::Leases& leases() const { return *leases_; }
    [[nodiscard]] ferry::memory::Heap& heap() { return heap_; }
    [[nodiscard]] const std::vector<std::unique_ptr<ferry_worker>>& all_workers() const { return workers_; }
    [[nodiscard]] bool has_workers_in_use() const;

    /// In a child of fork(), which must neither use nor end it.
    void disown();
    [[nodiscard]] bool is_inherited() const { return regions_->is_inherited(); }

    ferry_worker& acquire_worker(std::uint32_t flags);
    ferry::memory::Region& add_region(void* memory, std::size_t size, const ferry_region_options& options);
    ferry::memory::Region& add_named_region(void* memory, std::size_t size, std::uint64_t name,
                                            const ferry_region_options& options);
    const std::string& give_out_address();
    const std::string& address_text();
    ferry::wireup::ShortAddress short_address();
    std::uint32_t add_peer(std::string_view address);
    void check_worker(std::uint32_t index) const;
    void* allocate(std::size_t size, std::size_t alignment);
    void free(void* memory);
    void check_on_host(const void* buffer, std::size_t size);
    void barrier();
    void allgather(std::span<const std::byte> mine, std::byte* all);
    /// An allgather that polls no worker.
    [[nodiscard]] std::vector<std::string> allgather_strings(const std::string& mine) const {
        return ferry::bootstrap::allgather_strings(*bootstrap_, mine, ferry::bootstrap::blocking_idle());
    }
    [[nodiscard]] std::string describe_tagged_protocols(std::uint32_t rank);
    /// `key` is null for a region with the default options.
    std::string describe_device_path(std::uint32_t rank);
    ferry_route describe_route(std::uint32_t rank, std::uint32_t operation, std::uint32_t memory_kind,
                               const ferry_btl_key* key);

private:
    explicit ferry_context(const ferry_context_options& options);
    ~ferry_context() = default;

    void set_up(const ferry_context_options& options, const ferry::mca::Inputs& inputs,
                const ferry::bootstrap::Job& layout);
    void tear_down();
    [[nodiscard]] std::span<const std::unique_ptr<ferry_worker>> user_workers() const {
        return std::span{workers_}.first(module_options_->user_workers);
    }
    void add_registrars(const ferry::base::Modules& modules);
    void add_mailboxes(const ferry::base::Modules& modules);
    ferry_locality locality_of(const ferry::wireup::Address& peer);

    // context_job.cpp
    /// How the ranks get each other's addresses.
    enum class Joining : std::uint8_t { by_program, by_exchange, by_lookup };
    [[nodiscard]] Joining joining() const;
    void start(const ferry_context_options& options, const ferry::mca::Inputs& inputs);
    bool open(const ferry_context_options& options, const ferry::mca::Inputs& inputs,
              const ferry::bootstrap::Job& layout);
    bool exchange_addresses(const std::string& announcement);
    void publish_address(const std::string& announcement);
    [[nodiscard]] std::string look_up_address(std::uint32_t rank) const;
    bool confirm_routes(bool any_closed);
    void start_own_worker();
    void detect_oversubscription();

    // context_address.cpp
    [[nodiscard]] const std::string& address() const { return plugins_->context_parts().address.get(); }
    [[nodiscard]] ferry::wireup::Address describe_self() const;
    void add_to_address(const ferry::base::Modules& modules, ferry::wireup::Address& own);
    void open_networks();

    // context_collectives.cpp
    [[nodiscard]] ferry::bootstrap::Idle idle_without_worker();
    template <class Collective>
    void run_collective(const char* call, Collective collective);
    void wait_on_own_worker(ferry_status posted, ferry_completion& done, const ferry::bootstrap::Idle& idle);

    ferry::support::Log log_;
    std::unique_ptr<ferry::bootstrap::Bootstrap> bootstrap_;
    std::unique_ptr<ferry::base::Plugins> plugins_;
    ferry::memory::Heap heap_;
    std::optional<ferry::base::Modules::Options> module_options_;
    ferry::base::Modules modules_;
    ferry::base::Modules late_networks_;  // until they are appended, or for good if that fails
    std::unique_ptr<ferry::memory::Regions> regions_;
    std::unique_ptr<ferry::memory::RegistrationCache> cache_;
    std::unique_ptr<ferry::wireup::Directory> directory_;
    std::unique_ptr<ferry::rma::Leases> leases_;
    std::vector<std::unique_ptr<ferry_worker>> workers_;
    /// The last of them, for the blocking collectives of a launched job. Null where those go through the bootstrap.
    ferry_worker* own_worker_ = nullptr;
    std::atomic<bool> may_open_networks_{false};
    std::mutex mutex_;  // for acquiring workers, and for the next three
    std::string address_text_;
    std::optional<ferry::wireup::AddressServer> address_server_;
    std::optional<ferry::support::Topology> topology_;
    std::atomic<bool> in_collective_{false};
    const char* collective_call_ = "ferry_context_create()";  // the latest, for a stall report
    std::optional<ferry::api::ForkWatch> fork_watch_;
};
