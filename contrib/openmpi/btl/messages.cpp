#include "messages.hpp"

#include <array>
#include <cstring>
#include <span>

#include "transport.hpp"

namespace ferry::openmpi {
namespace {

// Returns how many bytes there were, which for some datatypes is fewer than asked.
std::size_t pack(opal_convertor_t& convertor, void* destination, std::size_t size) {
    iovec part{destination, size};
    std::uint32_t parts = 1;
    if (opal_convertor_pack(&convertor, &part, &parts, &size) < 0) {
        transport->fail(nullptr, "Open MPI could not pack a datatype");
    }
    return size;
}

// Null unless the data lies in one piece, as it would be packed.
void* contiguous_data(opal_convertor_t& convertor) {
    void* data = nullptr;
    if (opal_convertor_need_buffers(&convertor) == 0) {
        opal_convertor_get_current_pointer(&convertor, &data);
    }
    return data;
}

[[gnu::noinline]] ferry_status make_first_contact(ferry_worker* worker, Endpoint& endpoint) {
    ferry_am_limits limits{};
    limits.struct_size = sizeof limits;
    ferry_status status = ferry_connect(worker, endpoint.peer);
    if (status == FERRY_DONE) {
        status = ferry_am_query(worker, endpoint.peer, &limits);
    }
    endpoint.in_place = limits.in_place;
    return status;
}

ferry_status make_contact(ferry_worker* worker, Endpoint& endpoint) {
    return endpoint.in_place != 0 ? FERRY_DONE : make_first_contact(worker, endpoint);
}

/// A message that Open MPI holds a descriptor of. Its first segment follows it in memory; a second is the user's.
// NOLINTNEXTLINE(misc-multiple-inheritance): the first base is a C struct
class Fragment final : public mca_btl_base_descriptor_t, public Operation {
public:
    static Fragment* make(std::size_t size, std::uint32_t flags) {
        void* const memory = ::operator new(sizeof(Fragment) + size, std::nothrow);
        return memory != nullptr ? new (memory) Fragment{size, flags} : nullptr;
    }
    void destroy() {
        std::destroy_at(this);
        ::operator delete(this);
    }

    std::byte* data() { return reinterpret_cast<std::byte*>(this + 1); }
    void borrow(void* memory, std::size_t size) {
        segments_[1].seg_addr.pval = memory;
        segments_[1].seg_len = size;
        des_segment_count = 2;
    }

    ferry_status post(ferry_worker* worker) override {
        const std::size_t own = segments_[0].seg_len;
        const std::size_t size = own + segments_[1].seg_len;
        if (!sent_) {
            ferry_status status = make_contact(worker, *endpoint);
            if (status == FERRY_DONE) {
                status = ferry_send_with_header(worker, endpoint->peer, tag, segments_[0].seg_addr.pval, own,
                                                segments_[1].seg_addr.pval, size - own);
            }
            sent_ = status == FERRY_DONE;
            if (!sent_ || size <= endpoint->in_place) {
                return status;
            }
        }
        // Its later pieces need this worker's progress, of which there may be none once the MPI call has returned.
        return ferry_flush(worker, endpoint->peer.rank, completion());
    }

    void finish() override { finish(true); }
    void finish(bool calls_back) {
        const bool ours = (des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP) != 0;
        sent_ = false;
        if (calls_back && des_cbfunc != nullptr) {
            des_cbfunc(transport->module(), endpoint, this, OPAL_SUCCESS);
        }
        if (ours) {
            destroy();
        }
    }

    mca_btl_base_tag_t tag = 0;

private:
    Fragment(std::size_t size, std::uint32_t flags) : mca_btl_base_descriptor_t{}, Operation{nullptr} {
        segments_[0].seg_addr.pval = data();
        segments_[0].seg_len = size;
        des_segments = segments_.data();
        des_segment_count = 1;
        des_flags = flags;
        order = MCA_BTL_NO_ORDER;
    }

