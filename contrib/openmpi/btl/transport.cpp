#include "transport.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace ferry::openmpi {

void Operation::completed(ferry_completion* completion, ferry_status status) noexcept {
    Operation& operation = *static_cast<Record*>(completion)->operation;
    if (!transport->is_open()) {
        return;
    }
    if (status < 0) {
        transport->fail(operation.endpoint, ferry_last_error());
    }
    operation.finish();
}

Transport::Transport(mca_btl_base_module_t& module) : module_{module}, context_{module.btl_component->btl_version, 0} {
    const auto on_error = [](void* self, ferry_peer, ferry_status, const char* text) {
        static_cast<Transport*>(self)->fail(nullptr, text);
    };
    check(ferry_set_error_handler(worker(), on_error, this));
}

Endpoint* Transport::add_peer(opal_proc_t& process) {
    const std::optional<ferry_peer> peer = context_.add_peer(process);
    if (!peer) {
        return nullptr;
    }
    ferry_route route{};
    route.struct_size = sizeof route;
    check(ferry_route_query(context(), peer->rank, FERRY_OP_GET, FERRY_MEMORY_HOST, &route));
    const std::scoped_lock lock{mutex_};
    Endpoint& endpoint = endpoints_.try_emplace(peer->rank, Endpoint{&process, *peer}).first->second;
    endpoint.process = &process;
    endpoint.gets_need_target = route.needs_target != 0;
    return &endpoint;
}

bool Transport::submit(Operation& operation) {
    const Turn turn{*this};
    if (!turn) {
        const std::scoped_lock lock{mutex_};
        deferred_.push_back(&operation);
        has_deferred_.store(true, std::memory_order_release);
        return false;
    }
    const ferry_status status = operation.endpoint->backlog.empty() ? post(operation) : FERRY_RETRY;
    if (status == FERRY_RETRY) {
        hold_back(operation);
    }
    return status == FERRY_DONE;
}

int Transport::progress_with_backlogs() {
    const Turn turn{*this};
    if (!turn || std::exchange(progressing_, true)) {
        return 0;
    }
    int events = ferry_progress(worker());
    if (!backlogged_.empty()) {
        events += drain_backlogs();
    }
    progressing_ = false;
    return events;
}

void Transport::close() {
    for (std::uint32_t id = 0; id < FERRY_HANDLERS; ++id) {
        ferry_set_handler(worker(), id, [](void*, const ferry_message*) {}, nullptr);
    }
    ferry_set_error_handler(worker(), [](void*, ferry_peer, ferry_status, const char*) {}, nullptr);
    context_.end_worker();
}

void Transport::fail(const Endpoint* endpoint, const std::string& reason) const {
    std::string text = "btl ferry: " + reason;
    if (listener_ != nullptr) {
        listener_(&module_, MCA_BTL_ERROR_FLAGS_FATAL, endpoint != nullptr ? endpoint->process : nullptr, text.data());
    }
    opal_output(0, "%s", text.c_str());
    std::abort();
}

void Transport::adopt_deferred() {
    const std::scoped_lock lock{mutex_};
    for (Operation* operation : deferred_) {
        hold_back(*operation);
    }
    deferred_.clear();
    has_deferred_.store(false, std::memory_order_relaxed);
}

void Transport::hold_back(Operation& operation) {
    if (operation.endpoint->backlog.empty()) {
        backlogged_.push_back(operation.endpoint);
    }
    operation.endpoint->backlog.push_back(&operation);
}

ferry_status Transport::post(Operation& operation) const {
    const ferry_status status = operation.post(worker());
    if (status < 0) {
        fail(operation.endpoint, ferry_last_error());
    }
    return status;
}

// Callbacks submit more, so both the list and the backlog may grow meanwhile.
int Transport::drain_backlogs() {
    int posted = 0;
    for (std::size_t index = 0; index < backlogged_.size();) {
        std::deque<Operation*>& backlog = backlogged_[index]->backlog;
        Operation& operation = *backlog.front();
        const ferry_status status = post(operation);
        if (status == FERRY_RETRY) {
            ++index;
            continue;
        }
        ++posted;
        backlog.pop_front();
        if (backlog.empty()) {
            backlogged_[index] = backlogged_.back();
            backlogged_.pop_back();
        }
        if (status == FERRY_DONE) {
            operation.finish();
        }
    }
    return posted;
}

}  // namespace ferry::openmpi
