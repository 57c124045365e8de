// self: the transport between the workers of one context, and from a worker to itself.
//
// Each worker has a ControlBlock. At its first send, an Endpoint adds a Ring to the receiver's block; messages are
// written into that ring, and the receiver's Port delivers them from it in progress(). A sleeping receiver is woken
// through its doorbell. Puts, gets and atomics are plain copies and CPU atomics, and finish within the call.
#include <array>

#include "port.hpp"

namespace ferry::self {
namespace {

constexpr ferry_parameter ring_size =
    kit::Parameter{.name = "ring_size",
                   .type = FERRY_PARAMETER_SIZE,
                   .level = 5,
                   .default_value = "0",
                   .maximum = 1 << 28,
                   .help =
                       "Bytes in the ring from one worker to another, rounded down to a power of two and at least 1k; "
                       "0 chooses by the number of workers"};

constexpr std::array parameters{ring_size};

class Module {
public:
    using Remote = self::Remote;
    using Port = self::Port;
    using Endpoint = self::Endpoint;

    static constexpr kit::About about{"self", "0.1.0", "The workers of this context", parameters};
    static constexpr ferry_btl_reach reach = FERRY_BTL_PROCESS;
    static constexpr bool copies_at_once = true;
    static constexpr ferry_btl_capabilities capabilities = kit::Capabilities{
        .flags = {FERRY_BTL_SEND, FERRY_BTL_PUT, FERRY_BTL_GET, FERRY_BTL_ATOMICS, FERRY_BTL_FETCHING_ATOMICS,
                  FERRY_BTL_RDMA_REMOTE_COMPLETION},
        .atomic_flags = FERRY_BTL_ATOMIC_ALL,
        .orderings = {FERRY_BTL_PUT_AFTER_PUT, FERRY_BTL_GET_AFTER_PUT, FERRY_BTL_SEND_AFTER_PUT,
                      FERRY_BTL_FLUSH_AFTER_PUT},
        .eager_limit = 32768,
        .max_send_size = 32768,
        .exclusivity = 65536,
        .bandwidth = 200000,
    };

    explicit Module(const ferry_btl_setup& setup)
        : scope_{setup.scope},
          ring_size_{kit::ring::size_for(setup.workers, scope_.get<std::size_t>(ring_size))},
          controls_(setup.workers) {}

    static void open(const ferry_btl_setup& setup) {
        auto module = std::make_unique<Module>(setup);
        ferry_btl_capabilities own = *setup.capabilities;
        own.max_send_size = module->ring_size_ / 4;
        kit::add_module(setup, std::move(module), "", own);
    }

    [[nodiscard]] static kit::Bytes address() { return {}; }
    static std::unique_ptr<Remote> attach(kit::Bytes, ferry_btl_capabilities&) { return std::make_unique<Remote>(); }
    std::unique_ptr<Port> open_port(std::uint32_t worker, const ferry_btl_upcalls& upcalls) {
        return std::make_unique<Port>(scope_, controls_, worker, ring_size_, upcalls);
    }

private:
    kit::Scope scope_;
    std::size_t ring_size_;
    std::vector<ControlBlock> controls_;
};

}  // namespace
}  // namespace ferry::self

extern "C" FERRY_EXPORT const ferry_plugin* mca_btl_self_component(std::uint32_t, std::uint32_t,
                                                                   const ferry_host* host) {
    return ferry::kit::export_btl<ferry::self::Module>(host);
}
