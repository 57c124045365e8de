#pragma once

#include <cstdint>
#include <initializer_list>

namespace ferry {

/// A set of one enum's bits. A flag of another enum does not compile against it.
template <class Enum>
class Flags {
public:
    constexpr Flags() = default;
    /// One flag converts to a set, and so does a list in braces.
    constexpr Flags(Enum flag) : bits_{static_cast<std::uint32_t>(flag)} {}
    constexpr Flags(std::initializer_list<Enum> flags) {
        for (const Enum flag : flags) {
            bits_ |= static_cast<std::uint32_t>(flag);
        }
    }

    /// The set with the bits of a C flag word, which are not checked.
    [[nodiscard]] static constexpr Flags from_bits(std::uint32_t bits) {
        Flags flags;
        flags.bits_ = bits;
        return flags;
    }

    [[nodiscard]] constexpr std::uint32_t bits() const { return bits_; }
    /// Whether every flag of `all` is in this set.
    [[nodiscard]] constexpr bool has(Flags all) const { return (bits_ & all.bits_) == all.bits_; }
    /// A copy of this set without the flags of `other`.
    [[nodiscard]] constexpr Flags without(Flags other) const { return from_bits(bits_ & ~other.bits_); }
    [[nodiscard]] constexpr bool empty() const { return bits_ == 0; }

    /// The union.
    friend constexpr Flags operator|(Flags a, Flags b) { return from_bits(a.bits_ | b.bits_); }
    /// The intersection.
    friend constexpr Flags operator&(Flags a, Flags b) { return from_bits(a.bits_ & b.bits_); }
    friend constexpr bool operator==(Flags, Flags) = default;

private:
    std::uint32_t bits_ = 0;
};

}  // namespace ferry
