// Plugins that are each wrong or unusual in one way. A test copies this one library under the name that it needs.
#include <array>

#include <ferry/accelerator.h>
#include <ferry/kit/btl.hpp>

namespace {

using namespace ferry;

const ferry_host* host;

template <class Result, class... Args>
Result never(Args...) {
    std::abort();
}

constexpr ferry_btl_capabilities sends = kit::Capabilities{.flags = FERRY_BTL_SEND};
constexpr ferry_btl_capabilities also_gets = kit::Capabilities{.flags = {FERRY_BTL_SEND, FERRY_BTL_GET}};

constexpr ferry_btl_operations sender(ferry_status (*open)(const ferry_btl_setup*),
                                      const ferry_btl_capabilities& capabilities,
                                      ferry_btl_reach reach = FERRY_BTL_NODE) {
    return {.struct_size = sizeof(ferry_btl_operations),
            .reach = reach,
            .capabilities = &capabilities,
            .open = open,
            .close = never,
            .address = never,
            .attach = never,
            .detach = never,
            .open_port = never,
            .close_port = never,
            .connect = never,
            .progress = never,
            .send = never,
            .sendv = never,
            .reserve = never,
            .commit = never};
}

ferry_status find_no_device(const ferry_btl_setup*) {
    host->set_error("no card is plugged in");
    return FERRY_ERR_UNSUPPORTED;
}

// Says in its reason what the accelerator answered.
ferry_status ask_accelerator(const ferry_btl_setup* setup) {
    const void* table = nullptr;
    void* instance = nullptr;
    if (host->accelerator(setup->scope, &table, &instance) == FERRY_DONE) {
        ferry_device_allocation allocation{sizeof allocation};
        static_cast<const ferry_accelerator_operations*>(table)->query_pointer(instance, setup, &allocation);
        host->set_error(allocation.device != nullptr ? "the accelerator says device" : "the accelerator says host");
    }
    return FERRY_ERR_UNSUPPORTED;
}

constexpr std::array<ferry_parameter, 2> parameters{
    kit::Parameter{.name = "lanes",
                   .type = FERRY_PARAMETER_INT,
                   .level = 1,
                   .default_value = "4",
                   .minimum = 1,
                   .maximum = 16,
                   .help = "How many lanes"},
    kit::Parameter{.name = "rails", .synonym_of = "lanes", .deprecated = true}};

constexpr ferry_btl_operations deviceless = sender(find_no_device, sends, FERRY_BTL_NETWORK);
constexpr ferry_btl_operations boastful = sender(never, also_gets);
constexpr ferry_btl_operations curious = sender(ask_accelerator, sends);

constexpr ferry_accelerator_operations accelerator{.struct_size = sizeof(ferry_accelerator_operations),
                                                   .open = [](ferry_scope*, void**) { return FERRY_DONE; },
                                                   .close = [](void*) {},
                                                   .query_pointer =
                                                       [](void*, const void*, ferry_device_allocation* allocation) {
                                                           allocation->device =
                                                               reinterpret_cast<ferry_device*>(allocation);
                                                           return FERRY_DONE;
                                                       },
                                                   .start_copy = never,
                                                   .test_event = never};

const ferry_plugin* offer(const ferry_host* services, const ferry_plugin& plugin) {
    host = services;
    return &plugin;
}

}  // namespace

extern "C" {

FERRY_EXPORT const ferry_plugin* mca_btl_nodevice_component(std::uint32_t, std::uint32_t, const ferry_host* services) {
    static constexpr ferry_plugin plugin =
        kit::describe_plugin("btl", {"nodevice", "3.2.1", "Finds no device", parameters}, &deviceless);
    return offer(services, plugin);
}

FERRY_EXPORT const ferry_plugin* mca_btl_future_component(std::uint32_t, std::uint32_t, const ferry_host*) {
    static constexpr ferry_plugin plugin{.abi_major = 7, .abi_minor = 3};
    return &plugin;
}

FERRY_EXPORT const ferry_plugin* mca_btl_boastful_component(std::uint32_t, std::uint32_t, const ferry_host* services) {
    static constexpr ferry_plugin plugin =
        kit::describe_plugin("btl", {"boastful", "1", "Claims a get that it lacks"}, &boastful);
    return offer(services, plugin);
}

FERRY_EXPORT const ferry_plugin* mca_btl_fatal_component(std::uint32_t, std::uint32_t, const ferry_host*) {
    std::abort();
}

FERRY_EXPORT const ferry_plugin* mca_btl_curious_component(std::uint32_t, std::uint32_t, const ferry_host* services) {
    static constexpr ferry_plugin plugin =
        kit::describe_plugin("btl", {"curious", "1", "Asks for the accelerator"}, &curious);
    return offer(services, plugin);
}

FERRY_EXPORT const ferry_plugin* mca_accelerator_pretend_component(std::uint32_t, std::uint32_t,
                                                                   const ferry_host* services) {
    static constexpr ferry_plugin plugin =
        kit::describe_plugin("accelerator", {"pretend", "1", "Takes all memory for a device's"}, &accelerator);
    return offer(services, plugin);
}
}
