// Values and counted strings in a flat buffer, in the host's byte order.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "support/error.hpp"

namespace ferry::support {

class Packer {
public:
    template <class T>
        requires std::has_unique_object_representations_v<T>
    void value(const T& item) {
        bytes_.append(reinterpret_cast<const char*>(&item), sizeof item);
    }

    void text(std::string_view item) {
        value(static_cast<std::uint32_t>(item.size()));
        bytes_ += item;
    }

    [[nodiscard]] const std::string& bytes() const { return bytes_; }

private:
    std::string bytes_;
};

/// Throws rather than read past the end.
class Unpacker {
public:
    explicit Unpacker(std::string_view bytes) : rest_{bytes} {}

    template <class T>
    T value() {
        T item{};
        take(sizeof item).copy(reinterpret_cast<char*>(&item), sizeof item);
        return item;
    }

    std::string_view text() { return take(value<std::uint32_t>()); }

private:
    std::string_view take(std::size_t size) {
        if (size > rest_.size()) {
            throw error(FERRY_ERR_ARGUMENT, "the data ends {} bytes early", size - rest_.size());
        }
        const std::string_view taken = rest_.substr(0, size);
        rest_.remove_prefix(size);
        return taken;
    }

    std::string_view rest_;
};

}  // namespace ferry::support
