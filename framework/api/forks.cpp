#include "api/forks.hpp"

#include <pthread.h>

#include <cstdlib>

#include "api/context.hpp"
#include "support/process_wide.hpp"

namespace ferry::api {
namespace {

struct Watched {
    std::mutex mutex;
    std::vector<ferry_context*> contexts;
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
        context->heap().before_fork();
    }
}

void after_fork_in_parent() {
    for (ferry_context* context : watched().contexts) {
        context->heap().after_fork_in_parent();
    }
    watched().mutex.unlock();
    support::after_fork_in_parent();
}

void after_fork_in_child() {
    Watched& all = watched();
    // PMIx keeps its parent's connection even after the last context has ended.
    all.child_of_rank =
        all.child_of_rank || !all.contexts.empty() || (all.had_context && std::getenv("PMIX_RANK") != nullptr);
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
