#pragma once

#include <deque>

#include "base/link.hpp"
#include "base/ports.hpp"

namespace ferry::base {

/// A worker's links. One is made at first contact and lasts as long as the context, even once it has failed.
class Links {
public:
    Links(Worker& worker, Directory& directory, Ports& ports, Chores& chores)
        : worker_{worker}, directory_{directory}, ports_{ports}, chores_{chores} {}

    /// Null if there has been no contact.
    [[nodiscard, gnu::always_inline]] Link* find(ferry_peer peer) const {
        Link* link = first_to(peer.rank);
        while (link != nullptr && link->peer.worker != peer.worker) [[unlikely]] {
            link = link->sibling;
        }
        return link;
    }

    /// Null also if the key's rank is not the one by which its owner is known here.
    [[nodiscard, gnu::always_inline]] Link* find(const ferry_btl_key& key) const {
        Link* link = find(ferry_peer{key.rank, key.worker});
        return link != nullptr && link->owner == key.owner ? link : nullptr;
    }

    [[nodiscard, gnu::always_inline]] Link* first_to(std::uint32_t rank) const {
        return rank < ranks_ ? by_rank_[rank] : nullptr;
    }

    /// Connects if need be, and throws if that fails. A link that has failed since is returned as it is.
    Link& get(ferry_peer peer) {
        Link* link = find(peer);
        return link != nullptr ? *link : connect(peer);
    }
    Link& get(const ferry_btl_key& key) {
        Link* link = find(key);
        return link != nullptr ? *link : get_by_owner(key);
    }

    /// For one who waits for a peer's messages. If the peer is gone already, they may be here all the same, so its link
    /// is condemned in place of an exception.
    Link& listen_to(ferry_peer peer);

    /// For a worker that has contacted us through `port`. If it is gone already, the link has failed.
    Link& accept(std::string_view address, std::uint32_t worker, Port& port);

    /// While a worker's last callbacks run: what they posted would outlive it, so no link is found and none is made.
    void set_closed(bool closed) {
        closed_ = closed;
        ranks_ = closed ? 0 : by_rank_.size();
    }
    void check_open() const {
        if (closed_) {
            throw Error{FERRY_ERR_CANCELLED, "the worker is being destroyed"};
        }
    }

    /// Takes note of how connecting one of its lanes has gone.
    void reached(Link& link, const void* endpoint, ferry_status status);

    /// The link's lane to the NIC that is the key's atomic domain; null if there is none from here.
    Lane* atomic_lane(Link& link, const ferry_btl_key& key);

    /// From now on the link refuses everything. Progress then ends what is under way on it, and with `raise`
    /// tells the error handler.
    void condemn(Link& link, Error failure, bool raise) noexcept;
    /// Condemns it with the error that a call on it has just returned, and disconnects.
    void condemn(Link& link, ferry_status status) noexcept;

    /// Tells a peer that lives on that this side has given the link up, so that it does not wait in vain.
    static void disconnect(Link& link);

    /// Stops or resumes the delivery of its peer's messages, in the modules that can.
    static void pause(Link& link, bool paused);
    [[nodiscard]] bool any_condemned() const { return !condemned_.empty(); }
    /// Whether one that is condemned may still have messages in a module.
    [[nodiscard]] bool any_condemned_with_news() const {
        return std::ranges::any_of(condemned_,
                                   [](const Link* link) { return !link->heard_out || !link->other_lanes.empty(); });
    }
    [[nodiscard]] std::size_t condemned_count() const { return condemned_.size(); }
    /// The oldest; there must be one.
    Link& take_condemned() noexcept;
    /// For one whose burial could not be finished.
    void put_back(Link& link) noexcept;

    [[nodiscard]] std::deque<Link>& all() { return links_; }
    [[nodiscard]] Directory& directory() const { return directory_; }

private:
    Link& connect(ferry_peer peer);
    Link& get_by_owner(const ferry_btl_key& key);
    Link& add(ferry_peer peer, std::uint64_t owner);
    Link& add_failed(ferry_peer peer, std::uint64_t owner, const Error& failure);
    void publish(Link& link);
    Lane& add_lane(Link& link, const Contact& contact);
    void open_rails(Link& link, const Route& route);
    void choose_main_lane(Link& link);
    Lane open_lane(Link& link, const Contact& contact);

    std::size_t ranks_ = 0;  // by_rank_.size(), without the subtraction
    std::vector<Link*> by_rank_;
    // Failing a link must not need memory, so this has room for all, and there is an error in reserve.
    std::vector<Link*> condemned_;
    Error out_of_memory_{FERRY_ERR_RESOURCE, "the connection is broken: out of memory"};
    bool closed_ = false;
    Worker& worker_;
    Directory& directory_;
    Ports& ports_;
    Chores& chores_;
    std::deque<Link> links_;
    std::unordered_map<std::uint64_t, std::uint32_t> ranks_by_owner_;
};

/// "rank 3", or "worker 1 of rank 3".
std::string describe(ferry_peer peer);

}  // namespace ferry::base
