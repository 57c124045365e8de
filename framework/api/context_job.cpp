// How a context joins its job. The ranks of a small job exchange their addresses at the start, and agree on the fewest
// networks that join them. Those of a large one open all networks, and fetch an address at first contact.
#include <fmt/ranges.h>

#include "api/context.hpp"
#include "support/packing.hpp"
#include "support/text.hpp"

using namespace ferry;
using support::error;

namespace {

constexpr std::size_t longest_reason = 4096;

/// What a rank tells the others of its start. One that has failed takes part too, so that they learn why.
struct Announcement {
    static Announcement decode(std::string_view bytes) {
        support::Unpacker fields{bytes};
        return {fields.value<std::uint64_t>(), fields.value<std::uint8_t>() != 0, fields.value<std::uint8_t>() != 0,
                std::string{fields.text()}};
    }

    [[nodiscard]] std::string encode() const {
        support::Packer fields;
        fields.value(warnings);
        fields.value(static_cast<std::uint8_t>(left_network_closed));
        fields.value(static_cast<std::uint8_t>(failed));
        fields.text(text);
        return fields.bytes();
    }

    [[nodiscard]] const std::string& address_of(std::uint32_t rank) const {
        if (failed) {
            throw error(FERRY_ERR_PEER_FAILED, "rank {} could not start: {}", rank, text);
        }
        return text;
    }

    std::uint64_t warnings;  // their digest
    bool left_network_closed;
    bool failed;
    std::string text;  // the address, or why it failed
};

}  // namespace

// Networks are slow to open and take memory, so the first attempt leaves closed those that the job seems not to need.
void ferry_context::start(const ferry_context_options& options, const mca::Inputs& inputs) {
    bootstrap::Job layout = job();
    if (!open(options, inputs, layout)) {
        log_.note("the open components do not connect all ranks, so all networks are opened");
        tear_down();
        layout.needs_network = true;
        open(options, inputs, layout);
    }
    detect_oversubscription();
    fork_watch_.emplace(*this);
}

ferry_context::Joining ferry_context::joining() const {
    const std::uint32_t limit = plugins_ ? plugins_->settings().exchange_limit : base::default_exchange_limit;
    if (job().size == 1) {
        return Joining::by_program;
    }
    if (bootstrap_->has_lookup() &&
        (!bootstrap_->is_launcher() || (job().size > limit && job().local_size != job().size))) {
        return Joining::by_lookup;
    }
    return bootstrap_->has_collectives() ? Joining::by_exchange : Joining::by_program;
}

// False if networks were left closed, and turn out to be needed.
bool ferry_context::open(const ferry_context_options& options, const mca::Inputs& inputs,
                         const bootstrap::Job& layout) {
    log_.hold_warnings();
    std::optional<Error> failure;
    if (const ferry_status status = support::guard([&] { set_up(options, inputs, layout); }); status < 0) {
        failure.emplace(status, support::last_error());
    }
    const Joining way = joining();
    const std::string announcement =
        Announcement{support::digest(fmt::to_string(fmt::join(log_.held_warnings(), "\n"))),
                     modules_.left_network_closed(), failure.has_value(),
                     failure ? std::string{failure->what()}.substr(0, longest_reason) : address()}
            .encode();
    bool any_closed = job().size > 1 && modules_.left_network_closed();
    const ferry_status status = support::guard([&] {
        if (way == Joining::by_exchange) {
            any_closed = exchange_addresses(announcement);
        } else if (way == Joining::by_lookup && bootstrap_->is_launcher()) {
            publish_address(announcement);
        }
    });
    if (status < 0 && !failure) {
        failure.emplace(status, support::last_error());
    }
    log_.release_warnings(true);
    if (failure) {
        throw Error{*failure};
    }
    if (way == Joining::by_exchange) {
        return (!any_closed && !bootstrap_->is_launcher()) || confirm_routes(any_closed);
    }
    if (way == Joining::by_lookup && bootstrap_->is_launcher()) {
        start_own_worker();
    }
    const auto reaches_others = [](const auto& module) { return module->operations.reach != FERRY_BTL_PROCESS; };
    return !any_closed || std::ranges::any_of(modules_.all(), reaches_others);
}

