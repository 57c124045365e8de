#include "windows.hpp"

#include <chrono>

namespace ferry::verbs {
namespace {

constexpr unsigned max_binds = 250;
constexpr std::size_t most_spares = 64;
constexpr std::chrono::seconds bind_timeout{5};

}  // namespace

std::optional<Windows::Window> Windows::bind(ibv_mr& pinned, std::uint64_t iova, std::uint64_t size, unsigned access) {
    const std::scoped_lock lock{mutex_};
    broken_ = broken_ || !are_offered() || (!qp_ && kit::guard([&] { connect(); }) != FERRY_DONE);
    if (broken_) {
        return std::nullopt;
    }
    std::vector<Window>& own = unbound_[&pinned].usable;
    std::vector<Window>& source = own.empty() ? spare_ : own;
    if (source.empty()) {
        source.push_back({Owned<ibv_mw>{ibv_alloc_mw(device_.domain(), IBV_MW_TYPE_1)}});
    }
    Window window = std::move(source.back());
    source.pop_back();
    window.parent = &pinned;
    return window.native && post(window, {&pinned, iova, size, access}) ? std::optional{std::move(window)}
                                                                        : std::nullopt;
}

// Rebinds the window to nothing. If that fails, destroying it revokes the key, and no window is bound again.
void Windows::unbind(Window window) noexcept {
    const std::scoped_lock lock{mutex_};
    broken_ = broken_ || !post(window, {window.parent, 0, 0, 0}) ||
              kit::guard([&] {
                  OfParent& kept = unbound_[window.parent];
                  (window.binds < max_binds ? kept.usable : kept.worn).push_back(std::move(window));
              }) != FERRY_DONE;
}

void Windows::forget(ibv_mr& pinned) noexcept {
    const std::scoped_lock lock{mutex_};
    if (const auto ending = unbound_.extract(&pinned)) {
        kit::guard([&] {
            std::ranges::move(ending.mapped().usable, std::back_inserter(spare_));
            spare_.resize(std::min(spare_.size(), most_spares));
        });
    }
}

void Windows::connect() {
    completions_ =
        device_.own(ibv_create_cq(device_.context(), 2, nullptr, nullptr, 0), "create a completion queue", 0);
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = completions_.get();
    wanted.cap = {2, 1, 1, 1, 0};
    wanted.qp_type = IBV_QPT_RC;
    qp_ = device_.own(ibv_create_qp(device_.domain(), &wanted), "create a reliable queue pair", 0);
    const GidTable gids = device_.gids();
    device_.connect(*qp_, choose_path(gids, gids), own_, qp_->qp_num);
}

bool Windows::post(Window& window, const ibv_mw_bind_info& range) noexcept {
    ibv_mw_bind request{0, IBV_SEND_SIGNALED, range};
    ibv_wc done{};
    int count = ibv_bind_mw(qp_.get(), window.native.get(), &request) == 0 ? 0 : -1;
    for (const auto deadline = std::chrono::steady_clock::now() + bind_timeout; count == 0;) {
        const bool late = std::chrono::steady_clock::now() > deadline;
        count = ibv_poll_cq(completions_.get(), 1, &done);
        count = count == 0 && late ? -1 : count;
    }
    ++window.binds;
    broken_ = count != 1 || done.status != IBV_WC_SUCCESS;
    return !broken_;
}

}  // namespace ferry::verbs
