#pragma once

#include <map>

#include "collective/group.hpp"

namespace ferry::collective {

/// A worker's groups. It checks the program's calls, and passes them and the peers' packets to their group.
class Collectives final : public core::Layer {
public:
    Collectives(const WorkerParts& parts, memory::DeviceFinder& finder);

    void create(std::uint32_t id, std::span<const ferry_peer> members);
    void destroy(std::uint32_t id);

    ferry_status barrier(std::uint32_t id, ferry_completion* completion);
    ferry_status broadcast(std::uint32_t id, std::uint32_t root, void* data, std::size_t size,
                           ferry_completion* completion);
    ferry_status allgather(std::uint32_t id, const void* mine, void* all, std::size_t size,
                           ferry_completion* completion);
    ferry_status allreduce(std::uint32_t id, std::uint32_t op, std::uint32_t type, const void* mine, void* result,
                           std::size_t count, ferry_completion* completion);

    void check(support::Duration now) override;
    [[nodiscard]] bool needs_check() const override;
    void report(const core::Endpoint* endpoint, core::PendingReport& pending) override;
    void for_each_completion(const core::CompletionVisitor& visit) override;
    void close() override;
    void reset() override;

private:
    Group& group(std::uint32_t id) {
        const auto known = groups_.find(id);
        return known != groups_.end() ? known->second : create_all_ranks(id);
    }
    Group& create_all_ranks(std::uint32_t id);
    Group& add(std::uint32_t id, Members members);
    void check_buffer(const void* buffer, std::size_t size, const char* name) const;
    void remember(const Failure& failure);
    void serve_probe(core::Endpoint& endpoint, core::Header header, core::Bytes data);
    void serve_abort(core::Endpoint& endpoint, core::Header header, core::Bytes data);

    WorkerParts parts_;
    memory::DeviceFinder& finder_;
    std::map<std::uint32_t, Group> groups_;
    std::deque<Failure> failures_;  // of groups that do not exist here, yet or any more; the oldest first
};

}  // namespace ferry::collective
