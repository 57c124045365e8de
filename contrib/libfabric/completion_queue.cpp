#include "completion_queue.hpp"

#include <chrono>
#include <cstring>

#include "endpoint.hpp"
#include "info.hpp"

namespace ferry::fi {
namespace {

constexpr std::chrono::microseconds longest_spin{5};
constexpr unsigned polls_between_clock_readings = 32;
constexpr unsigned most_spins_skipped = 63;

template <class Format>
void store(void* entries, std::size_t index, const fi_cq_tagged_entry& entry) {
    copy_fields(static_cast<Format*>(entries)[index], entry);
}

[[gnu::flatten]] ssize_t read(CompletionQueue& queue, void* entries, std::size_t count) {
    return queue.read(entries, count, nullptr);
}

ssize_t wait_and_read(CompletionQueue& queue, void* entries, std::size_t count, const void* condition, int timeout_ms) {
    return queue.wait_and_read(entries, count, nullptr, condition, timeout_ms);
}

constinit fi_ops_cq table{.size = sizeof(fi_ops_cq),
                          .read = entry<CompletionQueue, read>,
                          .readfrom = entry<CompletionQueue, &CompletionQueue::read>,
                          .readerr = entry<CompletionQueue, &CompletionQueue::read_error>,
                          .sread = entry<CompletionQueue, wait_and_read>,
                          .sreadfrom = entry<CompletionQueue, &CompletionQueue::wait_and_read>,
                          .signal = entry<CompletionQueue, &CompletionQueue::signal>,
                          .strerror = describe_error<fid_cq>};

}  // namespace

CompletionQueue::CompletionQueue(Domain& domain, fi_cq_attr& attributes, void* context)
    : Object{FI_CLASS_CQ, context, operations_of<CompletionQueue>},
      waitable{domain, attributes.wait_obj},
      mutex_{domain.shares_endpoints()},
      format_{attributes.format != FI_CQ_FORMAT_UNSPEC ? attributes.format : FI_CQ_FORMAT_CONTEXT},
      domain_{use(domain)} {
    allow_flags(attributes.flags, FI_AFFINITY);
    require(format_ <= FI_CQ_FORMAT_TAGGED, FI_ENOSYS, "ferry does not support this completion queue format");
    attributes.format = format_;
    ops = &table;
}

bool CompletionQueue::grow() noexcept {
    try {
        ring_.reserve(2 * ring_.size());
    } catch (const std::bad_alloc&) {
        has_overrun_ = true;
        return false;
    }
    // With a copy in each half, every entry is where the wider mask looks for it.
    std::copy_n(ring_.begin(), ring_.size(), std::back_inserter(ring_));
    mask_ = ring_.size() - 1;
    return true;
}

void CompletionQueue::write(const Completion& completion, const char* text) noexcept {
    const std::scoped_lock lock{mutex_};
    try {
        error_texts_.emplace_back(text, strnlen(text, longest_error_text - 1));
        if (!append(completion)) {
            error_texts_.pop_back();
        }
    } catch (const std::bad_alloc&) {
        has_overrun_ = true;
    }
}

ssize_t CompletionQueue::take(void* entries, std::size_t count, fi_addr_t* sources) {
    const std::scoped_lock lock{mutex_};
    if (taken_ == written_) {
        return has_overrun_ ? -FI_EOVERRUN : -FI_EAGAIN;
    }
    if (ring_[taken_ & mask_].error != 0) {
        return -FI_EAVAIL;
    }
    const std::size_t most = std::min(count, written_ - taken_);
    std::size_t index = 0;
    for (; index < most && ring_[(taken_ + index) & mask_].error == 0; ++index) {
        const Completion& completion = ring_[(taken_ + index) & mask_];
        if (format_ == FI_CQ_FORMAT_TAGGED) [[likely]] {
            store<fi_cq_tagged_entry>(entries, index, completion.entry);
        } else {
            (format_ == FI_CQ_FORMAT_DATA  ? store<fi_cq_data_entry>
             : format_ == FI_CQ_FORMAT_MSG ? store<fi_cq_msg_entry>
                                           : store<fi_cq_entry>)(entries, index, completion.entry);
        }
        if (sources != nullptr) {
            sources[index] = completion.source;
        }
    }
    taken_ += index;
    return static_cast<ssize_t>(index);
}

// An MPI's loop takes far longer than a poll, and MPICH's has a sched_yield. So the first read after a post polls for a
// little while. If that is in vain, as when the program tests between computations, later ones do so ever more rarely.
[[gnu::noinline]] void CompletionQueue::spin() {
    is_expecting_ = false;
    if (spins_to_skip_ != 0) {
        --spins_to_skip_;
        return;
    }
    const auto deadline = std::chrono::steady_clock::now() + longest_spin;
    do {
        for (unsigned poll = 0; poll < polls_between_clock_readings; ++poll) {
            if (waitable.progress(); taken_ != written_) {
                spin_backoff_ = 0;
                return;
            }
        }
    } while (std::chrono::steady_clock::now() < deadline);
    spins_to_skip_ = spin_backoff_;
    spin_backoff_ = std::min(2 * spin_backoff_ + 1, most_spins_skipped);
}

ssize_t CompletionQueue::read(void* entries, std::size_t count, fi_addr_t* sources) {
    waitable.progress();
    if (is_expecting_ && taken_ == written_) {
        spin();
    }
    return take(entries, count, sources);
}

ssize_t CompletionQueue::read_error(fi_cq_err_entry* entry, std::uint64_t) {
    const std::scoped_lock lock{mutex_};
    const Completion& failed = ring_[taken_ & mask_];
    if (taken_ == written_ || failed.error == 0) {
        return -FI_EAGAIN;
    }
    ++taken_;
    copy_fields(*entry, failed.entry);
    entry->olen = failed.overflow;
    entry->err = failed.error;
    entry->prov_errno = failed.status;
    last_error_text_.clear();
    if (failed.status < 0) {
        last_error_text_ = std::move(error_texts_.front());
        error_texts_.pop_front();
    }
    const std::size_t text_size = failed.status < 0 ? last_error_text_.size() + 1 : 0;
    // The struct has grown with the API: by err_data_size in 1.5, and by the source after it in 1.20.
    const std::uint32_t version = domain_->api_version();
    if (version >= FI_VERSION(1, 5) && entry->err_data_size != 0 && entry->err_data != nullptr) {
        std::snprintf(static_cast<char*>(entry->err_data), entry->err_data_size, "%s", last_error_text_.c_str());
        entry->err_data_size = std::min(entry->err_data_size, text_size);
    } else {
        entry->err_data = text_size != 0 ? last_error_text_.data() : nullptr;
        if (version >= FI_VERSION(1, 5)) {
            entry->err_data_size = text_size;
        }
    }
    if (version >= FI_VERSION(1, 20)) {
        std::memcpy(
            reinterpret_cast<std::byte*>(entry) + offsetof(fi_cq_err_entry, err_data_size) + sizeof(std::size_t),
            &failed.source, sizeof failed.source);
    }
    return 1;
}

bool CompletionQueue::is_empty() {
    const std::scoped_lock lock{mutex_};
    return taken_ == written_ && !has_overrun_;
}

// A threshold in `condition` is only a hint, as fi_cq(3) has it.
ssize_t CompletionQueue::wait_and_read(void* entries, std::size_t count, fi_addr_t* sources, const void*,
                                       int timeout_ms) {
    ssize_t result = -FI_EAGAIN;
    bool is_over = false;
    waitable.wait_until(
        [&] {
            return is_over =
                       is_over || (result = take(entries, count, sources)) != -FI_EAGAIN || signalled_.exchange(false);
        },
        timeout_ms);
    return result;
}

void CompletionQueue::signal() {
    signalled_ = true;
    waitable.wake();
}

bool CompletionQueue::try_wait() {
    return waitable.prepare_to_block([&] { return !is_empty() || signalled_.exchange(false); });
}

}  // namespace ferry::fi
