// Messages between two workers, by puts alone.
//
// Each side has a block of registered memory. It holds the ring that the peer puts records into, and a second ring
// that is the source of this side's puts.
//
// Connecting: the first sender puts a connect request with its block's key into the peer's connect table. It repeats
// that until the peer puts a reply with its own key into the sender's block.
//
// Flow control: for each quarter of the ring that it has read, the reader puts a numbered credit into the writer's
// block. The writer takes credits strictly in order, so none is overwritten before it has been seen.
#pragma once

#include <ferry/kit/btl.hpp>
#include <ferry/kit/liveness.hpp>

#include "am/mailbox_module.hpp"
#include "am/sealed_record.hpp"
#include "core/core.hpp"

namespace ferry::am {

/// What a module with mailboxes adds to its address.
struct ConnectTable {
    static constexpr std::size_t slot_size = 4096;

    [[nodiscard]] std::size_t offset_of(std::uint32_t worker, std::uint64_t slot) const {
        return (worker * std::size_t{slots} + slot % slots) * slot_size;
    }

    ferry_btl_key key;
    std::uint32_t slots;  // per worker
    std::uint32_t ring_size;
    std::uint32_t key_offset;
    std::uint32_t alignment;
};

/// What all mailboxes of one module have in common.
struct MailboxModule {
    ferry_btl_operations inner;
    void* inner_module;
    MailboxResources resources;
    ConnectTable table;
    const base::Module* owner;
    std::string address{};
};

struct MailboxRemote {
    void* inner;
    const MailboxModule* wrapper;
    ConnectTable table;
    std::uint64_t put_limit;
};

class Mailbox : private core::Continuation {
public:
    /// With no link, it serves only to reject the peer.
    Mailbox(const MailboxRemote& remote, const ferry_btl_upcalls& upcalls, std::uint32_t own_worker,
            std::uint32_t peer_worker, void* link);
    Mailbox(const Mailbox&) = delete;
    Mailbox& operator=(const Mailbox&) = delete;
    ~Mailbox();

    ferry_status reserve(std::size_t size, void*& buffer);
    void commit(std::uint32_t tag, std::size_t size) { write(tag, std::as_bytes(std::span{outgoing_}).first(size)); }
    ferry_status send(std::uint32_t tag, kit::Bytes header, kit::Bytes data);
    ferry_status drain(void* token);
    void disconnect();
    void pause(bool paused) { paused_ = paused; }

    /// For the peer's connect request.
    void accept(const ferry_btl_key& peer_block);
    int progress();
    /// Repeats an unanswered connect request.
    void check();
    /// Delivers what has arrived, then makes the `failed` upcall.
    void fail(int finished, const char* reason);

    [[nodiscard]] const ferry_btl_operations& inner_operations() const { return remote_.wrapper->inner; }
    [[nodiscard]] void* link() const { return link_; }
    [[nodiscard]] const ferry_btl_upcalls& upcalls() const { return upcalls_; }
    [[nodiscard]] bool has_puts_in_flight() const { return puts_in_flight_ != 0; }

    void* inner = nullptr;  // the module's own endpoint

private:
    /// Bytes of our block that are to be put somewhere.
    struct PendingPut {
        std::size_t from = 0;
        std::size_t to = 0;
        std::size_t size = 0;
    };

    void open();
    void close() noexcept;
    ferry_status find_room(std::size_t size);
    void write(std::uint32_t tag, kit::Bytes payload);
    [[nodiscard]] SealedStream stream_at(std::size_t offset, std::size_t size) const {
        return {{block_ + offset, size}, alignment_};
    }
    [[nodiscard]] std::size_t credit_offset(std::size_t area, std::uint64_t number) const;
    bool issue(PendingPut& put, const ferry_btl_key& target);
    void issue_all();
    void start_connecting();
    void send_connect_request(std::uint64_t slot);
    int receive();
    int take_credits();
    ferry_status drain_inner(void* token) const;
    int finish_drains();
    void note_error(ferry_status status) noexcept;

    const MailboxRemote& remote_;
    const ferry_btl_upcalls& upcalls_;
    std::uint32_t own_worker_;
    std::uint32_t peer_worker_;
    void* link_;
    std::size_t ring_size_;
    std::size_t alignment_;

    std::byte* block_ = nullptr;  // made on first use
    memory::OwnedRegion region_;
    std::optional<ferry_btl_key> peer_block_;
    PendingPut request_;
    PendingPut reply_;
    PendingPut disconnect_;
    PendingPut records_;
    PendingPut credit_;
    std::size_t request_size_ = 0;
    kit::PeerClock clock_;
    std::optional<kit::Handshake> handshake_;  // from our first connect request
    bool accepted_ = false;

    std::uint64_t written_ = 0;  // positions in the two streams
    std::uint64_t issued_ = 0;
    std::uint64_t read_ = 0;
    std::uint64_t credits_taken_ = 0;
    std::uint64_t credits_given_ = 0;
    std::uint32_t puts_in_flight_ = 0;
    bool refused_ = false;
    bool paused_ = false;
    bool failed_ = false;
    std::optional<Error> error_;
    std::optional<kit::PeerClock::Duration> error_since_;
    bool error_is_final_ = false;
    std::vector<std::pair<void*, std::uint64_t>> drains_;  // each token, and the position that it waits for
    std::vector<std::uint64_t> outgoing_;
    std::vector<std::uint64_t> incoming_;
};

}  // namespace ferry::am
