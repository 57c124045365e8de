// Traffic like an application's, between two ranks. Every source is written before it is sent, every arrival is read,
// and all patterns take turns in one process. It needs no part of ferry, so that contrib/bench runs the same under MPI.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "floor_lines.hpp"

namespace ferry::perf {

/// One pattern at one size.
struct Work {
    struct Sample {
        double nanoseconds;  // for one iteration
        double floor;        // 0 if it is unknown, or the ranks were moved meanwhile
    };

    std::string name;
    std::size_t size;
    std::function<void(std::uint64_t iterations)> run;  // on both ranks
    std::uint64_t iterations = 0;                       // in a round
    std::vector<Sample> samples{};
};

inline constexpr std::array<std::size_t, 3> allreduce_sizes{8, 64U << 10U, 4U << 20U};

/// A column of a matrix of words.
struct Column {
    static constexpr std::size_t words = 4096;
    static constexpr std::size_t stride = 24;  // in words
    static constexpr std::size_t extent = words * stride * sizeof(std::uint64_t);
};

/// Each power of two up to 4 MiB, and the sizes half-way between.
inline std::vector<std::size_t> traffic_sizes() {
    std::vector<std::size_t> sizes{8};
    for (std::size_t size = 16; size <= std::size_t{4} << 20U; size *= 2) {
        sizes.insert(sizes.end(), {size / 4 * 3, size});
    }
    return sizes;
}

/// Reads all the bytes, and throws unless each has that value.
inline void read_all(std::span<const std::byte> bytes, std::uint8_t value) {
    if (!bytes.empty() &&
        (bytes[0] != std::byte{value} || std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) != 0)) {
        throw std::runtime_error{"verification failed: a message of " + std::to_string(bytes.size()) +
                                 " bytes arrived with other data than was sent"};
    }
}

/// `Library` has send() and receive() that block, post_send(), post_receive() and wait_all(), send_column() and
/// receive_column() for the buffers given here, and probe(). All concern the other rank.
template <class Library>
class Traffic {
public:
    static constexpr std::size_t burst = 64;
    static constexpr auto burst_sizes = std::to_array<std::size_t>({8, 200, 2048, 12000});

    /// The size of the two buffers.
    static std::size_t buffer_size(std::span<const std::size_t> sizes) {
        return std::max({std::ranges::max(sizes), Column::extent, burst * burst_sizes.back()});
    }

    Traffic(Library& library, bool leads, std::span<std::byte> source, std::span<std::byte> destination,
            std::span<const std::size_t> sizes)
        : library_{library}, leads_{leads}, source_{source}, destination_{destination} {
        for (const std::size_t size : sizes) {
            add("trip", size, [=, this] { there_and_back([&] { send(size); }, [&] { receive(size); }); });
        }
        for (const std::size_t size : sizes) {
            add("swap", size, [=, this] { send_and_receive(size); });
        }
        for (const std::size_t size : burst_sizes) {
            add("burst", size, [=, this] { leads_ ? send_burst(size) : receive_burst(size); });
        }
        add("column", Column::words * sizeof(std::uint64_t),
            [this] { there_and_back([&] { send_column(); }, [&] { receive_column(); }); });
        add("probe", 0, [this] { library_.probe(); });
    }

    /// Both ranks call step() for each iteration.
    template <class Step>
    void add(std::string name, std::size_t size, Step step) {
        works.push_back({std::move(name), size, [this, step](std::uint64_t iterations) {
                             for (; iterations != 0; --iterations) {
                                 ++value_;
                                 step();
                             }
                         }});
    }

    std::span<std::byte> written(std::size_t size, std::size_t offset = 0) {
        return {static_cast<std::byte*>(std::memset(&source_[offset], value_, size)), size};
    }

    /// What this iteration's bytes hold.
    [[nodiscard]] std::uint8_t value() const { return value_; }

    /// With `iterations` 0, each work takes about a millisecond a round. `floor` may be null.
    void measure(std::size_t rounds, std::uint64_t iterations, FloorLines* floor) {
        for (Work& work : works) {
            work.iterations = iterations != 0 ? iterations : choose_iterations(work);
        }
        double before = measure_floor(floor);
        for (std::size_t round = 0; round < rounds; ++round) {
            for (Work& work : works) {
                work.run(1);
                const double taken = time(work, work.iterations);
                const double after = measure_floor(floor);
                const bool moved = std::max(before, after) > 1.5 * std::min(before, after);
                work.samples.push_back({taken, moved ? 0 : (before + after) / 2});
                before = after;
            }
        }
    }

    std::vector<Work> works;

private:
    template <class Send, class Receive>
    void there_and_back(Send send_step, Receive receive_step) {
        if (leads_) {
            send_step();
        }
        receive_step();
        if (!leads_) {
            send_step();
        }
    }

    void send(std::size_t size) { library_.send(written(size)); }

    void receive(std::size_t size) {
        library_.receive(destination_.first(size));
        read_all(destination_.first(size), value_);
    }

    void send_and_receive(std::size_t size) {
        library_.post_receive(destination_.first(size));
        library_.post_send(written(size));
        library_.wait_all();
        read_all(destination_.first(size), value_);
    }

    void send_burst(std::size_t size) {
        for (std::size_t index = 0; index < burst; ++index) {
            library_.post_send(written(size, index * size));
        }
        library_.wait_all();
        receive(0);
    }

    void receive_burst(std::size_t size) {
        for (std::size_t index = 0; index < burst; ++index) {
            library_.post_receive(destination_.subspan(index * size, size));
        }
        library_.wait_all();
        read_all(destination_.first(burst * size), value_);
        send(0);
    }

    void send_column() {
        auto* const matrix = reinterpret_cast<std::uint64_t*>(source_.data());
        for (std::size_t row = 0; row < Column::words; ++row) {
            matrix[row * Column::stride] = row + value_;
        }
        library_.send_column();
    }

    void receive_column() {
        library_.receive_column();
        const auto* const matrix = reinterpret_cast<const std::uint64_t*>(destination_.data());
        for (std::size_t row = 0; row < Column::words; ++row) {
            if (matrix[row * Column::stride] != row + value_) {
                throw std::runtime_error{"verification failed: a column is wrong in row " + std::to_string(row)};
            }
        }
    }

    static double time(const Work& work, std::uint64_t iterations) {
        const Clock::time_point start = Clock::now();
        work.run(iterations);
        return std::chrono::duration<double, std::nano>{Clock::now() - start}.count() / static_cast<double>(iterations);
    }

    std::uint64_t choose_iterations(const Work& work) {
        constexpr std::uint64_t trials = 8;
        work.run(trials);
        auto iterations = static_cast<std::uint64_t>(std::clamp(1e6 / time(work, trials), 4.0, 1e4));
        const std::span bytes = std::as_writable_bytes(std::span{&iterations, 1});
        leads_ ? library_.send(bytes) : library_.receive(bytes);
        return iterations;
    }

    double measure_floor(FloorLines* floor) {
        // After this, neither rank needs the other's progress.
        there_and_back([&] { send(0); }, [&] { receive(0); });
        if (floor != nullptr && !leads_) {
            floor->follow();
        }
        return floor != nullptr && leads_ ? floor->lead() : 0;
    }

    Library& library_;
    bool leads_;
    std::span<std::byte> source_;
    std::span<std::byte> destination_;
    std::uint8_t value_ = 0;
};

}  // namespace ferry::perf
