#include "am/sealed_record.hpp"

#include <atomic>

namespace ferry::am {
namespace {

constexpr std::uint64_t golden = 0x9e3779b97f4a7c15;

std::uint64_t mix(std::uint64_t word) {
    word *= golden;
    return word ^ word >> 29U;
}

std::uint64_t mask_at(std::uint64_t index) { return mix(mix(index + 1)); }

}  // namespace

std::uint64_t SealedStream::load(std::uint64_t index) const {
    return std::atomic_ref{words_[index & (words_.size() - 1)]}.load(std::memory_order_acquire) ^ mask_at(index);
}

void SealedStream::store(std::uint64_t index, std::uint64_t word) const {
    words_[index & (words_.size() - 1)] = word ^ mask_at(index);
}

void SealedStream::write(std::uint64_t position, std::uint32_t tag, kit::Bytes payload) const {
    const std::uint64_t first = position / 8;
    const std::uint64_t header = std::uint64_t{tag} << 32U | payload.size();
    const std::uint64_t end = first + length_of(payload.size()) / 8;
    std::uint64_t checksum = mix(header + position);
    for (std::uint64_t index = first + 2; index < end; ++index) {
        std::uint64_t word = 0;
        const std::size_t taken = std::min(payload.size(), sizeof word);
        kit::copy_short(&word, payload.data(), taken);
        payload = payload.subspan(taken);
        checksum = mix(checksum + word);
        store(index, word);
    }
    store(first, header);
    store(first + 1, checksum);
}

std::optional<SealedStream::Record> SealedStream::read(std::uint64_t position,
                                                       std::vector<std::uint64_t>& scratch) const {
    const std::uint64_t first = position / 8;
    const std::uint64_t header = load(first);
    const auto size = static_cast<std::uint32_t>(header);
    if (length_of(size) > words_.size_bytes()) [[likely]] {
        return std::nullopt;
    }
    const std::size_t count = length_of(size) / 8 - 2;
    scratch.resize(std::max(scratch.size(), count + 1));
    std::uint64_t checksum = mix(header + position);
    for (std::size_t index = 0; index < count; ++index) {
        checksum = mix(checksum + (scratch[index] = load(first + 2 + index)));
    }
    if (checksum != load(first + 1)) {
        return std::nullopt;
    }
    return Record{static_cast<std::uint32_t>(header >> 32U), std::as_bytes(std::span{scratch}).first(size)};
}

}  // namespace ferry::am
