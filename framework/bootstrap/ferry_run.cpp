#include "bootstrap/ferry_run.hpp"

#include <sys/prctl.h>

#include <algorithm>
#include <cstdlib>

#include <ferry/kit/posix.hpp>

#include "bootstrap/launcher_protocol.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace ferry::bootstrap {
namespace {

using support::error;

template <class Number>
Number number_from_environment(const char* variable) {
    const char* value = secure_getenv(variable);
    const std::string_view text = value != nullptr ? value : "";
    const std::optional<Number> number = support::parse_whole<Number>(text);
    if (!number) {
        throw error(FERRY_ERR_CONFIGURATION, "{} is '{}', not the number that ferry_run set", variable, text);
    }
    return *number;
}

class FerryRunBootstrap final : public Bootstrap {
public:
    FerryRunBootstrap(Job job, std::string_view socket_name) : Bootstrap{job} {
        const kit::SocketName name{socket_name};
        while (connect(socket_.get(), name.get(), name.length) != 0) {
            if (errno != EINTR) {
                throw error(
                    FERRY_ERR_UNREACHABLE,
                    "cannot reach ferry_run: {}. A rank must stay in its network namespace; to run alone, unset {}",
                    kit::errno_text(errno), launcher::socket_variable);
            }
        }
        ucred launcher{};
        socklen_t length = sizeof launcher;
        if (getsockopt(socket_.get(), SOL_SOCKET, SO_PEERCRED, &launcher, &length) == 0 && launcher.pid > 0) {
            // Lets the launcher's descendants, the other ranks, use CMA on this process under Yama. The rank sets it
            // itself, because the child of a wrapper script would not inherit it.
            prctl(PR_SET_PTRACER, launcher.pid, 0, 0, 0);
        }
        const launcher::Hello hello{launcher::version, job.rank,
                                    number_from_environment<std::uint64_t>(launcher::token_variable)};
        send_all(&hello, sizeof hello);
    }

    void allgather(std::span<const std::byte> mine, std::byte* all, const Idle& idle) override {
        if (mine.size() > launcher::largest_result / job().size) {
            throw error(FERRY_ERR_ARGUMENT,
                        "an all-gather of {} bytes from {} ranks exceeds ferry_run's limit of {} in all", mine.size(),
                        job().size, launcher::largest_result);
        }
        const launcher::Contribution header{mine.size()};
        send_all(&header, sizeof header);
        send_all(mine.data(), mine.size());
        launcher::Result result{};
        receive_all(&result, sizeof result, idle);
        if (result.status == FERRY_DONE && result.size == mine.size() * job().size) {
            receive_all(all, result.size, idle);
            return;
        }
        if (result.status >= 0 || result.status < FERRY_ERR_PROTOCOL || result.size > 4096) {
            throw error(FERRY_ERR_PROTOCOL, "ferry_run's answer is invalid; it may be from another release");
        }
        std::string reason(result.size, '\0');
        receive_all(reason.data(), reason.size(), idle);
        throw Error{static_cast<ferry_status>(result.status), reason};
    }

private:
    [[noreturn]] static void throw_launcher_gone() {
        throw error(FERRY_ERR_PEER_FAILED, "ferry_run has ended, or has refused this process");
    }

    void send_all(const void* data, std::size_t size) const {
        for (std::size_t done = 0; done < size;) {
            const ssize_t count = send(socket_.get(), static_cast<const char*>(data) + done, size - done, MSG_NOSIGNAL);
            if (count < 0 && errno != EINTR) {
                throw_launcher_gone();
            }
            done += count > 0 ? static_cast<std::size_t>(count) : 0;
        }
    }

    void receive_all(void* data, std::size_t size, const Idle& idle) const {
        for (std::size_t done = 0; done < size;) {
            const ssize_t count = recv(socket_.get(), static_cast<char*>(data) + done, size - done, MSG_DONTWAIT);
            if (count > 0) {
                done += static_cast<std::size_t>(count);
            } else if (count < 0 && (errno == EAGAIN || errno == EINTR)) {
                idle.wait_for(idle.arg, socket_.get());
            } else {
                throw_launcher_gone();
            }
        }
    }

    kit::Descriptor socket_{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot create a socket to ferry_run"};
};

}  // namespace

std::unique_ptr<Bootstrap> join_ferry_run() {
    const char* socket_name = secure_getenv(launcher::socket_variable);
    if (socket_name == nullptr) {
        return nullptr;
    }
    const auto rank = number_from_environment<std::uint32_t>(launcher::rank_variable);
    const auto size = number_from_environment<std::uint32_t>(launcher::size_variable);
    if (rank >= size) {
        throw error(FERRY_ERR_CONFIGURATION, "{} is {}, but {} is {}", launcher::rank_variable, rank,
                    launcher::size_variable, size);
    }
    const auto local_size = std::clamp(number_from_environment<std::uint32_t>(launcher::local_size_variable), 1U, size);
    const std::string_view name = socket_name;
    return std::make_unique<FerryRunBootstrap>(
        Job{rank, size, local_size, support::digest(name.substr(0, name.find('/'))), rank % local_size}, name);
}

}  // namespace ferry::bootstrap
