// The cereal archive that loads. cereal's own containers allocate whatever a size claims, so the sequences are loaded
// here.
#pragma once

#include <typeindex>

#include <ferry/serialization/output.hpp>
#include <ferry/serialization/reader.hpp>

namespace ferry {

/// What users' load and serialize functions are given. IncomingArchive makes one.
class InputArchive : public cereal::InputArchive<InputArchive, cereal::AllowEmptyClassElision> {
    using Base = cereal::InputArchive<InputArchive, cereal::AllowEmptyClassElision>;

public:
    explicit InputArchive(detail::Reader& reader) : Base{this}, reader_{reader} {}

    // These hide cereal's, which would give an object to a pointer of any type that names its id.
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
        if (++archive.depth_ > 2 * max_archive_depth) [[unlikely]] {
            detail::throw_bad_archive("its objects lie more than " + std::to_string(max_archive_depth) + " deep");
        }
    }
    template <detail::Compound T>
    friend void epilogue(InputArchive& archive, const T&) {
        --archive.depth_;
    }

    template <class T>
        requires std::is_arithmetic_v<T>
    friend void CEREAL_LOAD_FUNCTION_NAME(InputArchive& archive, T& value) {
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
        tag.size = static_cast<std::remove_reference_t<T>>(archive.reader_.read_count());
    }

    template <class T>
    friend void CEREAL_LOAD_FUNCTION_NAME(InputArchive& archive, cereal::BinaryData<T>& array) {
        archive.reader_.read(array.data, array.size);
    }

    template <class T, class Allocator>
        requires(!std::same_as<T, bool>)
    friend void CEREAL_LOAD_FUNCTION_NAME(InputArchive& archive, std::vector<T, Allocator>& vector) {
        detail::Reader& reader = archive.reader_;
        if constexpr (std::same_as<Allocator, rma::allocator<T>> && detail::Bitwise<T>) {
            const std::size_t count = reader.read_count(sizeof(T));
            vector = count != 0 ? detail::adopt_vector<T>(reader.take(count * sizeof(T), alignof(T)), count)
                                : std::vector<T, Allocator>(Allocator{reader.pool()});
        } else if constexpr (std::is_arithmetic_v<T>) {
            vector.resize(reader.read_count(sizeof(T)));
            reader.read(vector.data(), vector.size() * sizeof(T));
        } else {
            archive.load_sequence(vector);
        }
    }

    template <class T, class Allocator>
    friend void CEREAL_LOAD_FUNCTION_NAME(InputArchive& archive, std::deque<T, Allocator>& deque) {
        archive.load_sequence(deque);
    }

    template <class T, class Allocator>
    friend void CEREAL_LOAD_FUNCTION_NAME(InputArchive& archive, std::list<T, Allocator>& list) {
        archive.load_sequence(list);
    }

    template <class T, class Allocator>
    friend void CEREAL_LOAD_FUNCTION_NAME(InputArchive& archive, std::forward_list<T, Allocator>& list) {
        list.clear();
        auto last = list.before_begin();
        for (std::uint64_t left = archive.reader_.read_count(); left != 0; --left) {
            archive(*(last = list.emplace_after(last)));
        }
    }

    template <class Sequence>
    void load_sequence(Sequence& sequence) {
        const std::size_t count = reader_.read_count();
        sequence.clear();
        if constexpr (requires { sequence.reserve(count); }) {
            sequence.reserve(reader_.afford(count, sizeof(typename Sequence::value_type)));
        }
        while (sequence.size() < count) {
            (*this)(sequence.emplace_back());
        }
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
        archive.reader_.read(&remote, sizeof remote);
    }

    detail::Reader& reader_;
    std::size_t depth_ = 0;
    std::unordered_map<std::uint32_t, Shared> shared_;
    std::type_index pointer_wanted_ = typeid(void);
};

}  // namespace ferry

CEREAL_REGISTER_ARCHIVE(ferry::InputArchive)
CEREAL_SETUP_ARCHIVE_TRAITS(ferry::InputArchive, ferry::OutputArchive)
