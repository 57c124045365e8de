// Decides which memory is stable, and so may be sent zero-copy. A save function may pass a temporary, and a caller may
// change an argument before the peer reads it. So memory is stable only if a chain of members, and of elements of
// standard containers, leads to it from an object that the archive owns or was lent.
#pragma once

#include <cereal/cereal.hpp>
#include <cereal/types/array.hpp>
#include <cereal/types/bitset.hpp>
#include <cereal/types/chrono.hpp>
#include <cereal/types/complex.hpp>
#include <cereal/types/deque.hpp>
#include <cereal/types/forward_list.hpp>
#include <cereal/types/list.hpp>
#include <cereal/types/map.hpp>
#include <cereal/types/memory.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/queue.hpp>
#include <cereal/types/set.hpp>
#include <cereal/types/stack.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/tuple.hpp>
#include <cereal/types/unordered_map.hpp>
#include <cereal/types/unordered_set.hpp>
#include <cereal/types/utility.hpp>
#include <cereal/types/valarray.hpp>
#include <cereal/types/variant.hpp>
#include <cereal/types/vector.hpp>

#include <ferry/rma/object.hpp>
#include <ferry/rma/vector.hpp>
#include <ferry/serialization/format.hpp>

namespace ferry::detail {

template <class T, template <class...> class Template>
inline constexpr bool is_instance = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_instance<Template<Arguments...>, Template> = true;

template <class T, template <class...> class... Templates>
concept InstanceOf = (is_instance<T, Templates> || ...);

/// A type that can contain other objects. cereal's own wrappers only forward one.
template <class T>
concept Compound =
    (std::is_class_v<T> || std::is_array_v<T>) &&
    !InstanceOf<T, cereal::NameValuePair, cereal::SizeTag, cereal::BinaryData, cereal::MapItem, cereal::DeferredData,
                cereal::base_class, cereal::virtual_base_class, cereal::memory_detail::PtrWrapper>;

template <class T>
concept Contiguous = InstanceOf<T, std::vector, rma_vector, std::basic_string, std::valarray> &&
                     !std::same_as<typename T::value_type, bool>;

template <class T>
concept Linked =
    InstanceOf<T, std::deque, std::list, std::forward_list, std::map, std::multimap, std::set, std::multiset,
               std::unordered_map, std::unordered_multimap, std::unordered_set, std::unordered_multiset>;

/// Not shared_ptr, whose other owners may change the object.
template <class T>
concept SoleOwner = std::same_as<T, std::unique_ptr<typename T::element_type>>;

template <class T>
Bytes storage_of(const T& object) {
    return {reinterpret_cast<const std::byte*>(std::addressof(object)), sizeof object};
}

inline bool lies_in(Bytes part, Bytes whole) {
    const std::size_t offset =
        reinterpret_cast<std::uintptr_t>(part.data()) - reinterpret_cast<std::uintptr_t>(whole.data());
    return offset <= whole.size() && part.size() <= whole.size() - offset;
}

/// Tests whether memory lies in an object's out-of-line storage, such as a vector's elements.
using Owns = std::function<bool(Bytes)>;

/// With `lent`, the program has promised that nothing changes the object, so other handles to it do not matter.
template <class T>
Owns owned_by(const T& object, [[maybe_unused]] bool lent) {
    if constexpr (Contiguous<T>) {
        return [&object](Bytes part) {
            return object.size() != 0 &&
                   lies_in(part, std::as_bytes(std::span{std::addressof(object[0]), object.size()}));
        };
    } else if constexpr (Linked<T>) {
        // Elements are saved in order, so only the current one and the next are checked.
        return [at = object.begin(), end = object.end()](Bytes part) mutable {
            if (at == end || lies_in(part, storage_of(*at))) {
                return at != end;
            }
            const auto next = std::next(at);
            const bool found = next != end && lies_in(part, storage_of(*next));
            at = found ? next : at;
            return found;
        };
    } else if constexpr (SoleOwner<T>) {
        return [pointee = object.get()](Bytes part) {
            if constexpr (std::is_polymorphic_v<typename T::element_type>) {
                return pointee != nullptr && part.data() == dynamic_cast<const void*>(pointee);
            } else {
                return pointee != nullptr && lies_in(part, storage_of(*pointee));
            }
        };
    } else if constexpr (InstanceOf<T, rma_object>) {
        const auto& state = RmaAccess::state_of(object);
        if (!state || (!lent && state.use_count() != 1)) {
            return nullptr;
        }
        return [whole = std::as_bytes(std::span{state->data(), state->count})](Bytes part) {
            return lies_in(part, whole);
        };
    } else {
        return nullptr;
    }
}

/// The bytes that loading allocates per element, if T is a container that cereal resizes; otherwise 0.
template <class T>
consteval std::size_t element_size() {
    if constexpr (Contiguous<T> || InstanceOf<T, std::deque, std::list, std::forward_list>) {
        return sizeof(typename T::value_type);
    } else {
        return 0;
    }
}

/// Element types that cereal would save one by one, though copying the vector's bytes gives the same stream.
template <class T>
inline constexpr bool is_packed = std::same_as<T, std::byte>;
template <std::floating_point T>
inline constexpr bool is_packed<std::complex<T>> = true;
template <class T, std::size_t Size>
inline constexpr bool is_packed<std::array<T, Size>> =
    Size != 0 && (is_packed<T> || (std::is_arithmetic_v<T> && !std::same_as<T, bool>));

/// The stack of objects that are being saved, outermost first.
class Ownership {
public:
    /// The next object to be saved will last as long as the archive, which owns it unless it is `lent`.
    void set_root(Bytes object, bool lent) {
        constexpr std::size_t usual_depth = 4;
        stable_.reserve(usual_depth);
        stable_.assign(1, {object, nullptr});
        lent_ = lent;
    }
    void clear_root() { stable_.clear(); }

    template <class T>
    void enter(const T& object) {
        if (++depth_ > max_archive_depth) [[unlikely]] {
            throw Error{FERRY_ERR_ARGUMENT, "an archive holds objects at most " + std::to_string(max_archive_depth) +
                                                " deep; save a long chain as a sequence"};
        }
        if (is_stable(storage_of(object))) {
            stable_.push_back({storage_of(object), owned_by(object, lent_)});
        } else {
            ++transient_;
        }
    }

    void leave() {
        --depth_;
        if (transient_ != 0) {
            --transient_;
        } else {
            stable_.pop_back();
        }
    }

    /// Whether the memory belongs to the innermost object, and that object is stable.
    [[nodiscard]] bool is_stable(Bytes memory) const {
        if (transient_ != 0 || stable_.empty()) {
            return false;
        }
        const auto& [parent, owns] = stable_.back();
        return lies_in(memory, parent) || (owns && owns(memory));
    }

private:
    struct Frame {
        Bytes object;
        Owns owns;
    };

    std::vector<Frame> stable_;
    std::size_t transient_ = 0;  // nesting depth below the last stable object
    std::size_t depth_ = 0;
    bool lent_ = false;
};

}  // namespace ferry::detail
