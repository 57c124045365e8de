#include "datagrams.hpp"

namespace ferry::verbs {
namespace {

constexpr std::uint32_t depth = 64;
constexpr std::uint32_t queue_key = 0x66657279;
constexpr std::size_t routing_header = 40;  // the GRH, which precedes every received datagram
static_assert(sizeof(CmMessage) <= 256, "the smallest MTU");

}  // namespace

Datagrams::Datagrams(const Device& device)
    : completions_{device, 2 * depth}, buffers_{device, 2 * depth, routing_header + sizeof(CmMessage)} {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = completions_.native();
    wanted.cap = {depth, depth, 1, 1, 0};
    wanted.qp_type = IBV_QPT_UD;
    wanted.sq_sig_all = 1;
    qp_ = device.own(ibv_create_qp(device.domain(), &wanted), "create a datagram queue pair", 128 * depth);

    ibv_qp_attr to{};
    to.qp_state = IBV_QPS_INIT;
    to.port_num = device.port();
    to.pkey_index = device.pkey_index();
    to.qkey = queue_key;
    device.modify(*qp_, to, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    for (std::uint64_t index = 0; index < depth; ++index) {
        post_receive(index);
        free_.push_back(depth + index);
    }
    to.qp_state = IBV_QPS_RTR;
    device.modify(*qp_, to, 0);
    to.qp_state = IBV_QPS_RTS;
    device.modify(*qp_, to, IBV_QP_SQ_PSN);
}

void Datagrams::post_receive(std::uint64_t index) const {
    ibv_sge buffer = buffers_[index];
    ibv_recv_wr request{index, nullptr, &buffer, 1};
    ibv_recv_wr* refused = nullptr;
    ibv_post_recv(qp_.get(), &request, &refused);
}

void Datagrams::send(const CmMessage& message, ibv_ah& route, std::uint32_t peer_qp) {
    if (free_.empty()) {
        return;
    }
    ibv_sge buffer = buffers_[free_.back()];
    buffer.length = sizeof message;
    std::memcpy(buffers_.data(free_.back()), &message, sizeof message);
    ibv_send_wr request{};
    request.wr_id = free_.back();
    request.sg_list = &buffer;
    request.num_sge = 1;
    request.opcode = IBV_WR_SEND;
    request.wr.ud = {&route, peer_qp, queue_key};
    if (ibv_send_wr* refused = nullptr; ibv_post_send(qp_.get(), &request, &refused) == 0) {
        free_.pop_back();
    }
}

void Datagrams::receive(const std::function<void(const CmMessage&)>& handle) {
    completions_.arm();
    // One poll can take every completion that arrived before the queue was armed.
    std::array<ibv_wc, 2 * depth> room{};
    for (const ibv_wc& done : completions_.poll(room)) {
        if (done.wr_id >= depth) {
            free_.push_back(done.wr_id);
            continue;
        }
        CmMessage message{};
        std::memcpy(&message, buffers_.data(done.wr_id) + routing_header, sizeof message);
        if (done.status != IBV_WC_WR_FLUSH_ERR) {
            post_receive(done.wr_id);
        }
        if (done.status == IBV_WC_SUCCESS && done.byte_len == routing_header + sizeof message) {
            handle(message);
        }
    }
}

}  // namespace ferry::verbs
