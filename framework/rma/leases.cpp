#include "rma/leases.hpp"

namespace ferry::rma {

using support::error;

ferry_lease Leases::begin(std::uint32_t rank, std::span<std::byte> memory, const ferry_region_options& options) {
    constexpr std::uint32_t both = FERRY_ACCESS_READ | FERRY_ACCESS_WRITE;
    if ((options.access & ~both) != 0) {
        throw error(FERRY_ERR_ARGUMENT, "a lease grants reading and writing, not the access {:#x}", options.access);
    }
    const std::uint32_t access = options.access != 0 ? options.access : both;
    ferry_device* const device = resources_.accelerators.allocation_of_buffer(memory).device;
    ExposedBuffer buffer;
    const auto process = resources_.directory.process(rank);
    buffer.open_lease(resources_, *resources_.directory.route(*process).main.config, options.worker, memory, device,
                      access);
    const std::scoped_lock lock{mutex_};
    const ferry_lease lease{std::bit_cast<ferry_key>(buffer.key()), buffer.offset(), ++last_id_};
    buffers_.emplace(lease.id, std::move(buffer));
    return lease;
}

void Leases::end(std::uint64_t id) {
    std::unique_lock lock{mutex_};
    const auto ending = buffers_.extract(id);
    lock.unlock();  // closing it may wait for a peer's access
    if (!ending) {
        throw error(FERRY_ERR_MISUSE, "this lease has ended already, or never began");
    }
}

}  // namespace ferry::rma
