// The cereal archive that loads. It checks each size before a container allocates for it.
#pragma once

#include <typeindex>

#include <ferry/serialization/output.hpp>
#include <ferry/serialization/reader.hpp>

namespace ferry {

/// The archive that users' load and serialize functions receive. IncomingArchive creates it.
class InputArchive : public cereal::InputArchive<InputArchive, cereal::AllowEmptyClassElision> {
    using Base = cereal::InputArchive<InputArchive, cereal::AllowEmptyClassElision>;

public:
    // Internal: IncomingArchive calls it.
    explicit InputArchive(detail::Reader& reader) : Base{this}, reader_{reader} {}

    // Internal: these hide cereal's versions, which do not check that an id belongs to an object of the pointer's
    // type.
    template <class T>
    void registerSharedPointer(std::uint32_t id, std::shared_ptr<T> object) {
        shared_.insert_or_assign(id & ~cereal::detail::msb_32bit, Shared{std::move(object), typeid(T)});
    }
    [[nodiscard]] std::shared_ptr<void> getSharedPointer(std::uint32_t id) const {
        return find_shared(id, pointer_wanted_);
    }

private:
    struct Shared {
        std::shared_ptr<void> object;
        std::type_index type;
    };

    [[nodiscard]] std::shared_ptr<void> find_shared(std::uint32_t id, std::type_index type) const {
        const auto found = shared_.find(id);
        if (id != 0 && (found == shared_.end() || found->second.type != type)) {
            detail::throw_bad_archive("a shared pointer names no object of its type");
        }
        return id != 0 ? found->second.object : nullptr;
    }

    template <class T>
    friend void prologue(InputArchive& archive, const cereal::memory_detail::PtrWrapper<std::shared_ptr<T>&>&) {
        archive.pointer_wanted_ = typeid(T);
    }

    // Loading passes through a few more wrappers than saving does.
    template <detail::Compound T>
    friend void prologue(InputArchive& archive, const T&) {
        archive.element_size_ = detail::element_size<T>();
        archive.reader_.signature_builder().enter<T>();
        if (++archive.depth_ > 2 * max_archive_depth) [[unlikely]] {
            detail::throw_bad_archive("its objects lie more than " + std::to_string(max_archive_depth) + " deep");
        }
    }
    template <detail::Compound T>
    friend void epilogue(InputArchive& archive, const T&) {
        archive.element_size_ = 0;
        archive.reader_.signature_builder().leave();
        --archive.depth_;
    }

    template <class T>
        requires std::is_arithmetic_v<T>
    friend void CEREAL_LOAD_FUNCTION_NAME(InputArchive& archive, T& value) {
        archive.reader_.signature_builder().note<T>();
        if constexpr (std::same_as<T, bool>) {
            std::uint8_t byte = 0;
            archive.reader_.read(&byte, 1);
            if (byte > 1) {
                detail::throw_bad_archive("a bool is " + std::to_string(byte));
            }
            value = byte != 0;
        } else {
            archive.reader_.read(&value, sizeof value);
        }
    }

    template <class T>
    friend void CEREAL_LOAD_FUNCTION_NAME(InputArchive& archive, cereal::NameValuePair<T>& named) {
        archive(named.value);
    }

    template <class T>
    friend void CEREAL_LOAD_FUNCTION_NAME(InputArchive& archive, cereal::SizeTag<T>& tag) {
        const std::uint64_t count = archive.reader_.read_count();
        archive.reader_.charge_allocation(count, std::exchange(archive.element_size_, 0));
        tag.size = static_cast<std::remove_reference_t<T>>(count);
    }

    template <class T>
    friend void CEREAL_LOAD_FUNCTION_NAME(InputArchive& archive, cereal::BinaryData<T>& array) {
        archive.reader_.signature_builder().note_binary<T>(array.size);
        archive.reader_.read(array.data, array.size);
    }

    template <detail::Bitwise T>
        requires(!std::same_as<T, bool>)
    friend void CEREAL_LOAD_FUNCTION_NAME(InputArchive& archive, std::vector<T, rma::allocator<T>>& vector) {
        detail::Reader& reader = archive.reader_;
        const std::size_t count = reader.read_count(sizeof(T));
        reader.signature_builder().note<T>(count);
        vector = count != 0 ? detail::adopt_vector<T>(reader.take(count * sizeof(T), alignof(T)), count)
                            : std::vector<T, rma::allocator<T>>(rma::allocator<T>{reader.pool()});
    }

    template <class T>
    friend void CEREAL_LOAD_FUNCTION_NAME(InputArchive& archive, rma_object<T>& object) {
        using Element = std::remove_cv_t<typename rma_object<T>::element_type>;
        using State = detail::RmaState<Element>;
        detail::Reader& reader = archive.reader_;
        auto& state = detail::RmaAccess::state_of(object);
        std::uint32_t id = 0;
        archive(id);
        if ((id & cereal::detail::msb_32bit) == 0) {
            state = std::static_pointer_cast<State>(archive.find_shared(id, typeid(State)));
        } else if constexpr (detail::Bitwise<T>) {
            const std::size_t count = reader.read_count(sizeof(Element));
            reader.signature_builder().note<Element>(count);
            state = std::make_shared<State>(reader.take(count * sizeof(Element), alignof(Element)), count);
            archive.registerSharedPointer(id, state);
        } else {
            state = detail::make_rma_state<Element>(reader.pool(), 1);
            std::uninitialized_value_construct_n(state->data(), state->count = 1);
            archive.registerSharedPointer(id, state);
            archive(*state->data());
        }
        if (state && !std::is_unbounded_array_v<T> && state->count != std::max<std::size_t>(std::extent_v<T>, 1)) {
            detail::throw_bad_archive("an rma_object has " + std::to_string(std::exchange(state, {})->count) +
                                      " elements");
        }
    }

    template <class T>
    friend void CEREAL_LOAD_FUNCTION_NAME(InputArchive& archive, Remote<T>& remote) {
        archive.reader_.signature_builder().note<Remote<T>>();
        archive.reader_.read(&remote, sizeof remote);
    }

    detail::Reader& reader_;
    std::size_t depth_ = 0;
    std::size_t element_size_ = 0;  // of the container whose size comes next
    std::unordered_map<std::uint32_t, Shared> shared_;
    std::type_index pointer_wanted_ = typeid(void);
};

// Internal: it has the same template form as cereal's overload, so that a user's overload is still preferred.
template <class Archive, class T, class Allocator>
    requires std::same_as<Archive, InputArchive> && detail::is_packed<T>
void CEREAL_LOAD_FUNCTION_NAME(Archive& archive, std::vector<T, Allocator>& vector) {
    cereal::size_type count = 0;
    archive(cereal::make_size_tag(count));
    vector.resize(count);
    archive(cereal::binary_data(vector.data(), count * sizeof(T)));
}

// Internal: CEREAL_REGISTER_TYPE compiles a type's functions for every archive whose header is included, used or not.
template <class Archive, class T>
    requires(!std::same_as<Archive, InputArchive> && !std::same_as<Archive, OutputArchive> &&
             detail::InstanceOf<T, rma_object, Remote>)
void CEREAL_SERIALIZE_FUNCTION_NAME(Archive&, T&) {
    throw cereal::Exception{"a ferry::rma_object or ferry::Remote travels only in ferry's archives"};
}

}  // namespace ferry

CEREAL_REGISTER_ARCHIVE(ferry::InputArchive)
CEREAL_SETUP_ARCHIVE_TRAITS(ferry::InputArchive, ferry::OutputArchive)
