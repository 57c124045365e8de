#include "api/context.hpp"

#include <fmt/ranges.h>

#include "memory/atomic_claims.hpp"
#include "support/process_wide.hpp"
#include "support/random.hpp"

using namespace ferry;
using support::error;

ferry_context::Owned ferry_context::create(const ferry_context_options& options, const mca::Inputs& inputs) {
    Owned context{new ferry_context{options}};
    context->start(options, inputs);
    return context;
}

void ferry_context::Destroy::operator()(ferry_context* context) const {
    if (context->own_worker_ != nullptr) {
        support::guard([&] { context->own_worker_->release(context->plugins_->settings().peer_timeout); });
    }
    const support::ForkGuard fork_guard;
    delete context;
}

ferry_context::ferry_context(const ferry_context_options& options) : log_{options.log, options.log_arg} {
    const support::ForkGuard fork_guard;
    kit::close_descriptors_in_children();
    bootstrap_ = bootstrap::join_job(options.bootstrap == nullptr && api::is_child_of_rank() ? &bootstrap::job_of_one
                                                                                             : options.bootstrap);
    if (job().size > 1) {
        log_.set_rank(job().rank);
    }
}

void ferry_context::tear_down() {
    const support::ForkGuard fork_guard;
    workers_.clear();
    leases_.reset();
    directory_.reset();
    cache_.reset();
    regions_.reset();
    modules_ = {};
    plugins_.reset();
}

void ferry_context::disown() {
    heap_.after_fork_in_child();
    regions_->disown();
    for (const auto& worker : workers_) {
        worker->disown();
    }
}

void ferry_context::set_up(const ferry_context_options& options, const mca::Inputs& inputs,
                           const bootstrap::Job& layout) {
    if (options.workers > FERRY_MAX_WORKERS) {
        throw error(FERRY_ERR_ARGUMENT, "a context has at most {} workers, not {}", int{FERRY_MAX_WORKERS},
                    options.workers);
    }
    const support::ForkGuard fork_guard;
    const std::scoped_lock one_at_a_time{support::start_up_lock()};
    plugins_ = std::make_unique<base::Plugins>(inputs, log_);
    const base::Settings& settings = plugins_->settings();
    const std::uint32_t user_workers = std::max(options.workers, 1U);
    const std::uint32_t all_workers = user_workers + (bootstrap_->is_launcher() && job().size > 1 ? 1 : 0);
    const base::Modules::Options& needs = module_options_.emplace(
        base::Modules::Options{support::random_id(), all_workers, layout, settings, user_workers});
    regions_ = std::make_unique<memory::Regions>(needs.context_id, job().rank, heap_, needs.workers);
    cache_ = std::make_unique<memory::RegistrationCache>(*regions_, heap_, settings.cache, log_, settings.stats);
    plugins_->context_parts().regions = regions_.get();

    for (const base::Component& component : plugins_->components()) {
        modules_.open(component, needs);
    }
    for (base::UnusedComponent& absence : plugins_->unloaded()) {
        modules_.add_unused(std::move(absence));
    }
    if (modules_.all().empty()) {
        std::string reasons;
        for (const base::UnusedComponent& absence : modules_.unused()) {
            reasons += "\n  " + absence.component + ": " + absence.reason;
        }
        throw error(FERRY_ERR_CONFIGURATION, "no component in {} can be used{}",
                    fmt::join(plugins_->repository().folders(), ":"),
                    reasons.empty() ? "; there are none" : ":" + reasons);
    }
    const bool may_confirm_routes = joining() == Joining::by_exchange && !layout.needs_network;
    const bool closed_a_network = may_confirm_routes && modules_.keep_only_best_network();
    modules_.assign_key_space(log_);
    add_registrars(modules_);
    // An embedder that describes several ranks on one node asks for the address only to pass it among them.
    may_open_networks_ =
        closed_a_network || (modules_.left_network_closed() && (job().size == 1 || bootstrap_->is_launcher()));
    if (may_open_networks_) {
        modules_.reserve_for_networks(settings.rails);
        regions_->set_early(true);
    }
    add_mailboxes(modules_);

    directory_ = std::make_unique<wireup::Directory>(modules_, settings, log_, job());
    const core::ContextResources resources{
        job(),   user_workers, plugins_->context_parts().address, modules_, *directory_, *regions_,
        *cache_, heap_,        plugins_->accelerators(),          settings, log_};
    leases_ = std::make_unique<rma::Leases>(resources);
    for (std::uint32_t index = 0; index < needs.workers; ++index) {
        workers_.push_back(std::make_unique<ferry_worker>(resources, index));
    }
    wireup::Address own = describe_self();
    add_to_address(modules_, own);
    plugins_->context_parts().address.set(own.encode());
    directory_->add(address());
    if (joining() == Joining::by_lookup) {
        directory_->fetch_with([this](std::uint32_t rank) { return look_up_address(rank); });
    }
}

