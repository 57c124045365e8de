// Type signatures, by which the two ends of an archive check that they use the same types. A signature is a hash of the
// sequence of scalar types in a value. Names and grouping do not count, so it is the same with any compiler, for long
// and long long, for a vector and a list, and for a struct and a tuple of its members.
#pragma once

#include <ferry/serialization/ownership.hpp>

namespace ferry::detail {

/// A polynomial hash, so that an array's hash follows from its element's without a pass over the array.
struct Signature {
    enum class Atom : std::uint64_t {
        byte = 1,
        boolean,
        signed_integer,
        unsigned_integer,
        floating,
        count,
        unit,
        remote,
        sequence,
        optional,
        variant,
        pointer,
        object,
        end
    };

    static constexpr Signature of(Atom atom, std::uint64_t detail = 0) {
        const std::uint64_t mixed = (detail * 32 + static_cast<std::uint64_t>(atom)) * 0x9e37'79b9'7f4a'7c15U;
        return {mixed ^ mixed >> 29U, 0xd134'2543'de82'ef95U, 0};
    }

    static constexpr Signature untyped_bytes(std::uint64_t count) {
        Signature bytes = of(Atom::byte) * count;
        bytes.untyped = count;
        return bytes;
    }

    /// Appends.
    constexpr Signature& operator+=(const Signature& next) {
        return *this = {hash * next.scale + next.hash, scale * next.scale, untyped + next.untyped};
    }
    friend constexpr Signature operator+(Signature first, const Signature& next) { return first += next; }

    /// Repeats.
    friend constexpr Signature operator*(Signature part, std::uint64_t count) {
        Signature whole;
        for (; count != 0; count >>= 1U, part += part) {
            if ((count & 1U) != 0) {
                whole += part;
            }
        }
        return whole;
    }

    std::uint64_t hash = 0;
    std::uint64_t scale = 1;
    std::uint64_t untyped = 0;  // bytes whose types cannot be deduced
};

/// If the two ends differ in which bytes they can type, the hashes are not comparable, and the archive is accepted.
constexpr bool may_agree(std::uint64_t saved_hash, std::uint64_t saved_untyped, const Signature& loaded) {
    return saved_hash == loaded.hash || saved_untyped != loaded.untyped;
}

// ---- Values that travel as their bytes ----

template <class T>
concept Number = std::is_arithmetic_v<T> || std::is_enum_v<T>;

template <class T>
concept StdArray = std::same_as<T, std::array<typename T::value_type, std::tuple_size<T>::value>>;

template <class T>
constexpr Signature layout_of();

/// Initialises one member of an aggregate, and notes its type. Brace elision leads it into nested aggregates and
/// arrays.
struct MemberProbe {
    template <Number T>
    constexpr operator T() && {
        *members += layout_of<T>();
        return T{};
    }
    template <class T>
        requires(std::is_class_v<T> && !std::is_aggregate_v<T>)
    operator T() && = delete;

    Signature* members;
};

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wconversion"
#pragma GCC diagnostic ignored "-Wmissing-braces"
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

template <class T, std::size_t... Index>
constexpr Signature probed() {
    Signature members;
    [[maybe_unused]] const T value{MemberProbe{(void(Index), &members)}...};
    return members;
}

/// Untyped, unless the aggregate consists of at most 64 numbers.
template <class T, std::size_t... Index>
constexpr Signature members_of(std::index_sequence<Index...>) {
    constexpr std::size_t count = sizeof...(Index);
    if constexpr (count < 64 && requires { T{MemberProbe{(void(Index), nullptr)}..., MemberProbe{}}; }) {
        return members_of<T>(std::make_index_sequence<count + 1>{});
    } else if constexpr (count == 0 || requires { T{MemberProbe{(void(Index), nullptr)}..., {}}; }) {
        return Signature::untyped_bytes(sizeof(T));
    } else if constexpr (requires { typename std::integral_constant<std::uint64_t, probed<T, Index...>().hash>; }) {
        return probed<T, Index...>();
    } else {
        return Signature::untyped_bytes(sizeof(T));  // a volatile member is no constant
    }
}

#pragma GCC diagnostic pop

template <class T>
constexpr Signature remote_to(const Remote<T>*) {
    return Signature::of(Signature::Atom::remote, layout_of<std::remove_cv_t<T>>().hash);
}

template <class T>
constexpr Signature layout_of() {
    using enum Signature::Atom;
    if constexpr (std::is_enum_v<T>) {
        return layout_of<std::underlying_type_t<T>>();
    } else if constexpr (std::same_as<T, bool>) {
        return Signature::of(boolean);
    } else if constexpr (std::integral<T> && sizeof(T) == 1 && !std::same_as<T, signed char>) {
        return Signature::of(byte);  // the sign of char differs between machines
    } else if constexpr (std::is_arithmetic_v<T>) {
        return Signature::of(std::floating_point<T> ? floating
                             : std::is_signed_v<T>  ? signed_integer
                                                    : unsigned_integer,
                             sizeof(T));
    } else if constexpr (std::is_bounded_array_v<T>) {
        return layout_of<std::remove_cv_t<std::remove_extent_t<T>>>() * std::extent_v<T>;
    } else if constexpr (StdArray<T>) {
        return layout_of<std::remove_cv_t<typename T::value_type>>() * std::tuple_size_v<T>;
    } else if constexpr (InstanceOf<T, std::complex>) {
        return layout_of<typename T::value_type>() * 2;
    } else if constexpr (InstanceOf<T, Remote>) {
        return remote_to(static_cast<const T*>(nullptr));
    } else if constexpr (std::is_aggregate_v<T> && std::is_trivially_copyable_v<T> && !std::is_union_v<T>) {
        return members_of<T>(std::index_sequence<>{});
    } else {
        return Signature::untyped_bytes(sizeof(T));
    }
}

template <class T>
inline constexpr Signature layout = layout_of<std::remove_cv_t<T>>();

/// The unit of a duration, which its saved count does not show: 1 s and 1 ms are both a count of 1.
template <class T>
constexpr Signature unit_of() {
    if constexpr (InstanceOf<T, std::chrono::duration>) {
        return Signature::of(Signature::Atom::unit, T::period::num) +
               Signature::of(Signature::Atom::unit, T::period::den);
    } else {
        return {};
    }
}

/// Accumulates the Signature of what an archive saves or loads.
class SignatureBuilder {
public:
    template <class T>
    void enter() {
        in_array_ = Contiguous<T> || StdArray<T> || std::is_array_v<T>;
        signature_ += unit_of<T>();
    }
    void leave() { in_array_ = false; }

