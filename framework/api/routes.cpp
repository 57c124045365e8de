// The answers of ferry_route_query() and ferry_key_route_query().
#include "api/context.hpp"
#include "tag/tag.hpp"

using namespace ferry;
using support::error;

ferry_locality ferry_context::locality_of(const wireup::Address& peer) {
    const wireup::Address own = directory_->address_of(job().rank);
    if (peer.node != own.node) {
        return FERRY_OTHER_NODE;
    }
    const std::scoped_lock lock{mutex_};
    if (!topology_) {
        topology_.emplace();
    }
    return topology_->locality(support::parse_processors(own.processors), support::parse_processors(peer.processors));
}

std::string ferry_context::describe_tagged_protocols(std::uint32_t rank) {
    const auto process = directory_->process(rank);
    return tag::describe_protocols(directory_->route(*process).main, plugins_->settings().protocol, rank == job().rank);
}

std::string ferry_context::describe_device_path(std::uint32_t rank) {
    const auto process = directory_->process(rank);
    const wireup::Attachment& main = directory_->route(*process).main;
    return wireup::describe_device_path(*main.module, *main.config);
}

ferry_route ferry_context::describe_route(std::uint32_t rank, std::uint32_t operation, std::uint32_t memory_kind,
                                          const ferry_btl_key* key) {
    if (operation >= FERRY_OPERATIONS ||
        (memory_kind >= FERRY_MEMORY_KINDS && (key == nullptr || memory_kind != memory::named_kind))) {
        throw error(FERRY_ERR_ARGUMENT, "there is no operation {} on memory of kind {}", operation, memory_kind);
    }
    const auto process = directory_->process(rank);
    const wireup::Route& route = directory_->route(*process);
    const wireup::Attachment* attachment = &route.main;
    ferry_path path = attachment->config->path(operation, memory_kind);
    if (key != nullptr && operation != FERRY_OP_SEND && path == FERRY_PATH_NATIVE &&
        !attachment->config->can_use(*key)) {
        path = FERRY_PATH_EMULATED;
    } else if (key != nullptr && operation >= FERRY_OP_ATOMIC && key->atomic_domain != 0) {
        const wireup::Attachment* nic = directory_->atomic_attachment(*process, *key);
        path = nic != nullptr && nic->config->covers(*key) ? FERRY_PATH_NATIVE : FERRY_PATH_EMULATED;
        attachment = path == FERRY_PATH_NATIVE ? nic : attachment;
    }
    const wireup::EndpointConfig& config = *attachment->config;
    const bool acknowledged =
        config.remote == FERRY_REMOTE_BY_ACKNOWLEDGEMENT &&
        (operation == FERRY_OP_PUT || (operation == FERRY_OP_ATOMIC && !config.has(FERRY_BTL_FETCHING_ATOMICS)));
    const bool may_misalign = (operation == FERRY_OP_PUT && config.put.alignment > 1) ||
                              (operation == FERRY_OP_GET && config.get.alignment > 1);
    const bool needs_target = operation == FERRY_OP_SEND || path != FERRY_PATH_NATIVE ||
                              config.capabilities.needs_target != 0 || acknowledged || may_misalign ||
                              memory_kind == FERRY_MEMORY_DEVICE;
    return {
        sizeof(ferry_route),        path,          locality_of(route.address), attachment->module->component.c_str(),
        route.explanation->c_str(), config.remote, needs_target ? 1U : 0U};
}
