#pragma once

#include <cstdio>
#include <deque>

#include "waitable.hpp"

namespace ferry::fi {

struct Completion {
    fi_cq_tagged_entry entry;
    fi_addr_t source = FI_ADDR_NOTAVAIL;
    int error = 0;
    ferry_status status = FERRY_DONE;  // if it is an error, that has a text
    std::size_t overflow = 0;          // the bytes that a receive has lost
};

/// Copies the fields that a format has, each of which is the start of the longest. They go one by one, since a wider
/// load would have to wait for the stores before it, and one of those may be a message's.
template <class Format>
[[gnu::always_inline]] inline void copy_fields(Format& to, const fi_cq_tagged_entry& from) {
    to.op_context = from.op_context;
    if constexpr (sizeof(Format) >= sizeof(fi_cq_msg_entry)) {
        to.flags = from.flags;
        to.len = from.len;
    }
    if constexpr (sizeof(Format) >= sizeof(fi_cq_data_entry)) {
        to.buf = from.buf;
        to.data = from.data;
    }
    if constexpr (sizeof(Format) >= sizeof(fi_cq_tagged_entry)) {
        to.tag = from.tag;
    }
}

/// The entry for fi_cq_strerror() and fi_eq_strerror().
template <class Fid>
const char* describe_error(Fid*, int status, const void* error_data, char* text, std::size_t size) noexcept {
    const char* const whole = error_data != nullptr ? static_cast<const char*>(error_data)
                                                    : ferry_status_name(static_cast<ferry_status>(status));
    if (text == nullptr || size == 0) {
        return whole;
    }
    std::snprintf(text, size, "%s", whole);
    return text;
}

/// It grows as needed, and keeps errors in their place among the other completions.
class CompletionQueue final : public Object<fid_cq> {
public:
    CompletionQueue(Domain& domain, fi_cq_attr& attributes, void* context);

    [[nodiscard]] const Domain& domain() const { return *domain_; }

    [[gnu::always_inline]] void write(const Completion& completion) noexcept {
        const std::scoped_lock lock{mutex_};
        append(completion);
    }
    /// For one whose status is an error.
    void write(const Completion& completion, const char* text) noexcept;

    /// For an operation that has been posted, and that the program may be about to wait for.
    void expect_completion() {
        if (!mutex_.is_needed()) {
            is_expecting_ = true;
        }
    }

    ssize_t read(void* entries, std::size_t count, fi_addr_t* sources);
    ssize_t read_error(fi_cq_err_entry* entry, std::uint64_t flags);
    ssize_t wait_and_read(void* entries, std::size_t count, fi_addr_t* sources, const void* condition, int timeout_ms);
    void signal();
    bool try_wait();
    int control(int command, void* argument) const { return waitable.control(command, argument); }

    Waitable waitable;

private:
    [[gnu::always_inline]] bool append(const Completion& completion) noexcept {
        if (written_ - taken_ > mask_ && !grow()) [[unlikely]] {
            return false;
        }
        Completion& slot = ring_[written_++ & mask_];
        copy_fields(slot.entry, completion.entry);
        slot.source = completion.source;
        slot.error = completion.error;
        slot.status = completion.status;
        slot.overflow = completion.overflow;
        waitable.wake();
        return true;
    }
    void spin();
    bool grow() noexcept;
    ssize_t take(void* entries, std::size_t count, fi_addr_t* sources);
    bool is_empty();

    OptionalMutex mutex_;
    std::vector<Completion> ring_ = std::vector<Completion>(64);
    std::size_t mask_ = ring_.size() - 1;
    std::size_t written_ = 0;
    std::size_t taken_ = 0;
    fi_cq_format format_;
    bool has_overrun_ = false;
    bool is_expecting_ = false;
    unsigned spins_to_skip_ = 0;
    unsigned spin_backoff_ = 0;
    std::atomic<bool> signalled_{false};
    std::deque<std::string> error_texts_;
    std::string last_error_text_;  // lent to the program
    Use<Domain> domain_;
};

}  // namespace ferry::fi