    std::array<mca_btl_base_segment_t, 2> segments_{};
    bool sent_ = false;
};

mca_btl_base_descriptor_t* allocate(mca_btl_base_module_t* module, Endpoint* /*endpoint*/, std::uint8_t /*order*/,
                                    std::size_t size, std::uint32_t flags) noexcept {
    return size <= std::max(module->btl_max_send_size, module->btl_eager_limit) ? Fragment::make(size, flags) : nullptr;
}

int release(mca_btl_base_module_t* /*module*/, mca_btl_base_descriptor_t* descriptor) noexcept {
    static_cast<Fragment*>(descriptor)->destroy();
    return OPAL_SUCCESS;
}

mca_btl_base_descriptor_t* prepare(mca_btl_base_module_t* /*module*/, Endpoint* /*endpoint*/,
                                   opal_convertor_t* convertor, std::uint8_t /*order*/, std::size_t header_size,
                                   std::size_t* size, std::uint32_t flags) noexcept {
    *size = std::min(*size, FERRY_MAX_MESSAGE - header_size);
    void* const data = contiguous_data(*convertor);
    Fragment* const fragment = Fragment::make(header_size + (data != nullptr ? 0 : *size), flags);
    if (fragment != nullptr && data != nullptr) {
        fragment->borrow(data, *size);
    } else if (fragment != nullptr) {
        *size = pack(*convertor, fragment->data() + header_size, *size);
        fragment->des_segments[0].seg_len = header_size + *size;
    }
    return fragment;
}

int send(mca_btl_base_module_t* /*module*/, Endpoint* endpoint, mca_btl_base_descriptor_t* descriptor,
         mca_btl_base_tag_t tag) noexcept {
    constexpr int queued = 0;
    constexpr int done = 1;
    auto& fragment = *static_cast<Fragment*>(descriptor);
    fragment.endpoint = endpoint;
    fragment.tag = tag;
    if (!transport->submit(fragment)) {
        return queued;
    }
    fragment.finish((fragment.des_flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK) != 0);
    return done;
}

bool send_in_place(Endpoint& endpoint, mca_btl_base_tag_t tag, std::span<const std::byte> header,
                   opal_convertor_t* convertor, std::size_t payload_size) {
    const Transport::Turn turn{*transport};
    ferry_worker* const worker = transport->worker();
    const std::size_t size = header.size() + payload_size;
    // An error shows again when Open MPI falls back on send().
    if (!turn || !endpoint.backlog.empty() || make_contact(worker, endpoint) != FERRY_DONE ||
        size > endpoint.in_place) {
        return false;
    }
    const void* const data = payload_size != 0 ? contiguous_data(*convertor) : header.data();
    if (data != nullptr) [[likely]] {
        return ferry_send_with_header(worker, endpoint.peer, tag, header.data(), header.size(), data, payload_size) ==
               FERRY_DONE;
    }
    void* buffer = nullptr;
    if (ferry_reserve(worker, endpoint.peer, FERRY_ONE_WAY, size, &buffer) != FERRY_DONE) {
        return false;
    }
    pack(*convertor, static_cast<std::byte*>(buffer) + header.size(), payload_size);
    std::memcpy(buffer, header.data(), header.size());
    if (ferry_commit(worker, tag, size, nullptr) < 0) {
        transport->fail(&endpoint, ferry_last_error());
    }
    return true;
}

int send_now(mca_btl_base_module_t* module, Endpoint* endpoint, opal_convertor_t* convertor, void* header,
             std::size_t header_size, std::size_t payload_size, std::uint8_t order, std::uint32_t flags,
             mca_btl_base_tag_t tag, mca_btl_base_descriptor_t** descriptor) noexcept {
    if (send_in_place(*endpoint, tag, {static_cast<const std::byte*>(header), header_size}, convertor, payload_size)) {
        return OPAL_SUCCESS;
    }
    if (descriptor != nullptr) {
        *descriptor = allocate(module, endpoint, order, header_size + payload_size, flags);
    }
    return OPAL_ERR_OUT_OF_RESOURCE;
}

void deliver(void* /*arg*/, const ferry_message* message) noexcept {
    const auto tag = static_cast<mca_btl_base_tag_t>(message->handler);
    const mca_btl_active_message_callback_t& receiver = mca_btl_base_active_message_trigger[tag];
    if (receiver.cbfunc == nullptr) [[unlikely]] {
        transport->fail(nullptr, "Open MPI has registered no callback for the tag " + std::to_string(tag));
    }
    mca_btl_base_segment_t segment{};
    segment.seg_addr.pval = const_cast<void*>(message->data);
    segment.seg_len = message->size;
    mca_btl_base_descriptor_t descriptor;  // receivers read only these two fields
    descriptor.des_segments = &segment;
    descriptor.des_segment_count = 1;
    receiver.cbfunc(transport->module(), tag, &descriptor, receiver.cbdata);
}

}  // namespace

void offer_messages(mca_btl_base_module_t& module) {
    module.btl_flags |= MCA_BTL_FLAGS_SEND;
    // smcuda takes so much in one packet, and TCP in one offloaded segment.
    module.btl_eager_limit = module.btl_rndv_eager_limit = module.btl_max_send_size = (std::size_t{64} << 10U) - 512;
    module.btl_alloc = allocate;
    module.btl_free = release;
    module.btl_prepare_src = prepare;
    module.btl_send = send;
    module.btl_sendi = send_now;
}

void receive_messages() {
    for (std::uint32_t tag = 0; tag < MCA_BTL_TAG_MAX; ++tag) {
        ferry_set_handler(transport->worker(), tag, deliver, nullptr);
    }
}

}  // namespace ferry::openmpi
