#pragma once

#include <array>
#include <optional>
#include <set>

#include "domain.hpp"

namespace ferry::fi {

using Name = std::array<unsigned char, FERRY_SHORT_ADDRESS>;
static_assert(sizeof(Name) <= FI_NAME_MAX, "MPICH and Open MPI 4 have room for no more");

/// A table of names. FI_AV_MAP is the same table.
class AddressVector final : public Object<fid_av> {
public:
    AddressVector(Domain& domain, fi_av_attr& attributes, void* context);

    [[nodiscard]] const Domain& domain() const { return *domain_; }

    int insert(const void* names, std::size_t count, fi_addr_t* addresses, std::uint64_t flags, void* context);
    void remove(const fi_addr_t* addresses, std::size_t count, std::uint64_t flags);
    void look_up(fi_addr_t address, void* name, std::size_t* size);

private:
    friend class Peers;

    fi_addr_t add(const Name& name);

    Use<Domain> domain_;
    OptionalMutex mutex_;
    std::vector<std::optional<Name>> names_;
    std::set<fi_addr_t> free_;
    std::atomic<std::uint64_t> version_{0};  // rises with each change
    std::uint64_t rewritten_at_ = 0;         // the latest version that did not only append
};

/// One endpoint's translation between an address vector and the ranks of its context.
class Peers {
public:
    Peers(AddressVector& vector, ferry_context& context) : vector_{use(vector)}, context_{context} {}

    struct Peer {
        [[nodiscard]] ferry_peer id() const { return {rank, 0}; }

        std::uint32_t rank = no_rank;
        bool is_connected = false;
    };

    /// Valid until the next call.
    [[gnu::always_inline]] Peer& at(fi_addr_t address) {
        follow_vector();
        require(address < peers_.size() && peers_[address].rank != no_rank, FI_EINVAL,
                "the address is not in the address vector");
        return peers_[address];
    }

    /// FI_ADDR_NOTAVAIL if the vector does not have it.
    fi_addr_t address_of(ferry_peer peer) noexcept {
        try {
            follow_vector();
        } catch (const std::exception&) {
            result_of_exception();
        }
        return peer.rank < addresses_.size() ? addresses_[peer.rank] : FI_ADDR_NOTAVAIL;
    }

private:
    static constexpr std::uint32_t no_rank = UINT32_MAX;

    [[gnu::always_inline]] void follow_vector() {
        if (version_ != vector_->version_.load(std::memory_order_relaxed)) [[unlikely]] {
            update();
        }
    }
    void update();

    Use<AddressVector> vector_;
    std::uint64_t version_ = 0;
    std::vector<Peer> peers_;           // by address
    std::vector<fi_addr_t> addresses_;  // by rank
    ferry_context& context_;
};

}  // namespace ferry::fi
