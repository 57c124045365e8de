// This process is rank 0, and its children are the other ranks. They have no launcher, so that it can kill them.
#pragma once

#include <csignal>

#include <ferry/kit/posix.hpp>

#include "harness/traffic.hpp"

namespace ferry::test {

inline constexpr HandlerId echo{1};  // replies to `answer` with the same bytes
inline constexpr HandlerId answer{2};
inline constexpr HandlerId leave{3};  // ends in good order
inline constexpr std::size_t window_size = 1 << 20;

std::string component_under_test();
Context make_context(Parameters parameters = {});

class Child {
public:
    using Action = std::function<void(Worker& worker, Rank parent)>;

    /// Must come before this process has a context. Once adopted, the child runs `action` and then serves.
    explicit Child(Action action = {}, const Parameters& parameters = {});
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;
    ~Child() { end(SIGKILL); }

    /// Exchanges addresses and keys. `tamper` may change the child's address on its way.
    Rank adopt(Context& context, const std::function<void(std::span<std::byte>)>& tamper = {});
    void stop() const;
    void resume() const;
    /// Sends the signal, unless it is 0, and returns when the child is gone.
    void end(int signal);

    Rank rank = 0;
    Remote<> heap;
    Remote<> host;
    Remote<std::uint64_t> counter;  // declared for add and compare-and-swap

private:
    kit::Descriptor socket_;
    pid_t pid_ = 0;
};

/// From now on, process_vm_readv and process_vm_writev fail in this process, as under Docker's default profile.
void deny_cma();

}  // namespace ferry::test