// Before mailboxes wrap a module's handle, since regions go to the module itself.
void ferry_context::add_registrars(const base::Modules& modules) {
    for (const auto& module : modules.all()) {
        if (module->operations.register_memory != nullptr) {
            regions_->add_registrar({module->operations.register_memory, module->operations.deregister_memory,
                                     module->handle, module->key_offset, module->capabilities.key_size != 0,
                                     wireup::EndpointConfig{module->capabilities}.shares_devices(),
                                     module->operations.binds_windows != 0});
        }
    }
}

void ferry_context::add_mailboxes(const base::Modules& modules) {
    for (const auto& module : modules.all()) {
        if ((module->capabilities.flags & FERRY_BTL_SEND) == 0) {
            am::add_mailboxes(*module, {heap_, *regions_, module_options_->workers, job()});
        }
    }
}

bool ferry_context::has_workers_in_use() const { return std::ranges::any_of(user_workers(), &ferry_worker::has_owner); }

ferry_worker& ferry_context::acquire_worker(std::uint32_t flags) {
    if ((flags & ~std::uint32_t{FERRY_WORKER_LOCKED | FERRY_WORKER_HOST_ONLY | FERRY_WORKER_KEEPS_RECEIVES}) != 0) {
        throw error(FERRY_ERR_ARGUMENT, "{:#x} is not a set of worker flags", flags);
    }
    const std::scoped_lock lock{mutex_};
    for (const auto& worker : user_workers()) {
        if (worker->try_acquire(flags)) {
            return *worker;
        }
    }
    throw error(FERRY_ERR_RESOURCE, "all {} workers of this context exist; ask for more in its options",
                user_workers().size());
}

void ferry_context::check_worker(std::uint32_t index) const {
    if (index >= user_workers().size()) {
        throw error(FERRY_ERR_ARGUMENT, "there is no worker {}: this context's number of workers is {}", index,
                    user_workers().size());
    }
}

memory::Region& ferry_context::add_region(void* memory, std::size_t size, const ferry_region_options& options) {
    check_worker(options.worker);
    if (ferry_device* const device = plugins_->accelerators().device_of({static_cast<std::byte*>(memory), size})) {
        ferry_btl_key draft = regions_->draft(memory, size, options, device);
        try {
            return regions_->add(draft, device);
        } catch (const Error& problem) {
            draft.access |= FERRY_BTL_ACCESS_UNPINNED;
            memory::Region& region = regions_->add(draft, device);
            cache_->warn_of_staging(problem);
            return region;
        }
    }
    ferry_btl_key draft = regions_->draft(memory, size, options);
    if ((draft.access & (FERRY_ACCESS_ATOMIC | int{FERRY_BTL_ACCESS_UNPINNED})) == FERRY_ACCESS_ATOMIC) {
        draft.atomic_domain = directory_->choose_atomic_domain(draft);
        // It joins the domain of a region that it overlaps, if that has all its atomics.
        if (const auto used = memory::domain_in_use(draft);
            used && (*used == 0 || wireup::EndpointConfig{modules_.all()[*used - 1U]->capabilities}.covers(draft))) {
            draft.atomic_domain = *used;
        }
    }
    try {
        return regions_->add(draft);
    } catch (const Error& problem) {
        if (problem.status() != FERRY_ERR_RESOURCE) {
            throw;
        }
        draft.access |= FERRY_BTL_ACCESS_UNPINNED;
        draft.atomic_domain = 0;
        memory::Region& region = regions_->add(draft);
        cache_->warn_of_copying(problem);
        return region;
    }
}

memory::Region& ferry_context::add_named_region(void* memory, std::size_t size, std::uint64_t name,
                                                const ferry_region_options& options) {
    check_worker(options.worker);
    return regions_->add_named(memory, size, name, options,
                               plugins_->accelerators().device_of_sparse({static_cast<std::byte*>(memory), size}));
}

void* ferry_context::allocate(std::size_t size, std::size_t alignment) {
    void* const block = heap_.allocate(size, alignment);
    // Registered and deregistered once, so that smcuda publishes the arena and peers can map it to share a large copy.
    if (constexpr std::size_t large = 32768; size >= large) {
        support::guard([&] {
            const memory::OwnedRegion shown{&regions_->add_internal(
                block, size, std::uint32_t{FERRY_ACCESS_READ} | FERRY_BTL_ACCESS_UNPINNED, 0, nullptr)};
        });
    }
    return block;
}

void ferry_context::free(void* memory) {
    cache_->invalidate({static_cast<std::byte*>(memory), heap_.size_of(memory)});
    // Otherwise the old key would lead into whatever is allocated there next.
    if (regions_->any_on_heap_within(memory, heap_.size_of(memory))) {
        throw error(FERRY_ERR_MISUSE, "a region lies in the block at {}; deregister it first", memory);
    }
    heap_.free(memory);
}

void ferry_context::check_on_host(const void* buffer, std::size_t size) {
    if (plugins_->accelerators().device_of({static_cast<const std::byte*>(buffer), size}) != nullptr) {
        throw error(FERRY_ERR_UNSUPPORTED,
                    "a buffer of this collective is device memory; collectives need host memory");
    }
}
