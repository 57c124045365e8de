#pragma once

namespace ferry::support {

/// Runs an action when its scope ends, in whatever way.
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
