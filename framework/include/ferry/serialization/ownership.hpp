// A save function may pass a temporary, which is gone before the peer reads it. So memory is sent from where it lies
// only if it provably belongs to the object that the archive keeps: if a chain of members, and of elements of standard
// containers, leads there.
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

#include <ferry/rma/vector.hpp>
#include <ferry/serialization/format.hpp>

namespace ferry::detail {

template <class T, template <class...> class Template>
inline constexpr bool is_instance = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_instance<Template<Arguments...>, Template> = true;

template <class T, template <class...> class... Templates>
concept InstanceOf = (is_instance<T, Templates> || ...);

/// What can hold other objects. cereal's own wrappers only pass one on.
template <class T>
concept Compound =
    (std::is_class_v<T> || std::is_array_v<T>) &&
    !InstanceOf<T, cereal::NameValuePair, cereal::SizeTag, cereal::BinaryData, cereal::MapItem, cereal::DeferredData,
                cereal::base_class, cereal::virtual_base_class, cereal::memory_detail::PtrWrapper>;

/// Saving one passes nothing large but what it owns.
template <class T>
concept Owner = InstanceOf<T, std::vector, rma_vector, std::basic_string, std::valarray, std::deque, std::list,
                           std::forward_list, std::map, std::multimap, std::set, std::multiset, std::unordered_map,
                           std::unordered_multimap, std::unordered_set, std::unordered_multiset, std::shared_ptr> ||
                std::same_as<T, std::unique_ptr<typename T::element_type>>;

/// Follows the objects that are being saved, from the outermost in.
class Ownership {
public:
    /// The next object to be saved will last as long as the archive.
    void set_root(Bytes object) { lasting_.assign(1, {object, false}); }
    void clear_root() { lasting_.clear(); }

    template <class T>
    void enter(const T& object) {
        if (++depth_ > max_archive_depth) [[unlikely]] {
            throw Error{FERRY_ERR_ARGUMENT, "an archive holds objects at most " + std::to_string(max_archive_depth) +
                                                " deep; save a long chain as a sequence"};
        }
        if (const Bytes bytes{reinterpret_cast<const std::byte*>(std::addressof(object)), sizeof object};
            lasts(bytes)) {
            lasting_.push_back({bytes, Owner<T>});
        } else {
            ++fleeting_;
        }
    }

    void leave() {
        --depth_;
        if (fleeting_ != 0) {
            --fleeting_;
        } else {
            lasting_.pop_back();
        }
    }

    /// For memory that the innermost object passes.
    [[nodiscard]] bool lasts(Bytes memory) const {
        if (fleeting_ != 0 || lasting_.empty()) {
            return false;
        }
        const auto& [parent, owner] = lasting_.back();
        const std::size_t offset =
            reinterpret_cast<std::uintptr_t>(memory.data()) - reinterpret_cast<std::uintptr_t>(parent.data());
        return owner || (offset <= parent.size() && memory.size() <= parent.size() - offset);
    }

private:
    struct Frame {
        Bytes object;
        bool owner;
    };

    std::vector<Frame> lasting_;
    std::size_t fleeting_ = 0;  // how many lie within the last of those
    std::size_t depth_ = 0;
};

}  // namespace ferry::detail
