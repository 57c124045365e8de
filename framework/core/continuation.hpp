#pragma once

#include <ferry/types.h>

namespace ferry::core {

/// An internal completion callback. The token that a module gets with an operation is one of these.
struct Continuation {
    /// With an error, the thread's last error explains it.
    void (*resume)(Continuation& self, ferry_status status) noexcept;
};

/// No-op callback for cancelled operations.
inline Continuation no_op{[](Continuation&, ferry_status) noexcept {}};

}  // namespace ferry::core
