// The table that wraps a module without send, and the port that watches the connect table.
#include "am/mailbox_module.hpp"

#include <bit>

#include "am/mailbox.hpp"

namespace ferry::am {
namespace {

using support::guard;

constexpr std::size_t largest_alignment = 64;
constexpr std::size_t ring_budget = std::size_t{1} << 20U;

template <class T>
T& as(void* handle) {
    return *static_cast<T*>(handle);
}

class MailboxPort {
public:
    MailboxPort(const MailboxModule& wrapper, std::uint32_t worker, const ferry_btl_upcalls& upcalls)
        : wrapper_{wrapper},
          worker_{worker},
          upcalls_{upcalls},
          inner_upcalls_{upcalls},
          last_requests_(wrapper.table.slots) {
        inner_upcalls_.accept = [](void*, const void*, std::size_t, std::uint32_t, void**) {
            return support::fail(FERRY_ERR_PROTOCOL, "this side does not use send");
        };
        inner_upcalls_.failed = [](void* mailbox, int finished, const char* reason) {
            guard([&] { as<Mailbox>(mailbox).fail(finished, reason); });
        };
        inner_upcalls_.introduce = [](void* link, void* introduction) {
            const Mailbox& mailbox = as<Mailbox>(link);
            return mailbox.link() != nullptr ? mailbox.upcalls().introduce(mailbox.link(), introduction) : 0;
        };
        // Success needs no action: until then the module refuses puts, and the mailbox retries them.
        inner_upcalls_.reached = [](void* mailbox, void*, ferry_status status) {
            if (status < 0) {
                guard([&] { as<Mailbox>(mailbox).fail(0, std::string{support::last_error()}.c_str()); });
            }
        };
        support::check(wrapper.inner.open_port(wrapper.inner_module, worker, &inner_upcalls_, &inner_));
    }
    MailboxPort(const MailboxPort&) = delete;
    MailboxPort& operator=(const MailboxPort&) = delete;
    ~MailboxPort() {
        wrapper_.inner.close_port(inner_);
        mailboxes_.clear();
        for (void* remote : rejected_) {
            wrapper_.owner->operations.detach(remote);
        }
    }

    Mailbox& connect(const MailboxRemote& remote, std::uint32_t worker, void* link) {
        mailboxes_.reserve(mailboxes_.size() + 1);
        auto mailbox = std::make_unique<Mailbox>(remote, upcalls_, worker_, worker, link);
        support::check(wrapper_.inner.connect(inner_, remote.inner, worker, mailbox.get(), &mailbox->inner));
        return *mailboxes_.emplace_back(std::move(mailbox));
    }

    int progress() noexcept {
        int events = wrapper_.inner.progress(inner_);
        guard([&] {
            events += read_request(next_slot_);
            next_slot_ = next_slot_ + 1 < wrapper_.table.slots ? next_slot_ + 1 : 0;
            // By index, because a handler may connect.
            for (std::size_t index = 0; index < mailboxes_.size(); ++index) {
                events += mailboxes_[index]->progress();
            }
        });
        return events;
    }

    ferry_status release(void* link) {
        const auto mailbox = std::ranges::find(mailboxes_, link, &Mailbox::link);
        if (mailbox == mailboxes_.end()) {
            return FERRY_DONE;
        }
        const ferry_status status =
            (*mailbox)->has_puts_in_flight() ? FERRY_RETRY : wrapper_.inner.release(inner_, mailbox->get());
        if (status == FERRY_DONE) {
            mailboxes_.erase(mailbox);
        }
        return status;
    }

    void watch(const ferry_btl_key* key, int watches) const { wrapper_.inner.watch(inner_, key, watches); }
    [[nodiscard]] int descriptor() const { return wrapper_.inner.descriptor(inner_); }
    [[nodiscard]] ferry_status arm() const { return wrapper_.inner.arm(inner_); }

    int check() noexcept {
        int events = 0;
        guard([&] {
            for (std::uint32_t slot = 0; slot < wrapper_.table.slots; ++slot) {
                events += read_request(slot);
            }
            for (const auto& mailbox : mailboxes_) {
                mailbox->check();
            }
        });
        return events + (wrapper_.inner.check != nullptr ? wrapper_.inner.check(inner_) : 0);
    }

private:
    int read_request(std::uint32_t slot) {
        auto* const table = reinterpret_cast<std::byte*>(wrapper_.table.key.address);
        const std::span<std::byte> bytes{table + wrapper_.table.offset_of(worker_, slot), ConnectTable::slot_size};
        const std::uint64_t seal =
            std::atomic_ref{*reinterpret_cast<std::uint64_t*>(bytes.data() + 8)}.load(std::memory_order_acquire);
        if (seal == last_requests_[slot]) [[likely]] {
            return 0;
        }
        const auto request = SealedStream{bytes, wrapper_.table.alignment}.read(0, scratch_);
        if (!request || request->payload.size() <= sizeof(ferry_btl_key)) {
            return 0;
        }
        last_requests_[slot] = seal;

        ferry_btl_key block{};
        std::memcpy(&block, request->payload.data(), sizeof block);
        const kit::Bytes address = request->payload.subspan(sizeof block);
        void* link = nullptr;
        const ferry_status status = upcalls_.accept(upcalls_.port, address.data(), address.size(), request->tag, &link);
        if (link != nullptr) {
            if (const auto mailbox = std::ranges::find(mailboxes_, link, &Mailbox::link); mailbox == mailboxes_.end()) {
                upcalls_.failed(link, 0, "its process has ended");
            } else if (status == FERRY_DONE) {
                (*mailbox)->accept(block);
            }
        } else if (status != FERRY_ERR_CANCELLED) {
            reject(wireup::Address::decode({reinterpret_cast<const char*>(address.data()), address.size()}),
                   request->tag, block);
        }
        return 1;
    }

