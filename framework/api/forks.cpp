#include "api/forks.hpp"

#include <pthread.h>

#include "api/context.hpp"
#include "support/mappings.hpp"
#include "support/process_wide.hpp"

namespace ferry::api {
namespace {

/// For a fork in a handler or callback. The child has no shared mappings, yet may read its message and return into the
/// poll. So it gets zeros in place of the rings, and a copy of that message.
class InterruptedPolls {
public:
    void add(const ferry_worker& worker) {
        if (rings_.empty()) {
            rings_ = support::mappings_in({0, UINTPTR_MAX});
            std::erase_if(rings_, [](const support::MappingInfo& mapping) {
                return !mapping.name.starts_with("/memfd:ferry-") || mapping.name.starts_with("/memfd:ferry-heap");
            });
        }
        const std::span<const std::byte> lent = worker.am_receiver.current_data();
        if (std::ranges::any_of(rings_, [&](const auto& ring) {
                return ring.range.contains(support::AddressRange::of(lent.data(), lent.size()));
            })) {
            messages_.emplace_back(const_cast<std::byte*>(lent.data()), std::vector(lent.begin(), lent.end()));
        }
    }

    void restore_in_child() const {
        for (const support::MappingInfo& ring : rings_) {
            std::ignore = mmap(reinterpret_cast<void*>(ring.range.start), ring.range.size(), PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE | MAP_NORESERVE, -1, 0);
        }
        for (const auto& [place, data] : messages_) {
            std::ranges::copy(data, place);
        }
    }

private:
    std::vector<support::MappingInfo> rings_;
    std::vector<std::pair<std::byte*, std::vector<std::byte>>> messages_;
};

struct Watched {
    std::mutex mutex;
    std::vector<ferry_context*> contexts;
    InterruptedPolls polls;
    bool had_context = false;
    bool child_of_rank = false;
};

// Never destroyed, since a static context may end later.
Watched& watched() {
    alignas(Watched) static std::array<std::byte, sizeof(Watched)> room;
    static Watched& all = *new (room.data()) Watched;
    return all;
}

void before_fork() {
    support::before_fork();
    watched().mutex.lock();
    for (ferry_context* context : watched().contexts) {
        for (const auto& worker : context->all_workers()) {
            if (worker->waiter.used_by_this_thread() && worker->core.is_polling()) {
                support::guard([&] { watched().polls.add(*worker); });
            }
        }
        context->heap().before_fork();
    }
}

void after_fork_in_parent() {
    for (ferry_context* context : watched().contexts) {
        context->heap().after_fork_in_parent();
    }
    watched().polls = {};
    watched().mutex.unlock();
    support::after_fork_in_parent();
}

void after_fork_in_child() {
    Watched& all = watched();
    all.child_of_rank = all.had_context;
    std::exchange(all.polls, {}).restore_in_child();
    for (ferry_context* context : all.contexts) {
        context->disown();
    }
    all.contexts.clear();
    all.mutex.unlock();
    support::after_fork_in_child();
}

// At load time, since a handler that is installed during another thread's fork() may miss it.
[[gnu::constructor]] void install_fork_handlers() {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

}  // namespace

ForkWatch::ForkWatch(ferry_context& context) : context_{context} {
    const std::scoped_lock lock{watched().mutex};
    watched().contexts.push_back(&context);
    watched().had_context = true;
}

ForkWatch::~ForkWatch() {
    const std::scoped_lock lock{watched().mutex};
    std::erase(watched().contexts, &context_);
    watched().contexts.shrink_to_fit();
}

bool is_child_of_rank() { return watched().child_of_rank; }

ferry_status refuse_inherited() noexcept {
    return support::publish_error(
        support::fail(FERRY_ERR_MISUSE,
                      "this was inherited through fork(), and belongs to the parent; create a context of your own"));
}

}  // namespace ferry::api
