#pragma once

namespace ferry::support {

/// A scope guard: runs an action when the scope ends, by return or by exception.
template <class Action>
class AtExit {
public:
    explicit AtExit(Action action) : action_{action} {}
    AtExit(const AtExit&) = delete;
    AtExit& operator=(const AtExit&) = delete;
    ~AtExit() { action_(); }

private:
    Action action_;
};

}  // namespace ferry::support
