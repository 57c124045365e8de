// What fork() does to contexts. The child gets a copy of each heap and none of ferry's descriptors or shared mappings,
// and the contexts that it inherits refuse its calls.
#pragma once

#include <ferry/ferry.h>

namespace ferry::api {

/// Registers a context with the fork handlers for as long as it lives.
class ForkWatch {
public:
    explicit ForkWatch(ferry_context& context);
    ForkWatch(const ForkWatch&) = delete;
    ForkWatch& operator=(const ForkWatch&) = delete;
    ~ForkWatch();

private:
    ferry_context& context_;
};

/// Whether this process is a child of one that had a context, and so is no rank of the launcher's job.
bool is_child_of_rank();

/// The error for a call on what was inherited.
ferry_status refuse_inherited() noexcept;

}  // namespace ferry::api
