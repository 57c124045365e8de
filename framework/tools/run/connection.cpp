#include "tools/run/connection.hpp"

#include <array>

#include "support/packing.hpp"

namespace ferry::run {
namespace {

using bootstrap::launcher::Contribution;
using bootstrap::launcher::Hello;
using bootstrap::launcher::Result;

constexpr std::size_t payload_start = sizeof(Hello) + sizeof(Contribution);

}  // namespace

Answer make_answer(ferry_status status, const std::vector<std::string_view>& pieces) {
    Result result{status, 0};
    for (const std::string_view piece : pieces) {
        result.size += piece.size();
    }
    auto bytes = std::make_shared<std::string>(reinterpret_cast<const char*>(&result), sizeof result);
    bytes->reserve(sizeof result + result.size);
    for (const std::string_view piece : pieces) {
        bytes->append(piece);
    }
    return bytes;
}

void Connection::transfer() {
    if (answer_) {
        send();
    } else {
        receive();
    }
}

std::optional<Hello> Connection::hello() const {
    return input_.size() >= sizeof(Hello) ? std::optional{support::Unpacker{input_}.value<Hello>()} : std::nullopt;
}

std::optional<std::string_view> Connection::contribution() const {
    if (announced_size() != input_.size() - payload_start) {
        return std::nullopt;
    }
    return std::string_view{input_}.substr(payload_start);
}

void Connection::answer(Answer answer) {
    input_.resize(sizeof(Hello));
    input_.shrink_to_fit();
    answer_ = std::move(answer);
    sent_ = 0;
    send();
}

std::optional<std::uint64_t> Connection::announced_size() const {
    if (input_.size() < payload_start) {
        return std::nullopt;
    }
    return support::Unpacker{std::string_view{input_}.substr(sizeof(Hello))}.value<Contribution>().size;
}

void Connection::receive() {
    std::array<char, 65536> block;
    while (!closed()) {
        const ssize_t count = recv(socket_.get(), block.data(), block.size(), MSG_DONTWAIT);
        if (count < 0 && errno == EAGAIN) {
            return;
        }
        input_.append(block.data(), count > 0 ? static_cast<std::size_t>(count) : 0);
        const auto size = announced_size();
        if (count <= 0 || (size && (*size > largest_contribution_ || input_.size() - payload_start > *size))) {
            close();
        }
    }
}

void Connection::send() {
    const ssize_t count =
        ::send(socket_.get(), answer_->data() + sent_, answer_->size() - sent_, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count >= 0) {
        sent_ += static_cast<std::size_t>(count);
    } else if (errno != EAGAIN) {
        close();
    }
    if (sent_ == answer_->size()) {
        answer_.reset();
    }
}

}  // namespace ferry::run
