// A context's address, and the networks that are opened only once a process on another node may need them.
#include "api/context.hpp"
#include "support/process_wide.hpp"

using namespace ferry;

wireup::Address ferry_context::describe_self() const {
    wireup::Address own{module_options_->context_id,
                        job().id,
                        support::node_id(),
                        job().rank,
                        module_options_->user_workers,
                        support::host_name(),
                        support::format_processors(support::allowed_processors())};
    own.job_size = job().size;
    own.local_size = job().local_size;
    own.checksums = plugins_->settings().checksum;
    own.unexpected_share = tag::share_of_each_rank(plugins_->settings().unexpected_limit, job().size);
    return own;
}

void ferry_context::add_to_address(const base::Modules& modules, wireup::Address& own) {
    for (const auto& module : modules.all()) {
        const void* bytes = nullptr;
        std::size_t size = 0;
        module->operations.address(module->handle, &bytes, &size);
        own.modules.push_back({module->component,
                               module->capabilities,
                               module->key_offset,
                               {static_cast<const char*>(bytes), size},
                               module->tuning.in_order_128,
                               module->is_late});
        if (!own.flush_target && wireup::EndpointConfig{module->capabilities}.remote == FERRY_REMOTE_BY_GET) {
            const std::size_t length = rma::Transfers::flush_target_stride * (workers_.size() + 1);
            const ferry_btl_key& flush_target =
                regions_
                    ->add_internal(heap_.allocate(length, 0), length,
                                   FERRY_ACCESS_READ | int{FERRY_BTL_ACCESS_LOCAL_WRITE}, 0)
                    .key;
            own.flush_target = flush_target;
            for (const auto& worker : workers_) {
                worker->transfers.set_flush_target(flush_target);
            }
        }
    }
}

// Other threads may be using the workers, so nothing that they read changes until all is ready.
void ferry_context::open_networks() {
    if (!may_open_networks_) {
        return;
    }
    const support::ForkGuard fork_guard;
    const std::scoped_lock one_at_a_time{support::start_up_lock()};
    if (!may_open_networks_) {
        return;
    }
    const ferry_status status = support::guard([&] {
        late_networks_ = modules_.open_networks(*module_options_);
        late_networks_.assign_key_space(log_);
        add_registrars(late_networks_);
        regions_->set_early(false);
        add_mailboxes(late_networks_);
        for (const auto& worker : workers_) {
            worker->core.open_interfaces(late_networks_);
        }
        wireup::Address own = directory_->address_of(job().rank);
        add_to_address(late_networks_, own);
        plugins_->context_parts().address.set(own.encode());
        for (const auto& worker : workers_) {
            worker->core.publish_interfaces();
            worker->waiter.interrupt_sleep();
        }
        directory_->add_networks(late_networks_, own);
    });
    may_open_networks_ = false;
    if (status < 0) {
        log_.warn(fmt::format("other nodes cannot reach this context: {}", support::last_error()));
    }
}

const std::string& ferry_context::give_out_address() {
    open_networks();
    return address();
}

const std::string& ferry_context::address_text() {
    const std::string& given = give_out_address();
    const std::scoped_lock lock{mutex_};
    if (address_text_.empty()) {
        address_text_ = wireup::address_as_text(given);
    }
    return address_text_;
}

wireup::ShortAddress ferry_context::short_address() {
    const std::string& given = give_out_address();
    const std::scoped_lock lock{mutex_};
    if (!address_server_) {
        address_server_.emplace(given, modules_);
    }
    return address_server_->short_address();
}

// The networks are opened here, since a send must not wait for the dynamic loader.
std::uint32_t ferry_context::add_peer(std::string_view address) {
    const std::uint32_t rank = directory_->add(address);
    if (may_open_networks_ && rank >= job().size &&
        (wireup::ShortAddress::is_one(address) ? !wireup::ShortAddress::decode(address).listeners.empty()
                                               : directory_->try_to_reach(rank) == FERRY_ERR_UNREACHABLE)) {
        open_networks();
    }
    return rank;
}
