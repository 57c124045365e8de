#include <ferry/serialization.hpp>

#include "fuzz/targets.hpp"

namespace ferry::fuzz {
namespace {

struct Tree {
    void serialize(auto& archive) { archive(names, either, values, plain, branches, shared); }

    std::map<std::string, std::optional<std::int16_t>> names;
    std::variant<int, std::deque<std::string>> either;
    rma_vector<double> values;
    std::vector<std::uint32_t> plain;
    std::vector<Tree> branches;
    std::shared_ptr<std::string> shared;
};

Tree grown(const Context& context, int height) {
    Tree tree{{{"one", 1}, {"none", std::nullopt}},
              std::deque<std::string>{"a", "bc"},
              {context, 3, 0.5},
              {1, 2, 3, 4, 5, 6}};
    tree.shared = std::make_shared<std::string>("leaf");
    if (height != 0) {
        tree.branches.push_back(grown(context, height - 1));
    }
    return tree;
}

/// Keeps the chunks of its example open to reads.
struct Owner {
    Context context = quiet_context({{"btl", "self"}});
    Worker worker{context};
    OutgoingArchive example{worker, {16}, grown(context, 2)};
    Remote<> chunk = [&] {
        detail::ChunkRecord last{};
        std::memcpy(&last, example.message().last(sizeof last).data(), sizeof last);
        return last.source;
    }();
};

Owner& owner() {
    static Owner only;
    return only;
}

Inputs archives() { return {with_names(text_of(owner().example.message()), owner().chunk)}; }

bool accepts_archive(std::string_view input) {
    const std::string text = with_values(input, owner().chunk);
    std::vector<char> message{text.begin(), text.end()};
    if (message.size() >= sizeof(detail::ArchiveHeader)) {
        detail::seal(std::as_writable_bytes(std::span{message}));
    }
    return succeeds([&] {
        IncomingArchive incoming{owner().context, std::as_bytes(std::span{message})};
        incoming.fetch(owner().worker);
        static_cast<void>(incoming.load<Tree>());
    });
}

}  // namespace

const Target archive{"archive", archives, accepts_archive};

}  // namespace ferry::fuzz
