// A child of fork() inherits contexts whose memory and connections are still its parent's.
#pragma once

#include <ferry/ferry.h>

namespace ferry::api {

/// While it lives, a child of this process calls the context's disown().
class ForkWatch {
public:
    explicit ForkWatch(ferry_context& context);
    ForkWatch(const ForkWatch&) = delete;
    ForkWatch& operator=(const ForkWatch&) = delete;
    ~ForkWatch();

private:
    ferry_context& context_;
};

/// The error for a call on what was inherited.
ferry_status refuse_inherited() noexcept;

}  // namespace ferry::api