// Returns whether any rank has left a network closed. Warnings that ranks share are said by the lowest of them.
bool ferry_context::exchange_addresses(const std::string& announcement) {
    const Announcement own = Announcement::decode(announcement);
    std::vector<Announcement> all;
    std::ranges::transform(bootstrap::allgather_strings(*bootstrap_, announcement, idle_without_worker()),
                           std::back_inserter(all), Announcement::decode);
    log_.release_warnings(std::ranges::find(all, own.warnings, &Announcement::warnings) - all.begin() == job().rank);
    for (std::uint32_t rank = 0; rank < all.size() && !own.failed; ++rank) {
        if (directory_->add(all[rank].address_of(rank)) != rank) {
            throw error(FERRY_ERR_ARGUMENT,
                        "the process at index {} of the bootstrap's allgather has another rank or job id", rank);
        }
    }
    return std::ranges::any_of(all, &Announcement::left_network_closed);
}

// A rank says its warnings unless the rank before it has the same.
void ferry_context::publish_address(const std::string& announcement) {
    bootstrap_->publish(announcement, idle_without_worker());
    if (job().rank != 0 && !log_.held_warnings().empty() && plugins_) {
        const std::string before = bootstrap_->look_up(job().rank - 1, plugins_->settings().peer_timeout);
        log_.release_warnings(Announcement::decode(before).warnings != Announcement::decode(announcement).warnings);
    }
}

std::string ferry_context::look_up_address(std::uint32_t rank) const {
    const std::string found = bootstrap_->look_up(rank, plugins_->settings().peer_timeout);
    return bootstrap_->is_launcher() ? Announcement::decode(found).address_of(rank) : wireup::address_from_any(found);
}

// Reaching is taken to be transitive, so each rank tries only the two beside it. Across nodes that holds only if one
// network joins them all. If the ranks have no routes to each other, their collectives stay with the launcher.
bool ferry_context::confirm_routes(bool any_closed) {
    struct Reach {
        bool with_what_is_open;
        bool as_required;
    };
    const std::uint32_t size = job().size;
    const auto reaches = [&](kit::BtlFlags required, ferry_btl_reach least) {
        return directory_->try_to_reach((job().rank + 1) % size, required, least) == FERRY_DONE &&
               (size == 2 || directory_->try_to_reach((job().rank + size - 1) % size, required, least) == FERRY_DONE);
    };
    const bool as_required = reaches(plugins_->settings().required, FERRY_BTL_PROCESS);
    const bool on_one_node = job().local_size == size;
    const Reach mine{!any_closed || (on_one_node ? as_required || reaches({}, FERRY_BTL_PROCESS)
                                                 : reaches(plugins_->settings().required, FERRY_BTL_NETWORK)),
                     as_required};
    std::vector<Reach> all(size);
    bootstrap_->allgather(kit::bytes_of(mine), reinterpret_cast<std::byte*>(all.data()), bootstrap::blocking_idle());
    const bool suffices = std::ranges::all_of(all, &Reach::with_what_is_open);
    if (suffices && bootstrap_->is_launcher() && std::ranges::all_of(all, &Reach::as_required)) {
        start_own_worker();
    }
    return suffices;
}

void ferry_context::start_own_worker() {
    own_worker_ = workers_.back().get();
    own_worker_->try_acquire(FERRY_WORKER_HOST_ONLY);
    // Its collectives report the failures that matter.
    own_worker_->core.set_error_handler([](void*, ferry_peer, ferry_status, const char*) {}, nullptr);
}

void ferry_context::detect_oversubscription() {
    const wireup::Address own = directory_->address_of(job().rank);
    std::uint32_t workers = 0;
    support::Processors usable;
    for (const wireup::Address& neighbour : directory_->addresses()) {
        if (neighbour.node == own.node) {
            workers += neighbour.workers;
            usable.merge(support::parse_processors(neighbour.processors));
        }
    }
    auto processors = static_cast<double>(usable.size());
    // Without their addresses, the neighbours are taken to be like this rank, and to be spread over the whole node.
    if (joining() == Joining::by_lookup && job().local_size > 1) {
        workers = own.workers * job().local_size;
        processors = std::thread::hardware_concurrency();
    }
    processors = std::min(processors, support::cpu_quota().value_or(processors));
    const bool oversubscribed = workers > std::max(processors, 1.0);
    for (const auto& worker : workers_) {
        worker->waiter.set_oversubscribed(oversubscribed);
    }
    log_.note(fmt::format("this node has {} workers on {:g} usable processors, so waiting {}", workers, processors,
                          oversubscribed ? "yields at once" : "spins first"));
}
