#include "tag/operation.hpp"

namespace ferry::tag {

void Operation::fail(ferry_status error) noexcept {
    if (status >= 0) {
        status = error;
        support::guard([&] { reason = support::last_error(); });
    }
}

void Operation::move_by_rma(rma::Transfers& transfers, rma::Transfer::Kind kind, const RemoteBuffer& remote) noexcept {
    const auto move = [&](const device::Buffer::Part& part) {
        const std::uint64_t size = part.first.size();
        const rma::ProtocolTransfer transfer{
            peer->endpoint,
            remote.key,
            {remote.offset + next, part.first.data(), size},
            part.device,
            *this,
            data_path,
            true,
            {part.count, static_cast<std::int64_t>(part.stride), static_cast<std::int64_t>(size)}};
        // The FIN reports how all the puts have ended, so it is no put's notice.
        const ferry_status started =
            kind == rma::Transfer::Kind::put ? transfers.put_notify(transfer, std::nullopt) : transfers.get(transfer);
        support::check(started);
        add_step(started);
        next += started != FERRY_RETRY ? part.size() : 0;
        return started != FERRY_RETRY;
    };
    if (const ferry_status result = support::guard([&] { buffer.for_each(next, end, move); }); result < 0) {
        fail(result);
    }
}

}  // namespace ferry::tag
