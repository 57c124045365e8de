#include "accessors.hpp"

#include <ferry/kit/shared_file.hpp>

#include "byte_lock.hpp"

namespace ferry::smcuda {
namespace {

// Slots to try before growing the table. Few, since each try is a system call and most slots are in use.
constexpr std::uint32_t attempts_at_reuse = 8;

std::uint32_t lock_any(int file, const Layout& layout, Header& header) {
    const auto try_lock = [&](std::uint32_t index) { return try_lock_byte(file, layout.accessor_offset(index)); };
    const std::uint32_t used = std::min(header.accessors.load(), max_accessors);
    const auto first = static_cast<std::uint32_t>(std::chrono::steady_clock::now().time_since_epoch().count() >> 10U);
    const std::uint32_t attempts = used == max_accessors ? used : std::min(used, attempts_at_reuse);
    for (std::uint32_t attempt = 0; attempt < attempts; ++attempt) {
        if (const std::uint32_t index = (first + attempt) % used; try_lock(index)) {
            return index;
        }
    }
    for (std::uint32_t index = used; index < max_accessors; ++index) {
        kit::reserve_shared(file, layout.accessor_offset(index), sizeof(Accessor));
        if (try_lock(index)) {
            for (std::uint32_t count = header.accessors;
                 count <= index && !header.accessors.compare_exchange_weak(count, index + 1);) {
            }
            return index;
        }
    }
    throw Error{FERRY_ERR_RESOURCE,
                "the peer's regions are in use by " + std::to_string(max_accessors) + " workers, which is the limit"};
}

}  // namespace

ClaimedAccessor::ClaimedAccessor(const kit::Descriptor& file, const Layout& layout, Header& header,
                                 const kit::ProcessName& own) {
    const std::uint64_t offset = layout.accessor_offset(lock_any(file.get(), layout, header));
    page_ = {file.get(), offset - offset % kit::page_size(), kit::page_size()};
    accessor_ = page_.at<Accessor>(offset % kit::page_size());
    accessor_->stamp = 0;
    accessor_->device_copies = 0;
    accessor_->copy.is_restartable = 0;
    accessor_->process = own;
}

}  // namespace ferry::smcuda
