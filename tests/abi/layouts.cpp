// Names each type whose layout another release relies on, and that no exported function leads to. tests/abi/check
// compares them with the record. Whatever changes on the wire needs a new version in the address.
#include <ferry/accelerator.h>
#include <ferry/btl.h>
#include <ferry/ferry.h>
#include <ferry/serialization/format.hpp>

#include "../components/ofi/wire.hpp"
#include "../components/smcuda/layout.hpp"
#include "../components/ugni/aries/packet.hpp"
#include "../components/verbs/datagrams.hpp"
#include "../components/verbs/key.hpp"
#include "../components/verbs/path.hpp"
#include "am/frame.hpp"
#include "am/mailbox.hpp"
#include "collective/wire.hpp"
#include "rma/wire.hpp"
#include "tag/eager_credits.hpp"
#include "tag/wire.hpp"

using namespace ferry;

extern "C" {

void ferry_layout_of_flags(ferry_log_level, ferry_memory_kind, ferry_access, ferry_completion_level, ferry_atomic_op,
                           ferry_atomic_type, ferry_worker_flag, ferry_message_kind, ferry_message_category,
                           ferry_send_flag, ferry_operation, ferry_path, ferry_locality, ferry_remote_completion,
                           ferry_comparison, ferry_removal, ferry_peer_event) {}

void ferry_layout_of_plugins(ferry_plugin_entry, ferry_parameter_type, ferry_btl_operations*, ferry_btl_flag,
                             ferry_btl_atomic_flag, ferry_btl_ordering, ferry_btl_reach, ferry_accelerator_operations*,
                             ferry_copy_direction) {}

void ferry_layout_of_the_wire(rma::Service::Id, tag::Service::Id, core::Header::Kind, rma::RemoteBlocks*,
                              rma::AtomicRequest*, rma::AssistRequest*, rma::ForwardRequest*, tag::RemoteBuffer*,
                              tag::Rts*, tag::Rts::Flag, tag::Cts*, tag::ReceiverFin*, tag::SenderFin*,
                              tag::CreditGrant*, detail::ArchiveHeader*, detail::ChunkRecord*, am::ConnectTable*,
                              am::Frame::Destination*, collective::Service::Id, collective::Probe*,
                              ferry_btl_connection*) {}

void ferry_layout_of_components(smcuda::Address*, smcuda::Header*, smcuda::ControlBlock*, smcuda::RegionEntry*,
                                smcuda::DeviceEntry*, smcuda::Accessor*, smcuda::RingHeader*, aries::Packet::Header*,
                                ofi::Header*, ofi::BatchEntry*, ofi::RegionInfo*, verbs::Address*, verbs::KeyData*,
                                verbs::CmMessage*) {}
}

static_assert(FERRY_HANDLERS == 256 && FERRY_MAX_MESSAGE == 1 << 20 && FERRY_MAX_ARGUMENTS == 16 &&
              FERRY_MAX_WORKERS == 256 && FERRY_MAX_DIMENSIONS == 16 && FERRY_PLUGIN_ABI_MAJOR == 2);
static_assert(FERRY_BTL_ACCESS_LOCAL_WRITE == 8 && FERRY_BTL_ACCESS_INTERNAL == 16 && FERRY_BTL_ACCESS_UNPINNED == 32 &&
              FERRY_BTL_ACCESS_LEASE == 64 && FERRY_BTL_ACCESS_EARLY == 128 && FERRY_BTL_MAX_ADDRESS == 3584 &&
              FERRY_BTL_MIN_SEND_SIZE == 64 && FERRY_BTL_FRAGMENT_SIZE == 16384);
static_assert(core::Header{0x102, core::Header::reply, 0xabc, FERRY_ERR_MISUSE}.as_fragment().bits() == 0x02abcd02);
static_assert(core::Header{1}.framed(0x45).bits() == 0xc5000001);