    // Such a peer has no route, so this attaches to it only to tell it so.
    void reject(const wireup::Address& peer, std::uint32_t worker, const ferry_btl_key& block) {
        const base::Module& module = *wrapper_.owner;
        const auto entry = std::ranges::find(peer.modules, module.component, &wireup::Address::Entry::component);
        if (entry == peer.modules.end()) {
            return;
        }
        base::Capabilities shared = base::shared_by(module.capabilities, entry->capabilities);
        void* remote = nullptr;
        support::check(
            module.operations.attach(module.handle, entry->bytes.data(), entry->bytes.size(), &shared, &remote));
        rejected_.push_back(remote);
        Mailbox& mailbox = connect(as<MailboxRemote>(remote), worker, nullptr);
        mailbox.accept(block);
        mailbox.disconnect();
    }

    const MailboxModule& wrapper_;
    std::uint32_t worker_;
    const ferry_btl_upcalls& upcalls_;
    ferry_btl_upcalls inner_upcalls_;
    void* inner_ = nullptr;
    std::vector<std::unique_ptr<Mailbox>> mailboxes_;
    std::vector<void*> rejected_;
    std::vector<std::uint64_t> last_requests_;  // per slot, the checksum word of the last that was read
    std::vector<std::uint64_t> scratch_;
    std::uint32_t next_slot_ = 0;
};

std::uint64_t aligned_put_limit(const base::Capabilities& capabilities, std::uint64_t alignment) {
    const std::uint64_t limit = (capabilities.put_limit != 0 ? capabilities.put_limit : UINT64_MAX) & ~(alignment - 1);
    if (limit == 0 || alignment > largest_alignment || (capabilities.flags & FERRY_BTL_PUT) == 0 ||
        (capabilities.put_memory & kit::memory_bit(FERRY_MEMORY_HEAP)) == 0) {
        throw support::error(
            FERRY_ERR_CONFIGURATION,
            "without send it needs puts into ferry's heap, of at least {} bytes and aligned to at most {}", alignment,
            largest_alignment);
    }
    return limit;
}

ferry_status attach(void* module, const void* address, std::size_t size, base::Capabilities* capabilities,
                    void** attached) {
    return guard([&] {
        const MailboxModule& wrapper = as<MailboxModule>(module);
        auto remote = std::make_unique<MailboxRemote>(MailboxRemote{nullptr, &wrapper, {}, 0});
        const ConnectTable& table = remote->table;
        if (size >= sizeof table) {
            std::memcpy(&remote->table, address, sizeof table);
        }
        if (table.slots == 0 || !std::has_single_bit(table.ring_size) ||
            table.ring_size < 4 * capabilities->max_send_size || table.alignment != wrapper.table.alignment ||
            table.key_offset > FERRY_BTL_KEY_DATA - capabilities->key_size) {
            throw Error{FERRY_ERR_PROTOCOL, "the peer's address has no valid connect table"};
        }
        remote->put_limit = aligned_put_limit(*capabilities, table.alignment);
        support::check(wrapper.inner.attach(wrapper.inner_module, static_cast<const std::byte*>(address) + sizeof table,
                                            size - sizeof table, capabilities, &remote->inner));
        *attached = remote.release();
    });
}

// An entry that hands a call on to the module's own endpoint.
template <auto Entry, class... Args>
ferry_status pass_on(void* endpoint, Args... args) {
    const Mailbox& mailbox = as<Mailbox>(endpoint);
    return (mailbox.inner_operations().*Entry)(mailbox.inner, args...);
}

void wrap_module(ferry_btl_operations& table) {
    table.close = [](void* module) {
        const std::unique_ptr<MailboxModule> wrapper{&as<MailboxModule>(module)};
        wrapper->inner.close(wrapper->inner_module);
    };
    table.address = [](void* module, const void** address, std::size_t* size) {
        auto& wrapper = as<MailboxModule>(module);
        wrapper.inner.address(wrapper.inner_module, address, size);
        wrapper.address.assign(reinterpret_cast<const char*>(&wrapper.table), sizeof wrapper.table)
            .append(static_cast<const char*>(*address), *size);
        *address = wrapper.address.data();
        *size = wrapper.address.size();
    };
    table.attach = attach;
    table.detach = [](void* attached) {
        const std::unique_ptr<MailboxRemote> remote{&as<MailboxRemote>(attached)};
        remote->wrapper->inner.detach(remote->inner);
    };
}

void wrap_port(ferry_btl_operations& table) {
    table.open_port = [](void* module, std::uint32_t worker, const ferry_btl_upcalls* upcalls, void** port) {
        return guard([&] { *port = new MailboxPort{as<MailboxModule>(module), worker, *upcalls}; });
    };
    table.close_port = [](void* port) { delete &as<MailboxPort>(port); };
    table.connect = [](void* port, void* remote, std::uint32_t worker, void* link, void** endpoint) {
        return guard([&] { *endpoint = &as<MailboxPort>(port).connect(as<MailboxRemote>(remote), worker, link); });
    };
    table.progress = [](void* port) { return as<MailboxPort>(port).progress(); };
    table.activity = nullptr;  // a put into a mailbox is no activity that the module sees
    table.idle_words = nullptr;
    table.check = [](void* port) { return as<MailboxPort>(port).check(); };
    if (table.release != nullptr) {
        table.release = [](void* port, void* link) { return as<MailboxPort>(port).release(link); };
    }
    if (table.watch != nullptr) {
        table.watch = [](void* port, const ferry_btl_key* key, int watches) {
            as<MailboxPort>(port).watch(key, watches);
        };
    }
    if (table.arm != nullptr) {
        table.descriptor = [](void* port) { return as<MailboxPort>(port).descriptor(); };
        table.arm = [](void* port) { return as<MailboxPort>(port).arm(); };
    }
}

void wrap_endpoint(ferry_btl_operations& table) {
    table.send = [](void* endpoint, std::uint32_t tag, const void* data, std::size_t size) {
        return guard([&] { return as<Mailbox>(endpoint).send(tag, {}, kit::bytes_at(data, size)); });
    };
    table.sendv = [](void* endpoint, std::uint32_t tag, const void* header, std::size_t header_size, const void* data,
                     std::size_t size) {
        return guard([&] {
            return as<Mailbox>(endpoint).send(tag, kit::bytes_at(header, header_size), kit::bytes_at(data, size));
        });
    };
    table.reserve = [](void* endpoint, std::size_t size, void** buffer) {
        return guard([&] { return as<Mailbox>(endpoint).reserve(size, *buffer); });
    };
    table.commit = [](void* endpoint, std::uint32_t tag, std::size_t size) { as<Mailbox>(endpoint).commit(tag, size); };
    table.disconnect = [](void* endpoint) { guard([&] { as<Mailbox>(endpoint).disconnect(); }); };
    table.pause = [](void* endpoint, int paused) { as<Mailbox>(endpoint).pause(paused != 0); };
    table.drain = [](void* endpoint, void* token) { return guard([&] { return as<Mailbox>(endpoint).drain(token); }); };
    table.room = nullptr;
    table.put_blocks = table.get_blocks = nullptr;
    if (table.copy_rows != nullptr) {
        table.copy_rows = pass_on<&ferry_btl_operations::copy_rows>;
    }
    table.put = pass_on<&ferry_btl_operations::put>;
    table.get = pass_on<&ferry_btl_operations::get>;
    table.atomic = pass_on<&ferry_btl_operations::atomic>;
    table.flush = pass_on<&ferry_btl_operations::flush>;
    if (table.map != nullptr) {
        table.map = pass_on<&ferry_btl_operations::map>;
    }
}

}  // namespace

void add_mailboxes(base::Module& module, const MailboxResources& resources) {
    base::Capabilities& capabilities = module.capabilities;
    const std::size_t senders = std::size_t{resources.job.size} * resources.workers;
    ConnectTable table{};
    table.slots = static_cast<std::uint32_t>(std::clamp<std::size_t>(senders, 4, 64));
    table.ring_size = static_cast<std::uint32_t>(std::clamp<std::size_t>(
        std::min(std::bit_ceil(4 * capabilities.max_send_size), std::bit_floor(ring_budget / senders)), 1024, 65536));
    table.key_offset = module.key_offset;
    table.alignment = std::max(capabilities.put_alignment, 8U);
    try {
        aligned_put_limit(capabilities, table.alignment);
    } catch (const Error& problem) {
        throw support::error(problem.status(), "{} cannot be used: {}", module.name(), problem.what());
    }
    const std::size_t size = table.offset_of(resources.workers, 0);
    table.key = resources.regions
                    .add_internal(std::memset(resources.heap.allocate(size, 0), 0, size), size, FERRY_ACCESS_WRITE, 0)
                    .key;

    module.handle = new MailboxModule{module.operations, module.handle, resources, table, &module};
    module.needs_polling = true;
    wrap_module(module.operations);
    wrap_port(module.operations);
    wrap_endpoint(module.operations);
    capabilities.max_send_size = std::min<std::uint64_t>(capabilities.max_send_size, table.ring_size / 4);
    capabilities.eager_limit = std::min(capabilities.eager_limit, capabilities.max_send_size);
}

}  // namespace ferry::am
