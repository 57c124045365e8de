#include "windows.hpp"

#include <chrono>

namespace ferry::verbs {
namespace {

// A window's rkeys differ in only 8 bits, so the window is destroyed before an old rkey could recur.
constexpr unsigned max_binds = 250;
constexpr std::chrono::seconds bind_timeout{5};

}  // namespace

std::optional<Windows::Window> Windows::bind(ibv_mr& pinned, std::uint64_t address, std::uint64_t size,
                                             unsigned access) {
    const std::scoped_lock lock{mutex_};
    broken_ = broken_ || !are_offered() || (!qp_ && kit::guard([&] { connect(); }) != FERRY_DONE);
    if (broken_) {
        return std::nullopt;
    }
    if (spare_.empty()) {
        spare_.push_back({Owned<ibv_mw>{ibv_alloc_mw(device_.domain(), IBV_MW_TYPE_1)}});
    }
    Window window = std::move(spare_.back());
    spare_.pop_back();
    window.parent = &pinned;
    return window.native && post(window, {&pinned, address, size, access}) ? std::optional{std::move(window)}
                                                                           : std::nullopt;
}

// Rebinds the window to nothing and keeps it for reuse. Destroying it also revokes the key, but is slower.
void Windows::unbind(Window window) noexcept {
    const std::scoped_lock lock{mutex_};
    if (!broken_ && window.binds < max_binds && post(window, {window.parent, 0, 0, 0})) {
        kit::guard([&] { spare_.push_back(std::move(window)); });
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
