// The protocol between ferry_run and its ranks, over one stream socket per context.
//
// A context sends Hello, then any number of Contributions, each answered by a Result. The n-th contexts of all ranks
// form a group, so a rank may have several contexts, in sequence or at once.
#pragma once

#include <cstdint>

namespace ferry::bootstrap::launcher {

inline constexpr const char* rank_variable = "FERRY_RANK";
inline constexpr const char* size_variable = "FERRY_SIZE";
// How many consecutive ranks share a node.
inline constexpr const char* local_size_variable = "FERRY_RUN_LOCAL_SIZE";
// Up to its first slash, the socket's name is that of the job.
inline constexpr const char* socket_variable = "FERRY_RUN_SOCKET";
// Authenticates a rank: anyone can list socket names, but not read a rank's environment.
inline constexpr const char* token_variable = "FERRY_RUN_TOKEN";

inline constexpr std::uint32_t version = 1;
inline constexpr std::uint64_t largest_result = std::uint64_t{1} << 30U;

struct Hello {
    std::uint32_t version;
    std::uint32_t rank;
    std::uint64_t token;
};

/// Followed by `size` bytes.
struct Contribution {
    std::uint64_t size;
};

/// Followed by `size` bytes: the gathered data, or the text of an error.
struct Result {
    std::int64_t status;
    std::uint64_t size;
};

}  // namespace ferry::bootstrap::launcher
