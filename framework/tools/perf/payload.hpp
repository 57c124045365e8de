#pragma once

#include <ferry/ferry.hpp>
#include <ferry/kit/access.hpp>

namespace ferry::perf {

/// Page-aligned memory of the kind that the user chose, with all its pages present.
class Payload {
public:
    Payload(const Context& context, const std::string& memory, std::size_t size);

    [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

private:
    std::optional<Buffer<>> on_ferry_heap_;
    std::unique_ptr<void, void (*)(void*)> on_own_heap_{nullptr, std::free};
    std::span<std::byte> bytes_;
};

/// Reads the payload, which would otherwise never leave the sender's cache.
inline void copy_out(const Message& message, const Payload& destination) {
    const std::size_t size = std::min(message.data().size(), destination.bytes().size());
    if (size <= kit::short_copy_limit) {
        kit::copy_short(destination.bytes().data(), message.data().data(), size);
    } else {
        std::memcpy(destination.bytes().data(), message.data().data(), size);
    }
}

/// Writes a pattern that depends on the serial number and the offset.
void fill(std::span<std::byte> bytes, std::uint64_t serial);
/// Throws, with the offset, unless the bytes are fill()'s pattern.
void verify(Bytes bytes, std::size_t size, std::uint64_t serial);

}  // namespace ferry::perf
