#pragma once

#include <cstddef>
#include <cstdint>

#include "ompi.hpp"

namespace ferry::openmpi::pml {

/// A buffer as MPI describes it.
struct Data {
    [[nodiscard]] std::size_t size() const { return count * type->super.size; }
    [[nodiscard]] bool is_contiguous() const {
        const unsigned flags = type->super.flags;
        return (flags & OPAL_DATATYPE_FLAG_NO_GAPS) != 0 ||
               (count == 1 && (flags & OPAL_DATATYPE_FLAG_CONTIGUOUS) != 0) || size() == 0;
    }
    /// For contiguous data. The buffer may be MPI_BOTTOM.
    [[nodiscard]] void* start() const { return at(type->super.true_lb); }
    [[nodiscard]] void* at(std::ptrdiff_t displacement) const {
        return reinterpret_cast<void*>(reinterpret_cast<std::intptr_t>(buffer) + displacement);
    }

    void pack(void* packed) const;
    /// `bytes` may be fewer than size().
    void unpack(const void* packed, std::size_t bytes) const;

    const void* buffer;
    std::size_t count;
    ompi_datatype_t* type;
};

}  // namespace ferry::openmpi::pml
