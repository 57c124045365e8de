// api assembles the layers, and exports the C functions. A ferry_context holds what its workers share, and a
// ferry_worker has the objects of all layers. An exported function checks its pointers, takes the worker's lock if it
// has one, calls one layer, and turns an exception into a status.
//
//   context_calls.cpp   contexts, memory, routes, and creating a worker
//   worker_calls.cpp    workers, progress and completion
//   rma_calls.cpp, am_calls.cpp, tag_calls.cpp   the operations of those folders
#pragma once

#include "api/forks.hpp"
#include "api/worker.hpp"
#include "base/base.hpp"
#include "bootstrap/bootstrap.hpp"
#include "support/topology.hpp"

/// Each member depends only on those before it.
struct ferry_context {
    struct Destroy {
        void operator()(ferry_context* context) const;
    };
    using Owned = std::unique_ptr<ferry_context, Destroy>;

    /// `inputs` stands for the settings and tune files of `options`.
    static Owned create(const ferry_context_options& options, const ferry::mca::Inputs& inputs);

    [[nodiscard]] const ferry::bootstrap::Job& job() const { return bootstrap_->job(); }
    [[nodiscard]] const std::string& address() const { return plugins_->context_parts().address; }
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
    ferry::wireup::ShortAddress short_address();
    void check_worker(std::uint32_t index) const;
    void* allocate(std::size_t size, std::size_t alignment);
    void free(void* memory);
    void check_on_host(const void* buffer, std::size_t size);
    void allgather(std::span<const std::byte> mine, std::byte* all);
    /// An allgather that polls no worker.
    [[nodiscard]] std::vector<std::string> allgather_strings(const std::string& mine) const {
        return ferry::bootstrap::allgather_strings(*bootstrap_, mine, ferry::bootstrap::blocking_idle());
    }
    [[nodiscard]] std::string describe_tagged_protocols(std::uint32_t rank);
    /// `key` is null for a region with the default options.
    ferry_route describe_route(std::uint32_t rank, std::uint32_t operation, std::uint32_t memory_kind,
                               const ferry_btl_key* key);

private:
    explicit ferry_context(const ferry_context_options& options);
    ~ferry_context() = default;

    void start(const ferry_context_options& options, const ferry::mca::Inputs& inputs);
    bool open(const ferry_context_options& options, const ferry::mca::Inputs& inputs,
              const ferry::bootstrap::Job& layout);
    void set_up(const ferry_context_options& options, const ferry::mca::Inputs& inputs,
                const ferry::bootstrap::Job& layout);
    void tear_down();
    bool confirm_neighbours();
    void publish_address(std::uint64_t id);
    bool exchange_addresses(const std::optional<ferry::Error>& own_failure);
    void detect_oversubscription();
    ferry_locality locality_of(const ferry::wireup::Address& peer);

    ferry::support::Log log_;
    std::unique_ptr<ferry::bootstrap::Bootstrap> bootstrap_;
    std::unique_ptr<ferry::base::Plugins> plugins_;
    ferry::memory::Heap heap_;
    ferry::base::Modules modules_;
    std::unique_ptr<ferry::memory::Regions> regions_;
    std::unique_ptr<ferry::memory::RegistrationCache> cache_;
    std::unique_ptr<ferry::wireup::Directory> directory_;
    std::unique_ptr<ferry::rma::Leases> leases_;
    std::vector<std::unique_ptr<ferry_worker>> workers_;
    std::mutex mutex_;  // for acquiring workers, and for the next two
    std::optional<ferry::wireup::AddressServer> address_server_;
    std::optional<ferry::support::Topology> topology_;
    std::atomic<bool> in_collective_{false};
    std::optional<ferry::api::ForkWatch> fork_watch_;
};
