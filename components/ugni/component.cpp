// ugni: a driver for Cray's Aries NIC, on the software model in aries/. No hardware is involved.
//
// A Module owns one aries::Nic, and each Port an aries::Domain. At the first message, two Endpoints exchange connect
// requests that name their SMSG mailboxes. A message is then sent into the peer's mailbox against a credit; the peer's
// Port sees the event in its remote completion queue, calls the handler and returns the credit. Puts and gets go by FMA
// or the BTE according to their size, and atomics are AMOs.
#include <array>

#include <ferry/kit/neighbour.hpp>

#include "aries/engine.hpp"
#include "port.hpp"

namespace ferry::ugni {
namespace {

constexpr ferry_parameter seed = kit::Parameter{.name = "seed",
                                                .type = FERRY_PARAMETER_INT,
                                                .level = 2,
                                                .default_value = "0",
                                                .help =
                                                    "The seed of a schedule by which the emulated NIC delays, reorders "
                                                    "and refuses operations wherever uGNI allows it; 0 turns that off"};
constexpr ferry_parameter smsg_max_credits = kit::Parameter{.name = "smsg_max_credits",
                                                            .type = FERRY_PARAMETER_INT,
                                                            .level = 5,
                                                            .default_value = "32",
                                                            .minimum = 1,
                                                            .maximum = 65536,
                                                            .help = "Messages that a peer's mailbox holds"};
constexpr ferry_parameter fma_put_limit =
    kit::Parameter{.name = "fma_put_limit",
                   .type = FERRY_PARAMETER_SIZE,
                   .level = 5,
                   .default_value = "4096",
                   .maximum = aries::largest_fma,
                   .help = "A longer put goes by the BTE, and needs its source registered"};
constexpr ferry_parameter fma_get_limit = kit::Parameter{.name = "fma_get_limit",
                                                         .type = FERRY_PARAMETER_SIZE,
                                                         .level = 5,
                                                         .default_value = "2048",
                                                         .maximum = aries::largest_fma,
                                                         .help = "A longer get goes by the BTE"};
constexpr ferry_parameter local_cq_size = kit::Parameter{.name = "local_cq_size",
                                                         .type = FERRY_PARAMETER_INT,
                                                         .level = 5,
                                                         .default_value = "1024",
                                                         .minimum = 1,
                                                         .maximum = INT32_MAX,
                                                         .help = "Transfers that a worker may have outstanding"};
constexpr ferry_parameter remote_cq_size =
    kit::Parameter{.name = "remote_cq_size",
                   .type = FERRY_PARAMETER_INT,
                   .level = 5,
                   .default_value = "40000",
                   .minimum = 1,
                   .maximum = INT32_MAX,
                   .help = "Arrivals that a worker's queue holds; after an overrun, all its mailboxes are scanned"};

constexpr std::array parameters{seed, smsg_max_credits, fma_put_limit, fma_get_limit, local_cq_size, remote_cq_size};

constexpr ferry_btl_capabilities aries_capabilities() {
    ferry_btl_capabilities capabilities = kit::Capabilities{
        .flags = {FERRY_BTL_SEND, FERRY_BTL_PUT, FERRY_BTL_GET, FERRY_BTL_ATOMICS, FERRY_BTL_FETCHING_ATOMICS,
                  FERRY_BTL_RDMA_REMOTE_COMPLETION},
        .atomic_flags = {FERRY_BTL_ATOMIC_ADD, FERRY_BTL_ATOMIC_AND, FERRY_BTL_ATOMIC_OR, FERRY_BTL_ATOMIC_XOR,
                         FERRY_BTL_ATOMIC_MIN, FERRY_BTL_ATOMIC_MAX, FERRY_BTL_ATOMIC_CSWAP, FERRY_BTL_ATOMIC_32BIT,
                         FERRY_BTL_ATOMIC_FLOAT},
        .orderings = FERRY_BTL_FLUSH_AFTER_PUT,
        .key_size = sizeof(aries::MemoryHandle),
        .eager_limit = 8188,
        .max_send_size = 8188,
        .get_limit = aries::largest_get,
        .get_registers_from = 1,
        .get_alignment = aries::get_alignment,
        .exclusivity = 65534,
        .latency = 2,
        .bandwidth = 40000,
    };
    for (std::uint32_t type = 0; type < FERRY_ATOMIC_TYPES; ++type) {
        for (std::uint32_t op = 0; op < FERRY_ATOMIC_OPS; ++op) {
            capabilities.atomic_gaps[type] |= static_cast<std::uint16_t>(aries::has_amo(op, type) ? 0 : 1U << op);
        }
    }
    return capabilities;
}

static_assert(int{aries::remote_read} == FERRY_ACCESS_READ && int{aries::remote_write} == FERRY_ACCESS_WRITE &&
              int{aries::remote_atomic} == FERRY_ACCESS_ATOMIC &&
              int{aries::local_write} == FERRY_BTL_ACCESS_LOCAL_WRITE);

struct Address {
    std::uint32_t version;
    std::uint32_t user;
    aries::NicId nic;
    std::uint64_t network_namespace;
};

class Module {
public:
    using Remote = ugni::Remote;
    using Port = ugni::Port;
    using Endpoint = ugni::Endpoint;

