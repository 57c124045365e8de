#include "rma/accumulate.hpp"

#include <array>
#include <atomic>
#include <cstring>
#include <optional>

#include <ferry/kit/access.hpp>
#include <ferry/kit/hazard.hpp>

namespace ferry::rma {
namespace {

// For misaligned elements, for which the CPU has no atomics. It holds the process id, so a child of fork() finds it
// free.
class MisalignedLock {
public:
    MisalignedLock() {
        kit::wait_while([own = getpid()] { return holder.exchange(own) == own; });
    }
    MisalignedLock(const MisalignedLock&) = delete;
    MisalignedLock& operator=(const MisalignedLock&) = delete;
    ~MisalignedLock() { holder = 0; }

private:
    static inline std::atomic<pid_t> holder{0};
};

// Integers wrap around.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;

template <class T>
std::optional<T> swap_if(bool holds, T operand) {
    return holds ? std::optional{operand} : std::nullopt;
}

// Nothing if the element stays as it is.
template <class T>
std::optional<T> new_value(std::uint32_t op, T old, T operand, T compare) {
    switch (op) {
        case FERRY_ATOMIC_ADD: return static_cast<T>(static_cast<Wrapping<T>>(old) + static_cast<Wrapping<T>>(operand));
        case FERRY_ACCUMULATE_MULTIPLY:
            return static_cast<T>(static_cast<Wrapping<T>>(old) * static_cast<Wrapping<T>>(operand));
        case FERRY_ATOMIC_LAND: return static_cast<T>(old != 0 && operand != 0);
        case FERRY_ATOMIC_LOR: return static_cast<T>(old != 0 || operand != 0);
        case FERRY_ATOMIC_LXOR: return static_cast<T>((old != 0) != (operand != 0));
        case FERRY_ATOMIC_SWAP: return operand;
        case FERRY_ATOMIC_MIN: return swap_if(operand < old, operand);
        case FERRY_ATOMIC_MAX: return swap_if(operand > old, operand);
        case FERRY_ATOMIC_CSWAP: return swap_if(compare == old, operand);
        case FERRY_ACCUMULATE_CSWAP_NE: return swap_if(compare != old, operand);
        case FERRY_ACCUMULATE_CSWAP_LE: return swap_if(compare <= old, operand);
        case FERRY_ACCUMULATE_CSWAP_LT: return swap_if(compare < old, operand);
        case FERRY_ACCUMULATE_CSWAP_GE: return swap_if(compare >= old, operand);
        case FERRY_ACCUMULATE_CSWAP_GT: return swap_if(compare > old, operand);
        default: break;
    }
    if constexpr (std::is_integral_v<T>) {
        switch (op) {
            case FERRY_ATOMIC_AND: return static_cast<T>(old & operand);
            case FERRY_ATOMIC_OR: return static_cast<T>(old | operand);
            case FERRY_ATOMIC_XOR: return static_cast<T>(old ^ operand);
            case FERRY_ACCUMULATE_MASKED_SWAP: return static_cast<T>((operand & compare) | (old & ~compare));
            default: break;
        }
    }
    return std::nullopt;
}

template <class T>
T element_of(const void* array, std::size_t index) {
    T value{};
    if (array != nullptr) {
        std::memcpy(&value, static_cast<const std::byte*>(array) + index * sizeof(T), sizeof(T));
    }
    return value;
}

template <class T>
void set_element(void* array, std::size_t index, T value) {
    if (array != nullptr) {
        std::memcpy(static_cast<std::byte*>(array) + index * sizeof(T), &value, sizeof(T));
    }
}

template <class T>
void apply(void* elements, const ferry_accumulate_args& accumulate) {
    const auto next = [&](std::size_t index, T old) {
        return new_value(accumulate.op, old, element_of<T>(accumulate.operands, index),
                         element_of<T>(accumulate.compares, index));
    };
    if (reinterpret_cast<std::uintptr_t>(elements) % sizeof(T) != 0) [[unlikely]] {
        const MisalignedLock lock;
        for (std::size_t index = 0; index < accumulate.count; ++index) {
            const T old = element_of<T>(elements, index);
            if (const std::optional<T> value = next(index, old)) {
                set_element(elements, index, *value);
            }
            set_element(accumulate.results, index, old);
        }
        return;
    }
    for (std::size_t index = 0; index < accumulate.count; ++index) {
        const std::atomic_ref<T> element{static_cast<T*>(elements)[index]};
        T old = element.load();
        for (std::optional<T> value; (value = next(index, old)) && !element.compare_exchange_weak(old, *value);) {
        }
        set_element(accumulate.results, index, old);
    }
}

struct Type {
    std::size_t size;
    bool has_bits;
    void (*apply)(void*, const ferry_accumulate_args&);
};

template <class... T>
constexpr std::array<Type, sizeof...(T)> types_of{Type{sizeof(T), std::is_integral_v<T>, apply<T>}...};

// In the order of ferry_atomic_type and ferry_accumulate_type.
constexpr auto types = types_of<std::int32_t, std::uint32_t, std::int64_t, std::uint64_t, float, double, std::int8_t,
                                std::uint8_t, std::int16_t, std::uint16_t>;
static_assert(types.size() == FERRY_ACCUMULATE_TYPES);

}  // namespace

std::size_t element_size(std::uint32_t op, std::uint32_t type) {
    const bool is_bitwise =
        op == FERRY_ATOMIC_AND || op == FERRY_ATOMIC_OR || op == FERRY_ATOMIC_XOR || op == FERRY_ACCUMULATE_MASKED_SWAP;
    return op < FERRY_ACCUMULATE_OPS && type < types.size() && (types[type].has_bits || !is_bitwise) ? types[type].size
                                                                                                     : 0;
}

void apply_accumulate(void* elements, const ferry_accumulate_args& accumulate) {
    types[accumulate.type].apply(elements, accumulate);
}

}  // namespace ferry::rma
