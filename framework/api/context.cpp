#include "api/context.hpp"

#include <fmt/ranges.h>

#include "memory/atomic_claims.hpp"
#include "support/packing.hpp"
#include "support/process_wide.hpp"
#include "support/random.hpp"
#include "support/scope_exit.hpp"
#include "support/text.hpp"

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

// Networks are slow to open, so a job on one node first tries without them.
void ferry_context::start(const ferry_context_options& options, const mca::Inputs& inputs) {
    bootstrap::Job layout = job();
    if (!open(options, inputs, layout)) {
        log_.note("some ranks of this node cannot share memory, so the networks are opened too");
        tear_down();
        layout.needs_network = true;
        open(options, inputs, layout);
    }
    detect_oversubscription();
    fork_watch_.emplace(*this);
}

// False if networks were left closed, and turn out to be needed.
bool ferry_context::open(const ferry_context_options& options, const mca::Inputs& inputs,
                         const bootstrap::Job& layout) {
    log_.hold_warnings();
    // A rank that fails still takes part in the exchange, so that the others learn why.
    std::optional<Error> failure;
    if (const ferry_status status = support::guard([&] { set_up(options, inputs, layout); }); status < 0) {
        failure.emplace(status, support::last_error());
    }
    const bool exchanges = job().size > 1 && bootstrap_->has_collectives();
    const bool any_closed = exchanges ? exchange_addresses(failure) : job().size > 1 && modules_.left_network_closed();
    log_.release_warnings(true);
    if (failure) {
        throw Error{*failure};
    }
    const auto reaches_others = [](const auto& module) { return module->operations.reach != FERRY_BTL_PROCESS; };
    if (exchanges && (any_closed || bootstrap_->is_launcher())) {
        return confirm_neighbours(any_closed);
    }
    return !any_closed || std::ranges::any_of(modules_.all(), reaches_others);
}

// Reaching is taken to be transitive, so each rank tries only the two beside it. If the ranks have no routes to each
// other, their collectives stay with the launcher.
bool ferry_context::confirm_neighbours(bool any_closed) {
    struct Reach {
        bool somehow;
        bool as_required;
    };
    const std::uint32_t size = job().size;
    const auto reaches = [&](kit::BtlFlags required) {
        return directory_->try_to_reach((job().rank + 1) % size, required) == FERRY_DONE &&
               (size == 2 || directory_->try_to_reach((job().rank + size - 1) % size, required) == FERRY_DONE);
    };
    const bool as_required = reaches(plugins_->settings().required);
    const Reach mine{as_required || reaches({}), as_required};
    std::vector<Reach> all(size);
    bootstrap_->allgather(kit::bytes_of(mine), reinterpret_cast<std::byte*>(all.data()), bootstrap::blocking_idle());
    if (bootstrap_->is_launcher() && std::ranges::all_of(all, &Reach::as_required)) {
        own_worker_ = workers_.back().get();
        own_worker_->try_acquire(FERRY_WORKER_HOST_ONLY);
        // Its collectives report the failures that matter.
        own_worker_->core.set_error_handler([](void*, ferry_peer, ferry_status, const char*) {}, nullptr);
    }
    return !any_closed || std::ranges::all_of(all, &Reach::somehow);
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
    add_registrars(modules_);
    // An embedder that describes several ranks asks for the address only to pass it among them.
    may_open_networks_ = modules_.left_network_closed() && (job().size == 1 || bootstrap_->is_launcher());
    if (may_open_networks_) {
        modules_.reserve_for_networks(settings.rails);
        regions_->set_node_only(true);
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

// Returns whether any rank has left a network closed.
bool ferry_context::exchange_addresses(const std::optional<Error>& own_failure) {
    const std::uint64_t own_warnings = support::digest(fmt::to_string(fmt::join(log_.held_warnings(), "\n")));
    support::Packer mine;
    mine.value(own_warnings);
    mine.value(static_cast<std::uint8_t>(modules_.left_network_closed()));
    mine.value(std::int32_t{own_failure ? own_failure->status() : FERRY_DONE});
    mine.text(own_failure ? std::string{own_failure->what()}.substr(0, 4096) : address());
    std::vector<std::string> all;
    try {
        all = allgather_strings(mine.bytes());
    } catch (const Error&) {
        log_.release_warnings(true);
        if (own_failure) {
            return false;
        }
        throw;
    }

    bool any_closed = false;
    std::optional<Error> other_failure;
    for (std::uint32_t rank = 0; rank < all.size(); ++rank) {
        support::Unpacker theirs{all[rank]};
        // Warnings that ranks share are said by the lowest of them.
        if (theirs.value<std::uint64_t>() == own_warnings) {
            log_.release_warnings(rank == job().rank);
        }
        any_closed = theirs.value<std::uint8_t>() != 0 || any_closed;
        const bool failed = theirs.value<std::int32_t>() != FERRY_DONE;
        const std::string_view text = theirs.text();
        if (own_failure || other_failure) {
            continue;
        }
        if (failed) {
            other_failure = error(FERRY_ERR_PEER_FAILED, "rank {} could not start: {}", rank, text);
        } else if (directory_->add(text) != rank) {
            other_failure =
                error(FERRY_ERR_ARGUMENT,
                      "the process in place {} of the bootstrap's allgather gives another rank or job id", rank);
        }
    }
    if (other_failure) {
        throw Error{*other_failure};
    }
    return any_closed;
}

void ferry_context::detect_oversubscription() {
    const wireup::Address own = directory_->address_of(job().rank);
    support::Processors usable;
    std::uint32_t workers = 0;
    for (const wireup::Address& neighbour : directory_->addresses()) {
        if (neighbour.node == own.node) {
            workers += neighbour.workers;
            usable.merge(support::parse_processors(neighbour.processors));
        }
    }
    const double processors = std::min(static_cast<double>(usable.size()), support::cpu_quota().value_or(1e9));
    const bool oversubscribed = workers > std::max(processors, 1.0);
    for (const auto& worker : workers_) {
        worker->waiter.set_oversubscribed(oversubscribed);
    }
    log_.note(fmt::format("this node has {} workers on {:g} usable processors, so waiting {}", workers, processors,
                          oversubscribed ? "yields at once" : "spins first"));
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
        throw error(FERRY_ERR_ARGUMENT, "there is no worker {}: this context was made for {}", index,
                    user_workers().size());
    }
}

memory::Region& ferry_context::add_region(void* memory, std::size_t size, const ferry_region_options& options) {
    check_worker(options.worker);
    if (ferry_device* const device = plugins_->accelerators().device_of({static_cast<std::byte*>(memory), size})) {
        return regions_->add(regions_->draft(memory, size, options, device), device);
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
    return regions_->add_named(memory, size, name, options);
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
        throw error(FERRY_ERR_UNSUPPORTED, "a buffer of this collective lies on a device; it takes host memory");
    }
}