    static constexpr kit::About about{
        "ugni", "0.1.0", "An emulation of Cray uGNI on a software model of an Aries NIC, for finding bugs", parameters};
    static constexpr ferry_btl_reach reach = FERRY_BTL_NODE;
    static constexpr bool named_only = true;
    static constexpr ferry_btl_capabilities capabilities = aries_capabilities();

    explicit Module(const ferry_btl_setup& setup)
        : scope_{setup.scope},
          rank_{setup.rank},
          address_{1, geteuid(), aries::NicId{setup.context_id}, kit::ProcessName::own().network_namespace},
          nic_{aries::Nic::create(address_.nic, setup.workers, scope_.get<std::size_t>(remote_cq_size))},
          engine_{nic_} {}

    static void open(const ferry_btl_setup& setup) {
        ferry_btl_capabilities own = *setup.capabilities;
        own.max_send_size = std::min<std::uint64_t>(own.max_send_size, 16384 - 4);
        own.put_registers_from = kit::Scope{setup.scope}.get<std::uint64_t>(fma_put_limit) + 1;
        kit::add_module(setup, std::make_unique<Module>(setup), "emulated", own);
    }

    [[nodiscard]] kit::Bytes address() const { return kit::bytes_of(address_); }

    [[nodiscard]] std::unique_ptr<Remote> attach(kit::Bytes bytes, ferry_btl_capabilities&) const {
        const auto peer = kit::read_address<Address>(bytes, address_.version);
        if (peer.user != address_.user || peer.network_namespace != address_.network_namespace) {
            throw Error{FERRY_ERR_UNREACHABLE, "the peer runs as another user, or in another network namespace"};
        }
        return std::make_unique<Remote>(Remote{peer.nic});
    }

    [[nodiscard]] std::unique_ptr<Port> open_port(std::uint32_t worker, const ferry_btl_upcalls& upcalls) const {
        const aries::Schedule schedule{scope_.get<std::uint64_t>(seed), std::uint64_t{rank_} << 32U | worker};
        const Tuning tuning{scope_.get<std::uint32_t>(smsg_max_credits), scope_.get<std::uint64_t>(fma_put_limit),
                            scope_.get<std::uint64_t>(fma_get_limit)};
        return std::make_unique<Port>(Device{
            *nic_, {*nic_, worker, scope_.get<std::size_t>(local_cq_size), schedule}, worker, tuning, scope_, upcalls});
    }

    void register_memory(const ferry_btl_region& region, void* key_data) const {
        const aries::MemoryHandle handle =
            nic_->register_memory(region.key->address, region.key->size, region.key->access);
        std::memcpy(key_data, &handle, sizeof handle);
    }

    void deregister_memory(const ferry_btl_key&, const void* key_data) const {
        nic_->deregister_memory(handle_in(key_data));
    }

private:
    kit::Scope scope_;
    std::uint32_t rank_;
    Address address_;
    std::shared_ptr<aries::Nic> nic_;
    aries::Engine engine_;
};

}  // namespace
}  // namespace ferry::ugni

extern "C" FERRY_EXPORT const ferry_plugin* mca_btl_ugni_component(std::uint32_t, std::uint32_t,
                                                                   const ferry_host* host) {
    return ferry::kit::export_btl<ferry::ugni::Module>(host);
}
