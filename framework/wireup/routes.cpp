// How the directory chooses the modules that reach a process.
#include <algorithm>
#include <cstring>

#include <fmt/ranges.h>

#include "support/error.hpp"
#include "support/text.hpp"
#include "wireup/directory.hpp"

namespace ferry::wireup {
namespace {

using base::Modules;
using support::error;

bool within_reach(const Module& module, const Address& own, const Address& peer) {
    const std::uint32_t reach = module.operations.reach;
    return reach == FERRY_BTL_NETWORK || (reach == FERRY_BTL_NODE ? peer.node == own.node : peer.id == own.id);
}

const Address::Entry* entry_for(const Module& module, const Address& peer) {
    const auto found = std::ranges::find(peer.modules, module.component, &Address::Entry::component);
    return found != peer.modules.end() ? &*found : nullptr;
}

kit::BtlFlags native_flags(const EndpointConfig& config) {
    kit::BtlFlags flags = kit::flags_of(config.capabilities);
    if (config.put.memory == 0) {
        flags = flags.without(FERRY_BTL_PUT);
    }
    if (config.get.memory == 0) {
        flags = flags.without(FERRY_BTL_GET);
    }
    if (config.remote != FERRY_REMOTE_NATIVE) {
        flags = flags.without(FERRY_BTL_RDMA_REMOTE_COMPLETION);
    }
    return flags;
}

// Leaves room for the digest, and takes away the operations whose data would bypass it.
void restrict_to_checked_messages(Capabilities& capabilities) {
    if (capabilities.max_send_size < FERRY_BTL_MIN_SEND_SIZE + checksum_size) {
        throw error(FERRY_ERR_UNREACHABLE, "btl_base_checksum needs a max_send_size of at least {}",
                    FERRY_BTL_MIN_SEND_SIZE + checksum_size);
    }
    capabilities.max_send_size -= checksum_size;
    capabilities.flags &= FERRY_BTL_SEND;
}

// A dead peer or a passing shortage must not make the route fall back on a slower module for good.
bool is_final(const Error& problem) {
    return problem.status() == FERRY_ERR_PEER_FAILED || problem.status() == FERRY_ERR_RESOURCE;
}

std::vector<std::vector<const Module*>> by_component(const Modules& modules) {
    std::vector<std::vector<const Module*>> groups;
    for (const auto& module : modules.all()) {
        if (groups.empty() || groups.back().front()->component != module->component) {
            groups.emplace_back();
        }
        groups.back().push_back(module.get());
    }
    return groups;
}

std::string why_it_lost(const Module& loser, const Module& winner) {
    const Capabilities& own = loser.capabilities;
    const Capabilities& best = winner.capabilities;
    if (own.exclusivity != best.exclusivity) {
        return fmt::format("its exclusivity {} is below the {} of {}", own.exclusivity, best.exclusivity,
                           winner.name());
    }
    return fmt::format("its exclusivity equals that of {}, and neither its latency nor its bandwidth is better",
                       winner.name());
}

}  // namespace

// Replaces a short address by the whole. The lock is free meanwhile, so that other workers can go on.
void Directory::resolve(Process& process, std::unique_lock<std::mutex>& lock) {
    std::string& address = process.address_;
    if (!ShortAddress::is_one(address)) {
        return;
    }
    const ShortAddress known = ShortAddress::decode(address);
    lock.unlock();
    std::string whole;
    const ferry_status status = support::guard([&] { whole = known.resolve(settings_.peer_timeout); });
    lock.lock();
    if (ShortAddress::is_one(address) && status < 0) {
        throw error(status, "cannot connect to rank {}: {}", process.rank, support::last_error());
    }
    if (ShortAddress::is_one(address)) {
        note_kind_of(whole);
        address = std::move(whole);
    }
}

Address Directory::whole_address_of(Process& process) {
    std::unique_lock lock{mutex_};
    resolve(process, lock);
    return process.decoded();
}

const Route& Directory::route(Process& process) {
    const std::uint32_t rank = process.rank;
    std::unique_lock lock{mutex_};
    resolve(process, lock);
    if (process.route_) {
        return *process.route_;
    }

    Address peer = Address::decode(process.address_);
    std::vector<const Attachment*> chosen;
    std::vector<std::string> outcomes;
    for (const std::vector<const Module*>& group : by_component(modules_)) {
        const Module& module = *group.front();
        const std::string name = group.size() == 1 ? module.name() : module.component;
        try {
            check_reach(module, peer);
            if (!chosen.empty()) {
                throw Error{FERRY_ERR_UNREACHABLE, why_it_lost(module, *chosen.front()->module)};
            }
            chosen = pair_up(process, peer, group, settings_.required);
            for (const Attachment* attachment : chosen) {
                outcomes.push_back(attachment == chosen.front()
                                       ? fmt::format("{}: chosen, with exclusivity {}", attachment->module->name(),
                                                     module.capabilities.exclusivity)
                                       : attachment->module->name() + ": a further rail");
            }
        } catch (const Error& problem) {
            if (is_final(problem)) {
                throw error(problem.status(), "cannot connect to rank {} through {}: {}", rank, name, problem.what());
            }
            outcomes.push_back(fmt::format("{}: {}", name, problem.what()));
        }
    }
    for (const base::UnusedComponent& each : modules_.unused()) {
        outcomes.push_back(fmt::format("{}: {}", each.component, each.reason));
    }
    const std::string listed = fmt::to_string(fmt::join(outcomes, "\n  "));
    if (chosen.empty()) {
        throw error(FERRY_ERR_UNREACHABLE, "no component reaches rank {} on {} from rank {} on {}:\n  {}", rank,
                    peer.host, own_.rank, own_.host, listed);
    }

    const std::string explanation = fmt::to_string(fmt::join(outcomes, "\n"));
    const auto known = std::ranges::find(explanations_, explanation);
    process.route_ = std::make_unique<Route>(
        Route{rank,
              std::move(peer),
              *chosen.front(),
              {chosen.begin() + 1, chosen.end()},
              known != explanations_.end() ? &*known : &explanations_.emplace_back(explanation)});
    std::string{}.swap(process.address_);
    lock.unlock();
    log_.note(fmt::format("route to rank {}:\n  {}", rank, listed));
    return *process.route_;
}

ferry_status Directory::try_to_reach(std::uint32_t rank, kit::BtlFlags required, ferry_btl_reach least) {
    const Address peer = address_of(rank);
    const std::scoped_lock lock{mutex_};
    for (const auto& module : modules_.all()) {
        for (std::uint32_t index = 0; index < peer.modules.size(); ++index) {
            if (peer.modules[index].component == module->component && module->operations.reach >= least &&
                within_reach(*module, own_, peer)) {
                if (const ferry_status status = support::guard([&] { attach(peer, *module, index, required); });
                    status == FERRY_DONE || status == FERRY_ERR_PEER_FAILED) {
                    return status;
                }
            }
        }
    }
    return FERRY_ERR_UNREACHABLE;
}

void Directory::check_reach(const Module& module, const Address& peer) const {
    if (!within_reach(module, own_, peer)) {
        throw Error{FERRY_ERR_UNREACHABLE, module.operations.reach == FERRY_BTL_NODE
                                               ? "it reaches only this node"
                                               : "it reaches only this process's own context"};
    }
    if (entry_for(module, peer) == nullptr) {
        throw error(FERRY_ERR_UNREACHABLE, "the peer does not have it");
    }
}

// Pairs each of the peer's modules with the one of ours that has the lowest latency to it, or among equals the fastest
// and then the least used. The fastest pair comes first.
std::vector<const Attachment*> Directory::pair_up(Process& process, const Address& peer,
                                                  std::span<const Module* const> modules, kit::BtlFlags required) {
    std::vector<const Attachment*> pairs;
    std::vector<std::string> reasons;
    const auto cost = [&](const Attachment& attachment) {
        return std::tuple{attachment.config->capabilities.latency, ~attachment.config->capabilities.bandwidth,
                          std::ranges::count(pairs, attachment.module, &Attachment::module)};
    };
    for (std::uint32_t index = 0; index < peer.modules.size(); ++index) {
        std::optional<Candidate> best;
        for (const Module* module :
             modules.first(peer.modules[index].component == modules.front()->component ? modules.size() : 0)) {
            try {
                Candidate candidate = attach(peer, *module, index, required);
                if (!best || cost(candidate.attachment) < cost(best->attachment)) {
                    best = std::move(candidate);
                }
            } catch (const Error& problem) {
                if (is_final(problem)) {
                    throw;
                }
                reasons.push_back(modules.size() == 1 ? problem.what()
                                                      : "from " + module->device + ", " + problem.what());
            }
        }
        if (best && (pairs.empty() || pairs.front()->config->interchangeable_with(*best->attachment.config))) {
            pairs.push_back(&keep(process, std::move(*best)));
        }
    }
    if (pairs.empty()) {
        reasons.erase(std::ranges::unique(reasons).begin(), reasons.end());
        throw Error{FERRY_ERR_UNREACHABLE, fmt::to_string(fmt::join(reasons, "; "))};
    }
    std::ranges::sort(pairs, {}, [](const Attachment* attachment) {
        const Capabilities& shared = attachment->config->capabilities;
        return std::tuple{~shared.bandwidth, shared.latency, attachment->module->index, attachment->peer_module};
    });
    return pairs;
}

const Attachment& Directory::keep(Process& process, Candidate candidate) {
    Attachment& attachment = process.attachments_.emplace_back(candidate.attachment);
    attachment.remote = candidate.owned.release();
    return attachment;
}

Directory::Candidate Directory::attach(const Address& peer, const Module& module, std::uint32_t peer_module,
                                       kit::BtlFlags required) {
    const Address::Entry& entry = peer.modules[peer_module];
    if (((module.capabilities.flags ^ entry.capabilities.flags) & FERRY_BTL_SEND) != 0) {
        throw error(FERRY_ERR_UNREACHABLE, "only one side has send in btl_{}_flags; set it to the same value on both",
                    module.component);
    }
    if (peer.checksums != settings_.checksum) {
        throw error(FERRY_ERR_UNREACHABLE, "only one side has btl_base_checksum; set it to the same value on both");
    }
    Capabilities capabilities = base::shared_by(module.capabilities, entry.capabilities);
    void* remote = nullptr;
    support::check(
        module.operations.attach(module.handle, entry.bytes.data(), entry.bytes.size(), &capabilities, &remote));
    std::unique_ptr<void, Detach> attached{remote, {&module}};
    if (settings_.checksum) {
        restrict_to_checked_messages(capabilities);
    }
    const EndpointConfig config{base::normalized(capabilities), peer.flush_target && own_.flush_target, entry.is_late};
    if (const kit::BtlFlags missing = required.without(native_flags(config)); !missing.empty()) {
        throw error(FERRY_ERR_UNREACHABLE, "btl_base_require asks for native {}, which it lacks",
                    mca::format_flags(base::flag_names(), missing.bits()));
    }
    return {{&module, nullptr, &intern(config), peer_module, entry.key_offset}, std::move(attached)};
}

const EndpointConfig& Directory::intern(const EndpointConfig& config) {
    static_assert(std::has_unique_object_representations_v<Capabilities>);
    const auto known = std::ranges::find_if(configs_, [&](const EndpointConfig& other) {
        return other.remote == config.remote && other.unusable_keys == config.unusable_keys &&
               std::memcmp(&other.capabilities, &config.capabilities, sizeof(Capabilities)) == 0;
    });
    return known != configs_.end() ? *known : configs_.emplace_back(config);
}

const Attachment& Directory::attachment_through(Process& process, const Module& module) {
    const Address& peer = route(process).address;
    const std::scoped_lock lock{mutex_};
    check_reach(module, peer);
    const auto known = std::ranges::find(process.attachments_, &module, &Attachment::module);
    return known != process.attachments_.end() ? *known : *pair_up(process, peer, std::array{&module}, {}).front();
}

const Attachment* Directory::atomic_attachment(Process& process, const ferry_btl_key& key) {
    const Address& peer = route(process).address;
    const std::uint32_t peer_module = key.atomic_domain - 1U;
    if (peer_module >= peer.modules.size()) {
        throw error(FERRY_ERR_BAD_KEY, "the key names an atomic domain that rank {} does not have", process.rank);
    }
    const std::scoped_lock lock{mutex_};
    if (const auto known = std::ranges::find(process.attachments_, peer_module, &Attachment::peer_module);
        known != process.attachments_.end()) {
        return &*known;
    }
    for (const auto& module : modules_.all()) {
        if (module->component == peer.modules[peer_module].component && within_reach(*module, own_, peer) &&
            support::guard([&] { keep(process, attach(peer, *module, peer_module, {})); }) == FERRY_DONE) {
            return &process.attachments_.back();
        }
    }
    return nullptr;
}

std::uint8_t Directory::choose_atomic_domain(const ferry_btl_key& draft) const {
    const std::scoped_lock lock{mutex_};
    return settings_.checksum ? 0 : kinds_.choose_atomic_domain(modules_, draft);
}

}  // namespace ferry::wireup
