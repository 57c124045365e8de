// The cereal archive that saves.
#pragma once

#include <ferry/serialization/ownership.hpp>
#include <ferry/serialization/writer.hpp>

namespace ferry {

class OutputArchive;

namespace detail {
template <class Value>
void save_as_passed(OutputArchive& archive, Writer& writer, Value&& value);
}

/// The archive that users' save and serialize functions receive. OutgoingArchive creates it.
class OutputArchive : public cereal::OutputArchive<OutputArchive, cereal::AllowEmptyClassElision> {
    using Base = cereal::OutputArchive<OutputArchive, cereal::AllowEmptyClassElision>;

public:
    // Internal: OutgoingArchive calls it.
    explicit OutputArchive(detail::Writer& writer) : Base{this}, writer_{writer} {}

private:
    template <class Value>
    friend void detail::save_as_passed(OutputArchive& archive, detail::Writer& writer, Value&& value);

    /// Saves an object that will outlive the chunks, and so may be sent zero-copy.
    template <class T>
    void save_stable(const T& object, bool lent) {
        ownership_.set_root(detail::storage_of(object), lent);
        (*this)(object);
        ownership_.clear_root();
    }

    /// The elements of an RMA container.
    template <class T>
    void save_pooled(std::span<const T> elements, const std::shared_ptr<rma::Pool>& pool) {
        const Bytes bytes = std::as_bytes(elements);
        writer_.signature_builder().note<T>(elements.size());
        // Destroying the container would run the elements' destructors, even while the archive holds the block.
        if (std::is_trivially_destructible_v<T> && ownership_.is_stable(bytes)) {
            writer_.write_pooled(bytes, alignof(T), pool);
        } else {
            writer_.write_copy(bytes, alignof(T));
        }
    }

    template <detail::Compound T>
    friend void prologue(OutputArchive& archive, const T& object) {
        archive.element_size_ = detail::element_size<T>();
        archive.writer_.signature_builder().enter<T>();
        archive.ownership_.enter(object);
    }
    template <detail::Compound T>
    friend void epilogue(OutputArchive& archive, const T&) {
        archive.element_size_ = 0;
        archive.writer_.signature_builder().leave();
        archive.ownership_.leave();
    }

    template <class T>
        requires std::is_arithmetic_v<T>
    friend void CEREAL_SAVE_FUNCTION_NAME(OutputArchive& archive, const T& value) {
        archive.writer_.signature_builder().note<T>();
        archive.writer_.write_inline(bytes_of(value));
    }

    template <class T>
    friend void CEREAL_SAVE_FUNCTION_NAME(OutputArchive& archive, const cereal::NameValuePair<T>& named) {
        archive(named.value);
    }

    template <class T>
    friend void CEREAL_SAVE_FUNCTION_NAME(OutputArchive& archive, const cereal::SizeTag<T>& tag) {
        archive.writer_.write_count(static_cast<std::uint64_t>(tag.size), std::exchange(archive.element_size_, 0));
    }

    template <class T>
    friend void CEREAL_SAVE_FUNCTION_NAME(OutputArchive& archive, const cereal::BinaryData<T>& array) {
        const Bytes bytes{static_cast<const std::byte*>(static_cast<const void*>(array.data)), array.size};
        archive.writer_.signature_builder().note_binary<T>(array.size);
        archive.writer_.write_array(bytes, alignof(std::max_align_t), archive.ownership_.is_stable(bytes));
    }

    template <detail::Bitwise T>
        requires(!std::same_as<T, bool>)
    friend void CEREAL_SAVE_FUNCTION_NAME(OutputArchive& archive, const std::vector<T, rma::allocator<T>>& vector) {
        archive.writer_.write_count(vector.size(), sizeof(T));
        archive.save_pooled<T>(vector, vector.get_allocator().pool());
    }

    // Handles that share an object still share it after loading.
    template <class T>
    friend void CEREAL_SAVE_FUNCTION_NAME(OutputArchive& archive, const rma_object<T>& object) {
        const auto& state = detail::RmaAccess::state_of(object);
        const std::uint32_t id = archive.registerSharedPointer(state);
        archive(id);
        if ((id & cereal::detail::msb_32bit) == 0) {
            return;
        }
        if constexpr (detail::Bitwise<T>) {
            archive.writer_.write_count(state->count);
            archive.save_pooled<typename rma_object<T>::element_type>({state->data(), state->count}, state->pool());
        } else {
            archive(*object);
        }
    }

    template <class T>
    friend void CEREAL_SAVE_FUNCTION_NAME(OutputArchive& archive, const Remote<T>& remote) {
        archive.writer_.signature_builder().note<Remote<T>>();
        archive.writer_.write_inline(bytes_of(remote));
    }

    detail::Writer& writer_;
    detail::Ownership ownership_;
    std::size_t element_size_ = 0;  // of the container whose size comes next
};

// Internal: it has the same template form as cereal's overload, so that a user's overload is still preferred.
template <class Archive, class T, class Allocator>
    requires std::same_as<Archive, OutputArchive> && detail::is_packed<T>
void CEREAL_SAVE_FUNCTION_NAME(Archive& archive, const std::vector<T, Allocator>& vector) {
    archive(cereal::make_size_tag(static_cast<cereal::size_type>(vector.size())),
            cereal::binary_data(vector.data(), vector.size() * sizeof(T)));
}

}  // namespace ferry

CEREAL_REGISTER_ARCHIVE(ferry::OutputArchive)
