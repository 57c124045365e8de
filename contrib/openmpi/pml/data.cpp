#include "data.hpp"

#include <optional>

#include <ferry/kit/blocks.hpp>

namespace ferry::openmpi::pml {
namespace {

struct Vector {
    void* first;
    kit::Blocks blocks;
};

// The convertor takes several times as long over short blocks as a plain loop does.
std::optional<Vector> as_vector(const Data& data) {
    const opal_datatype_t& type = data.type->super;
    if ((type.flags & OPAL_DATATYPE_FLAG_CONTIGUOUS) != 0) {
        return Vector{data.start(), {type.size, static_cast<std::uint64_t>(type.ub - type.lb)}};
    }
    if (data.count != 1 || type.opt_desc.used != 1) {
        return std::nullopt;
    }
    const ddt_elem_desc_t& element = type.opt_desc.desc->elem;
    return Vector{data.at(element.disp), {type.size / element.count, static_cast<std::uint64_t>(element.extent)}};
}

// `prepare` and `convert` are those of one direction.
void run_convertor(const Data& data, void* packed, std::size_t bytes, auto prepare, auto convert) {
    opal_convertor_t convertor;
    OBJ_CONSTRUCT(&convertor, opal_convertor_t);
    prepare(ompi_mpi_local_convertor, &data.type->super, data.count, data.buffer, 0, &convertor);
    iovec whole{packed, bytes};
    std::uint32_t parts = 1;
    convert(&convertor, &whole, &parts, &bytes);
    OBJ_DESTRUCT(&convertor);
}

}  // namespace

void Data::pack(void* packed) const {
    if (const std::optional<Vector> vector = as_vector(*this)) {
        kit::pack(packed, vector->first, vector->blocks, size());
    } else {
        run_convertor(*this, packed, size(), opal_convertor_copy_and_prepare_for_send, opal_convertor_pack);
    }
}

void Data::unpack(const void* packed, std::size_t bytes) const {
    if (const std::optional<Vector> vector = as_vector(*this); vector && bytes % vector->blocks.size == 0) {
        kit::unpack(vector->first, vector->blocks, packed, bytes);
    } else if (bytes != 0) {
        run_convertor(*this, const_cast<void*>(packed), bytes, opal_convertor_copy_and_prepare_for_recv,
                      opal_convertor_unpack);
    }
}

}  // namespace ferry::openmpi::pml
