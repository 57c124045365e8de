#pragma once

namespace ferry::support {

/// A scope guard: runs an action when the scope ends, by return or by exception.
template <class Action>
class ScopeExit {
public:
    explicit ScopeExit(Action action) : action_{action} {}
    ScopeExit(const ScopeExit&) = delete;
    ScopeExit& operator=(const ScopeExit&) = delete;
    ~ScopeExit() { action_(); }

private:
    Action action_;
};

}  // namespace ferry::support
