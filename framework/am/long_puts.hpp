#pragma once

#include "am/sender.hpp"
#include "rma/rma.hpp"

namespace ferry::am {

/// Longs that go by RDMA, as put-then-notify: the frame is the notice.
class LongPuts final : public core::Layer {
public:
    LongPuts(core::Worker& worker, Sender& sender, rma::Transfers& transfers, device::Staging& staging,
             memory::DeviceFinder& finder)
        : worker_{worker}, sender_{sender}, transfers_{transfers}, staging_{staging}, finder_{finder} {
        worker.add_layer(*this);
    }

    /// Bounds the one-way Longs under way. RequestCredits bound requests and replies.
    [[nodiscard]] static bool has_room(const Endpoint& endpoint, std::uint32_t kind) {
        return kind != FERRY_ONE_WAY || state_of(endpoint).long_puts < endpoint.credits.limit();
    }

    /// For a message that was admitted. `supplied` holds the payload if that is ferry's, and is taken if it is needed.
    ferry_status send(Endpoint& endpoint, const ferry_am& am, support::Block* supplied, ferry_completion* completion);

    void for_each_completion(const core::CompletionVisitor& visit) override;

private:
    struct Put : core::Continuation {
        void count() const;

        LongPuts* owner = nullptr;
        Endpoint* endpoint = nullptr;
        Header header{0};
        std::uint64_t size = 0;
        rma::DataPath data_path;
        ferry_completion* completion = nullptr;  // unless it is a request, whose slot has it
        ferry_completion* loan = nullptr;
        support::Block supplied;
        support::ListHook<Put> hook;
    };

    ferry_status send_copy(Endpoint& endpoint, ferry_am am);
    static void finished(core::Continuation& self, ferry_status status) noexcept;

    core::Worker& worker_;
    Sender& sender_;
    rma::Transfers& transfers_;
    device::Staging& staging_;
    memory::DeviceFinder& finder_;
    support::Pool<Put> puts_;
};

}  // namespace ferry::am
