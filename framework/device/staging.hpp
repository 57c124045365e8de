#pragma once

#include <deque>
#include <unordered_set>

#include "device/buffer.hpp"
#include "device/shared_chunks.hpp"

namespace ferry::device {

/// One worker's staging pipeline. A download or an upload returns FERRY_DONE if it had only host memory to copy.
/// Otherwise it returns FERRY_POSTED, and `next` resumes once, from a poll. After an exception none of its copies runs.
class Staging final : public core::Layer {
public:
    explicit Staging(core::Worker& worker)
        : worker_{worker}, chunks_{worker.resources}, shared_chunks_{worker.resources} {
        worker.add_layer(*this);
    }
    ~Staging();

    /// At most ChunkPool::largest bytes.
    Chunk take_chunk(ferry_device* device, std::size_t size) { return chunks_.take(device, size); }

    [[nodiscard]] SharedChunks& shared_chunks() { return shared_chunks_; }

    /// Fills `staged`, which lies in a chunk, from the buffer.
    ferry_status download(const Buffer& source, std::uint64_t offset, std::span<std::byte> staged,
                          core::Continuation& next);
    /// Writes `staged`, which lies in a chunk, into the buffer.
    ferry_status upload(const Buffer& destination, std::uint64_t offset, std::span<std::byte> staged,
                        core::Continuation& next);
    /// The same for a packet that is only lent; it is copied into chunks first.
    ferry_status upload_packet(const Buffer& destination, std::uint64_t offset, core::Bytes data,
                               core::Continuation& next);
    /// From device memory to device memory.
    ferry_status copy_on(ferry_device* device, std::byte* destination, const std::byte* source, std::size_t size,
                         core::Continuation& next);
    /// Blocks, for a caller who has no way to wait. The buffers have the same size, and may lie anywhere.
    void copy_now(const Buffer& destination, const Buffer& source);

    /// Logs once for each endpoint why it stages, unless its module can share device memory and so logs that itself.
    void log_why_staged(const core::Endpoint& endpoint);

    int poll() noexcept override;
    void abandon(core::Endpoint&) override { reset(); }
    void reset() override;

private:
    struct Copy {
        kit::DeviceCopy running{};
        core::Continuation* next = nullptr;  // only the last copy of a call has it
        Chunk packet{};                      // of upload_packet(), on the last copy that reads it
        std::size_t packet_size = 0;
        std::string reason{};
    };

    template <class Start>
    ferry_status start_batch(core::Continuation& next, Start start);
    void start_copies(ferry_copy_direction direction, const Buffer& buffer, std::uint64_t offset,
                      std::span<std::byte> staged);
    void start_copy(ferry_device* device, ferry_copy_direction direction, std::byte* destination,
                    const std::byte* source, std::size_t size, ferry_copy_rows rows);
    std::optional<Error> wait_and_drop(std::size_t kept);
    bool retire_oldest(bool waits) noexcept;

    core::Worker& worker_;
    ChunkPool chunks_;
    SharedChunks shared_chunks_;
    std::deque<Copy> copies_;  // the oldest first
    std::size_t retired_ = 0;  // so many have ended, and wait for poll()
    std::size_t packet_bytes_ = 0;
    ferry_status status_ = FERRY_DONE;  // the first error among the copies of the oldest call
    std::string reason_;
    std::unordered_set<const core::Endpoint*> explained_;
};

}  // namespace ferry::device
