#pragma once

#include <ferry/cpp/worker.hpp>

namespace ferry {

/// Workers that run collectives together; see ferry_collectives(7). The worker must outlive the group, and the group
/// must outlive its collectives. The worker's rules for threads and handlers apply.
///
/// All members make the same calls in the same order. A collective borrows its buffers until it completes. They must be
/// host memory, and cannot be temporary containers. The calls named try_ never return Post::retry.
class Group {
public:
    /// The group of all ranks of the job, in rank order. From each rank it has the worker with this one's index.
    explicit Group(Worker& worker) : worker_{worker}, size_{worker.context().size()} {}

    /// Defines a group, and sends nothing. Each member gives the same `id`, which is not 0, and the same workers in the
    /// same order. `worker` must be among them. The list is copied.
    Group(Worker& worker, std::uint32_t id, std::span<const Peer> members)
        : worker_{worker}, id_{id}, size_{members.size()} {
        std::vector<ferry_peer> list(members.size());
        std::ranges::transform(members, list.begin(), &Peer::native);
        detail::check(ferry_group_create(worker.native(), id, list.data(), list.size()));
    }
    Group(Worker& worker, std::uint32_t id, std::initializer_list<Peer> members)
        : Group(worker, id, std::span{members}) {}
    Group(const Group&) = delete;
    Group& operator=(const Group&) = delete;
    /// Frees the id. If a collective is still under way, it logs a warning instead, and the id stays in use.
    ~Group() {
        if (id_ != FERRY_ALL_RANKS && ferry_group_destroy(worker_.native(), id_) < 0) {
            detail::warn(worker_.context(), {"a Group cannot be destroyed here, and is leaked: ", ferry_last_error()});
        }
    }

    [[nodiscard]] std::size_t size() const { return size_; }

    /// Completes once all members have entered the barrier.
    Post try_barrier(Completion& completion) {
        return detail::post(ferry_group_barrier(worker_.native(), id_, record_of(completion)));
    }
    Pending<> barrier() {
        return worker_.start<void>([&](ferry_completion* completion, void*) {
            return ferry_group_barrier(worker_.native(), id_, completion);
        });
    }

    /// Copies the root's `data` into that of every other member. `root` is an index into the list of members.
    template <detail::BorrowedBuffer<std::byte> Data>
    Post try_broadcast(std::uint32_t root, Data&& data, Completion& completion) {
        return detail::post(post_broadcast(root, detail::segment_of(data), record_of(completion)));
    }
    template <detail::BorrowedBuffer<std::byte> Data>
    Pending<> broadcast(std::uint32_t root, Data&& data) {
        return worker_.start<void>([&](ferry_completion* completion, void*) {
            return post_broadcast(root, detail::segment_of(data), completion);
        });
    }

    /// Fills `all` with every member's `mine`, in the order of the members. Throws FERRY_ERR_ARGUMENT unless `all` has
    /// exactly size() times as many elements as `mine`.
    template <detail::BorrowedBuffer<std::byte> All, class T = std::ranges::range_value_t<All>>
    Post try_allgather(Source<T> mine, All&& all, Completion& completion) {
        return detail::post(post_allgather<T>(mine, all, record_of(completion)));
    }
    template <detail::BorrowedBuffer<std::byte> All, class T = std::ranges::range_value_t<All>>
    Pending<> allgather(Source<T> mine, All&& all) {
        return worker_.start<void>(
            [&](ferry_completion* completion, void*) { return post_allgather<T>(mine, all, completion); });
    }

    /// Combines the members' `mine` element by element, into `result` on every member. The two may be the same buffer.
    /// Throws FERRY_ERR_ARGUMENT if their lengths differ.
    template <detail::BorrowedBuffer<std::byte> Result, AtomicWord T = std::ranges::range_value_t<Result>>
    Post try_allreduce(AtomicOp op, Source<T> mine, Result&& result, Completion& completion) {
        return detail::post(post_allreduce<T>(op, mine, result, record_of(completion)));
    }
    template <detail::BorrowedBuffer<std::byte> Result, AtomicWord T = std::ranges::range_value_t<Result>>
    Pending<> allreduce(AtomicOp op, Source<T> mine, Result&& result) {
        return worker_.start<void>(
            [&](ferry_completion* completion, void*) { return post_allreduce<T>(op, mine, result, completion); });
    }
    /// Combines one value from each member. The result is the combined value.
    template <AtomicWord T>
    Pending<T> allreduce(AtomicOp op, T mine) {
        return worker_.start<T>([&](ferry_completion* completion, T* result) {
            *result = mine;
            return post_allreduce<T>(op, {result, 1}, {result, 1}, completion);
        });
    }

private:
    ferry_completion* record_of(Completion& completion) const { return completion.native(worker_.native()); }

    static void check_length(std::size_t length, std::size_t wanted) {
        if (length != wanted) {
            throw Error{FERRY_ERR_ARGUMENT, "the result of this collective has " + std::to_string(wanted) +
                                                " elements, and its buffer " + std::to_string(length)};
        }
    }

    ferry_status post_broadcast(std::uint32_t root, ferry_segment data, ferry_completion* completion) const {
        return ferry_group_broadcast(worker_.native(), id_, root, data.data, data.size, completion);
    }

    template <class T>
    ferry_status post_allgather(std::span<const T> mine, std::span<T> all, ferry_completion* completion) const {
        check_length(all.size(), size_ * mine.size());
        return ferry_group_allgather(worker_.native(), id_, mine.data(), all.data(), mine.size_bytes(), completion);
    }

    template <class T>
    ferry_status post_allreduce(AtomicOp op, std::span<const T> mine, std::span<T> result,
                                ferry_completion* completion) const {
        check_length(result.size(), mine.size());
        return ferry_group_allreduce(worker_.native(), id_, detail::number(op), atomic_type_of<T>, mine.data(),
                                     result.data(), mine.size(), completion);
    }

    Worker& worker_;
    std::uint32_t id_ = FERRY_ALL_RANKS;
    std::size_t size_;
};

}  // namespace ferry
