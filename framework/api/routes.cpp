// How a context describes the way to a peer.
#include "api/context.hpp"

using namespace ferry;
using support::error;

ferry_locality ferry_context::locality_of(const base::Address& peer) {
    const base::Address own = directory_->address_of(job().rank);
    if (peer.node != own.node) {
        return FERRY_OTHER_NODE;
    }
    const std::scoped_lock lock{mutex_};
    if (!topology_) {
        topology_.emplace();
    }
    return topology_->locality(support::parse_processors(own.processors), support::parse_processors(peer.processors));
}

ferry_route ferry_context::describe_route(std::uint32_t rank, std::uint32_t operation, std::uint32_t memory_kind,
                                          const ferry_btl_key* key) {
    if (operation >= FERRY_OPERATIONS || memory_kind >= FERRY_MEMORY_KINDS) {
        throw error(FERRY_ERR_ARGUMENT, "there is no operation {} on memory of kind {}", operation, memory_kind);
    }
    const base::Route& route = directory_->route(rank);
    const base::Contact* contact = &route.main;
    ferry_path path = contact->plan->path(operation, memory_kind);
    if (key != nullptr && operation != FERRY_OP_SEND && path == FERRY_PATH_NATIVE && !contact->plan->can_use(*key)) {
        path = FERRY_PATH_EMULATED;
    } else if (key != nullptr && operation >= FERRY_OP_ATOMIC && key->atomic_domain != 0) {
        const base::Contact* nic = directory_->atomic_contact(rank, *key);
        path = nic != nullptr && nic->plan->covers(*key) ? FERRY_PATH_NATIVE : FERRY_PATH_EMULATED;
        contact = path == FERRY_PATH_NATIVE ? nic : contact;
    }
    const base::Plan& plan = *contact->plan;
    const bool acknowledged =
        plan.remote == FERRY_REMOTE_BY_ACKNOWLEDGEMENT &&
        (operation == FERRY_OP_PUT || (operation == FERRY_OP_ATOMIC && !plan.has(FERRY_BTL_FETCHING_ATOMICS)));
    const bool may_misalign =
        (operation == FERRY_OP_PUT && plan.put.alignment > 1) || (operation == FERRY_OP_GET && plan.get.alignment > 1);
    const bool needs_target = operation == FERRY_OP_SEND || path != FERRY_PATH_NATIVE ||
                              plan.capabilities.needs_target != 0 || acknowledged || may_misalign ||
                              memory_kind == FERRY_MEMORY_DEVICE;
    return {sizeof(ferry_route),        path,        locality_of(route.address), contact->module->component.c_str(),
            route.explanation->c_str(), plan.remote, needs_target ? 1U : 0U};
}
