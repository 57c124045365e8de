// Usage: mpi_traffic [BYTES]...
// What `ferry_perf traffic --json` does, through MPI, with one-sided operations added.
#include <mpi.h>

#include "standalone.hpp"

namespace {

using namespace ferry::perf;

int count_of(Bytes bytes) { return static_cast<int>(bytes.size()); }

class Messages {
public:
    Messages(int other, Bytes source, Bytes destination) : other_{other}, source_{source}, destination_{destination} {
        MPI_Type_vector(Column::words, 1, Column::stride, MPI_UINT64_T, &column_);
        MPI_Type_commit(&column_);
    }

    void send(Bytes data) const { MPI_Send(data.data(), count_of(data), MPI_BYTE, other_, 1, MPI_COMM_WORLD); }
    void receive(Bytes buffer) const {
        MPI_Recv(buffer.data(), count_of(buffer), MPI_BYTE, other_, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    void post_send(Bytes data) {
        MPI_Isend(data.data(), count_of(data), MPI_BYTE, other_, 1, MPI_COMM_WORLD, &requests_.emplace_back());
    }
    void post_receive(Bytes buffer) {
        MPI_Irecv(buffer.data(), count_of(buffer), MPI_BYTE, other_, 1, MPI_COMM_WORLD, &requests_.emplace_back());
    }
    void wait_all() {
        MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE);
        requests_.clear();
    }
    void send_column() const { MPI_Send(source_.data(), 1, column_, other_, 1, MPI_COMM_WORLD); }
    void receive_column() const {
        MPI_Recv(destination_.data(), 1, column_, other_, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    void probe() const {
        int found = 0;
        MPI_Iprobe(other_, 2, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    }

private:
    int other_;
    Bytes source_;
    Bytes destination_;
    MPI_Datatype column_{};
    std::vector<MPI_Request> requests_;
};

void run(const std::vector<std::size_t>& sizes) {
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const Bytes source = allocate(Traffic<Messages>::buffer_size(sizes));
    const Bytes destination = allocate(source.size());
    Messages messages{1 - rank, source, destination};
    Traffic patterns{messages, rank == 0, source, destination, sizes};
    for (const std::size_t size : allreduce_sizes) {
        if (size <= source.size()) {
            patterns.add("allreduce", size, [&, size] {
                MPI_Allreduce(patterns.written(size).data(), destination.data(), static_cast<int>(size / 8),
                              MPI_UINT64_T, MPI_BOR, MPI_COMM_WORLD);
                read_all(destination.first(size), patterns.value());
            });
        }
    }

    // Over TCP, not every Open MPI can make such a window.
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Win words{};
    const bool has_window =
        MPI_Win_create(allocate(16).data(), 16, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &words) == MPI_SUCCESS;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    if (has_window) {
        MPI_Win_lock_all(0, words);
        // Rank 1 goes straight on to the receive that follows the work, and progresses there.
        patterns.add("put", 8, [&] {
            if (rank == 0) {
                MPI_Put(patterns.written(8).data(), 1, MPI_UINT64_T, 1, 0, 1, MPI_UINT64_T, words);
                MPI_Win_flush(1, words);
            }
        });
        patterns.add("fetch-add", 8, [&] {
            if (rank == 0) {
                MPI_Fetch_and_op(patterns.written(8).data(), destination.data(), MPI_UINT64_T, 1, 1, MPI_SUM, words);
                MPI_Win_flush(1, words);
            }
        });
    }

    // Not in a shared window, which MPICH refuses when all its traffic goes through libfabric.
    FileName lines = create_floor_lines();
    MPI_Bcast(lines.data(), 2, MPI_INT, 0, MPI_COMM_WORLD);
    FloorLines floor{map_floor_lines(lines)};
    patterns.measure(9, 0, &floor);
    if (has_window) {
        MPI_Win_unlock_all(words);
        MPI_Win_free(&words);
    }
    if (rank == 0) {
        std::ranges::for_each(patterns.works, print);
    }
}

}  // namespace

int main(int count, char** words) {
    MPI_Init(&count, &words);
    try {
        run(sizes_in({words + 1, words + count}));
    } catch (const std::exception& problem) {
        std::fprintf(stderr, "mpi_traffic: %s\n", problem.what());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return MPI_Finalize();
}
