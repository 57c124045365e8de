// A rank for the tests of ferry_run. It takes the steps that its arguments name, each with one operand, and
// on an error prints its status and text, and exits with 1.
#include <csignal>
#include <cstdio>
#include <fstream>
#include <map>

#include <ferry/kit/posix.hpp>

#include "bootstrap/bootstrap.hpp"
#include "bootstrap/launcher_protocol.hpp"
#include "mca/sources.hpp"
#include "support/error.hpp"

namespace {

using namespace ferry;
namespace launcher = bootstrap::launcher;

std::vector<std::unique_ptr<bootstrap::Bootstrap>> contexts;
std::vector<kit::Descriptor> raw_sockets;
std::size_t rounds = 0;

void require(bool holds, const char* otherwise) {
    if (!holds) {
        throw Error{FERRY_ERR_PROTOCOL, otherwise};
    }
}

std::string variable(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

void open_contexts(std::size_t count) {
    while (count-- > 0) {
        contexts.push_back(bootstrap::join_job(nullptr));
    }
}

// On each open context, with bytes that differ by round, rank and place.
void gather(std::size_t size) {
    for (const auto& context : contexts) {
        const auto byte_of = [round = ++rounds](std::size_t rank, std::size_t at) {
            return static_cast<std::byte>(round * 7 + rank * 13 + at % 251);
        };
        std::vector<std::byte> mine(size);
        std::vector<std::byte> all(size * context->job().size);
        for (std::size_t at = 0; at < size; ++at) {
            mine[at] = byte_of(context->job().rank, at);
        }
        context->allgather(mine, all.data(), bootstrap::blocking_idle());
        for (std::size_t at = 0; at < all.size(); ++at) {
            require(all[at] == byte_of(at / size, at % size), "the gathered bytes are wrong");
        }
    }
}

void print_error(const Error& error) {
    std::fputs(fmt::format("{}: {}\n", support::status_name(error.status()), error.what()).c_str(), stderr);
}

void try_gather(std::size_t size) {
    try {
        gather(size);
    } catch (const Error& error) {
        print_error(error);
    }
}

void cycle_contexts(std::size_t count, bool gathering) {
    while (count-- > 0) {
        open_contexts(1);
        if (gathering) {
            gather(8);
        }
        contexts.clear();
    }
}

void print_texts(const std::string& mine) {
    std::string line;
    for (const std::string& text : allgather_strings(*contexts.back(), mine, bootstrap::blocking_idle())) {
        line += "<" + text + ">";
    }
    std::puts(line.c_str());
}

void print_parameter(const std::string& name) {
    support::Log log;
    const mca::Parameter parameter = mca::read_sources({}, "etc", log).at(name);
    std::puts(fmt::format("{} from {}", parameter.value.text, parameter.source).c_str());
}

void await_file(const std::string& path) {
    while (access(path.c_str(), F_OK) != 0) {
        usleep(2000);
    }
}

// Prints who sent each SIGINT until a SIGUSR1, having made a file to show that it is ready.
void print_interrupts(const std::string& ready) {
    sigset_t awaited{};
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGINT);
    sigaddset(&awaited, SIGUSR1);
    sigprocmask(SIG_BLOCK, &awaited, nullptr);
    std::ofstream{ready}.flush();
    for (siginfo_t info{}; sigwaitinfo(&awaited, &info) == SIGINT;) {
        std::puts(info.si_code == SI_KERNEL ? "keyboard" : "process");
        std::fflush(stdout);
    }
}

// Connects as no context would. After half a Hello it stays connected; otherwise it waits to be turned away.
void misbehave(const std::string& how) {
    const kit::SocketName name{variable(launcher::socket_variable)};
    const int fd = raw_sockets.emplace_back(socket(AF_UNIX, SOCK_STREAM, 0), "socket").get();
    require(connect(fd, name.get(), name.length) == 0, "cannot connect");
    const auto rank = std::stoul(variable(how == "rank" ? launcher::size_variable : launcher::rank_variable));
    const struct {
        launcher::Hello hello;
        launcher::Contribution contribution;
    } message{{launcher::version + (how == "version" ? 1 : 0), static_cast<std::uint32_t>(rank),
               std::stoull(variable(launcher::token_variable)) + (how == "token" ? 1 : 0)},
              {how == "size" ? UINT64_MAX : 0}};
    send(fd, &message, how == "half" ? sizeof message.hello / 2 : sizeof message, MSG_NOSIGNAL);
    char answer = 0;
    require(how == "half" || recv(fd, &answer, 1, 0) <= 0, "the launcher answered");
}

void become_user(const std::string& id) {
    require(setuid(static_cast<uid_t>(std::stoul(id))) == 0, "cannot change the user");
}

}  // namespace

int main(int argc, char** argv) try {
    using Operand = const std::string&;
    const std::map<std::string, void (*)(Operand)> steps{
        {"open", [](Operand count) { open_contexts(std::stoul(count)); }},
        {"close", [](Operand count) { contexts.resize(contexts.size() - std::stoul(count)); }},
        {"gather", [](Operand size) { gather(std::stoul(size)); }},
        {"try-gather", [](Operand size) { try_gather(std::stoul(size)); }},
        {"cycle", [](Operand count) { cycle_contexts(std::stoul(count), true); }},
        {"cycle-silently", [](Operand count) { cycle_contexts(std::stoul(count), false); }},
        {"texts", print_texts},
        {"parameter", print_parameter},
        {"touch", [](Operand path) { std::ofstream{path}.flush(); }},
        {"await", await_file},
        {"interrupts", print_interrupts},
        {"misbehave", misbehave},
        {"user", become_user},
        {"exit", [](Operand status) { std::_Exit(std::stoi(status)); }},
    };
    for (int at = 1; at + 1 < argc; at += 2) {
        steps.at(argv[at])(argv[at + 1]);
    }
    return 0;
} catch (const Error& error) {
    print_error(error);
    return 1;
}
