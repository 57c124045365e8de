#pragma once

#include <fcntl.h>

#include <array>
#include <atomic>
#include <cstdlib>

#include <ferry/kit/posix.hpp>

namespace ferry::verbs_double {

/// The state of the modelled adapter. The processes that use it share it through the file $FERRY_TEST_ADAPTER.
struct Adapter {
    static Adapter& shared() {
        static Adapter& adapter = []() -> Adapter& {
            const kit::Descriptor file{open(std::getenv("FERRY_TEST_ADAPTER"), O_RDWR | O_CREAT | O_CLOEXEC, 0600),
                                       "open"};
            static_cast<void>(posix_fallocate(file.get(), 0, sizeof(Adapter)));
            return *static_cast<Adapter*>(
                mmap(nullptr, sizeof(Adapter), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0));
        }();
        return adapter;
    }

    /// An rkey is its index here, and a tag of 8 bits. An entry is the tag and the real rkey, or 0 if it is free.
    std::array<std::atomic<std::uint64_t>, 16384> keys;
    std::atomic<std::uint64_t> relaxed_bytes;  // that have been registered with relaxed ordering
    std::atomic<std::uint64_t> connections;    // reliable queue pairs that have been connected
    std::atomic<std::uint64_t> most_open;      // of those, by one process at a time
};

}  // namespace ferry::verbs_double
