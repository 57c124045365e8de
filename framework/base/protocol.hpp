#pragma once

#include <array>
#include <cstdint>

namespace ferry::base {

/// How a tagged message travels. The values go on the wire.
enum class Protocol : std::uint8_t { eager, streamed, read, write, runting_read };
inline constexpr std::array protocol_names{"eager", "streamed", "rendezvous-read", "rendezvous-write", "runting-read"};

}  // namespace ferry::base
