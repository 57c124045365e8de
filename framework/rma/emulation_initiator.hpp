#pragma once

#include "core/worker.hpp"
#include "rma/wire.hpp"

namespace ferry::emulation {

/// Turns the pieces of a put, get or atomic that no module can carry into requests.
class Initiator final : public base::Fallback {
public:
    explicit Initiator(base::Worker& worker) : worker_{worker} { worker.transfers.set_fallback(*this); }

    ferry_status issue(base::Transfer& transfer, std::uint64_t& length) override;
    ferry_status put(base::Endpoint& endpoint, const ferry_btl_access& access) noexcept override;
    ferry_status get(base::Endpoint& endpoint, const ferry_btl_access& access) noexcept override;
    ferry_status atomic(base::Endpoint& endpoint, const ferry_btl_access& access,
                        const ferry_atomic_args& atomic) noexcept override;

private:
    template <class Build>
    [[gnu::always_inline]] ferry_status request(base::Endpoint& endpoint, base::Service service, std::size_t size,
                                                const base::RequestSlot& claim, Build build) noexcept {
        try {
            return worker_.outbox.request(endpoint, service, size, claim, build);
        } catch (const std::exception&) {
            return support::status_of_exception();
        }
    }

    [[gnu::cold]] ferry_status forward(base::Endpoint& endpoint, const ferry_btl_access& access,
                                       const ferry_atomic_args& atomic) noexcept;
    ferry_status issue_assisted(base::Transfer& transfer, const ferry_btl_key& loan, std::uint64_t length);
    const ferry_btl_key* offer_loan(base::Transfer& transfer, std::uint64_t& length);

    base::Worker& worker_;
};

}  // namespace ferry::emulation