    void note_count() { signature_ += Signature::of(Signature::Atom::count); }

    template <class T>
    void note(std::uint64_t count = 1) {
        signature_ += count == 1 ? layout<T> : layout<T> * count;
    }

    /// A pointer to void or to bytes says nothing of the data, unless a standard container passes it.
    template <class Pointer>
    void note_binary(std::uint64_t size) {
        using Pointee = std::remove_all_extents_t<std::remove_pointer_t<std::remove_reference_t<Pointer>>>;
        using Element = std::conditional_t<std::is_void_v<Pointee>, std::byte, Pointee>;
        if (sizeof(Element) == 1 ? in_array_ : size % sizeof(Element) == 0) {
            note<Element>(size / sizeof(Element));
        } else {
            signature_ += Signature::untyped_bytes(size);
        }
    }

    [[nodiscard]] const Signature& signature() const { return signature_; }

private:
    Signature signature_;
    bool in_array_ = false;
};

// ---- Types of which there is no value yet ----

template <class T>
constexpr Signature declared();

template <class... Parts>
constexpr Signature enclosed(Signature::Atom kind) {
    return ((Signature::of(kind) + ... + declared<std::remove_cv_t<Parts>>())) + Signature::of(Signature::Atom::end);
}

template <template <class...> class Tuple, class... Parts>
constexpr Signature declared_parts(const Tuple<Parts...>*) {
    if constexpr (InstanceOf<Tuple<Parts...>, std::variant>) {
        return (Signature{} + ... + enclosed<Parts>(Signature::Atom::variant));
    } else {
        return (Signature{} + ... + declared<std::remove_cv_t<Parts>>());
    }
}

/// A type with its own serialize function counts as untyped bytes, because only running that would tell its layout.
template <class T>
constexpr Signature declared() {
    using enum Signature::Atom;
    if constexpr (std::is_void_v<T> || std::same_as<T, std::monostate>) {
        return {};
    } else if constexpr (Number<T> || InstanceOf<T, std::complex, Remote>) {
        return layout<T>;
    } else if constexpr (std::is_bounded_array_v<T>) {
        return declared<std::remove_cv_t<std::remove_extent_t<T>>>() * std::extent_v<T>;
    } else if constexpr (StdArray<T>) {
        return declared<std::remove_cv_t<typename T::value_type>>() * std::tuple_size_v<T>;
    } else if constexpr (InstanceOf<T, std::chrono::duration>) {
        return unit_of<T>() + layout<typename T::rep>;
    } else if constexpr (InstanceOf<T, std::tuple, std::pair, std::variant>) {
        return declared_parts(static_cast<const T*>(nullptr));
    } else if constexpr (InstanceOf<T, std::optional>) {
        return enclosed<typename T::value_type>(optional);
    } else if constexpr (InstanceOf<T, std::unique_ptr, std::shared_ptr>) {
        return enclosed<typename T::element_type>(pointer);
    } else if constexpr (InstanceOf<T, rma_object>) {
        if constexpr (Bitwise<typename T::element_type>) {
            return Signature::of(object) + layout<typename T::element_type> + Signature::of(end);
        } else {
            return enclosed<typename T::element_type>(object);
        }
    } else if constexpr (InstanceOf<T, std::vector, std::basic_string, std::valarray, rma_vector> || Linked<T>) {
        if constexpr (is_rma_vector<T> && Bitwise<typename T::value_type>) {
            return Signature::of(sequence) + layout<typename T::value_type> + Signature::of(end);
        } else {
            return enclosed<typename T::value_type>(sequence);
        }
    } else {
        return Signature::untyped_bytes(1);
    }
}

/// The hash of a procedure's result type. A call carries it, so that the callee can refuse a mismatch before running.
struct ResultType {
    static constexpr std::uint64_t nothing = 0;
    static constexpr std::uint64_t unknown = 1;

    template <class T>
    static constexpr std::uint64_t of = declared<T>().untyped != 0 ? unknown : declared<T>().hash;

    static constexpr bool may_agree(std::uint64_t a, std::uint64_t b) {
        return a == b || (a != nothing && b != nothing && (a == unknown || b == unknown));
    }
};

}  // namespace ferry::detail
