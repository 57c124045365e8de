#pragma once

#include <ferry/cpp/worker.hpp>
#include <ferry/serialization/output.hpp>

namespace ferry {
namespace detail {

template <class T>
const T& unwrapped(const T& value) {
    return value;
}
template <class T>
const T& unwrapped(const std::reference_wrapper<T>& value) {
    return value.get();
}

/// Only a value that is moved in, or lent with std::cref(), is stable enough to send without a copy.
template <class Value>
void save_as_passed(OutputArchive& archive, Writer& writer, Value&& value) {
    if constexpr (InstanceOf<std::remove_cvref_t<Value>, std::reference_wrapper>) {
        archive.save_stable(value.get(), true);
    } else if constexpr (std::same_as<Value, std::remove_cvref_t<Value>> && std::move_constructible<Value> &&
                         !std::is_trivially_copyable_v<Value>) {
        const auto kept = std::make_shared<const Value>(std::forward<Value>(value));
        writer.keep(kept);
        archive.save_stable(*kept, false);
    } else {
        archive(value);
    }
}

template <class... Values>
Serialized write(const Context& context, std::uint32_t worker, const ArchiveOptions& options, PoolKeys keys,
                 Values&&... values) {
    Writer writer{&context, worker, options, keys};
    OutputArchive archive{writer};
    (save_as_passed(archive, writer, std::forward<Values>(values)), ...);
    archive.serializeDeferments();
    return std::move(writer).finish();
}

}  // namespace detail

/// Serialized values. Send message() by any means, and keep the archive until the receiver has fetched the chunks. A
/// Courier does both. A fetch after the archive's destruction fails with FERRY_ERR_BAD_KEY.
///
/// RMA containers and large arrays are sent zero-copy if their value is moved in, or lent with std::cref(). Otherwise
/// they are copied. A lent value must not change until the receiver has fetched it.
class OutgoingArchive {
public:
    /// Serializes the values, and registers the chunks. It sends nothing. `worker` serves the reads that must be
    /// emulated, so it must progress while the receiver fetches.
    template <class... Values>
    OutgoingArchive(const Worker& worker, const ArchiveOptions& options, Values&&... values)
        : serialized_{detail::write(worker.context(), worker.index(), options, detail::PoolKeys::own,
                                    std::forward<Values>(values)...)} {}

    /// The bytes to send, at most max_archive_message. They are valid as long as the archive.
    [[nodiscard]] Bytes message() const { return serialized_.message; }
    /// The memory that the receiver will read. It shows which values were copied.
    [[nodiscard]] std::span<const Chunk> chunks() const { return serialized_.chunks; }
    [[nodiscard]] ArchiveSize size() const { return serialized_.size; }

private:
    detail::Serialized serialized_;
};

/// The size that an OutgoingArchive of the values would have. It copies and registers nothing.
template <class... Values>
ArchiveSize archive_size(const ArchiveOptions& options, const Values&... values) {
    detail::Writer writer{nullptr, 0, options, detail::PoolKeys::own};
    OutputArchive archive{writer};
    (archive(detail::unwrapped(values)), ...);
    archive.serializeDeferments();
    return std::move(writer).finish().size;
}

}  // namespace ferry
