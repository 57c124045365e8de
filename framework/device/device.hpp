// device stages a GPU's memory, for every protocol above it, and holds operations back for the program's streams.
//
//   Buffer        a caller's memory, whose segments may lie on the host or on a device
//   Staging       pinned chunks, and the asynchronous copies between them and a Buffer
//   SharedChunks  chunks on a device that neighbours can open, for memory that they cannot
//   StreamOrder   operations that wait for a stream
//
// Out: a protocol takes a chunk, has Staging::download() fill it, and sends from it once its continuation resumes.
// In: it receives into a chunk, or is lent a packet, and Staging::upload() copies that to the device.
// Copies run while other chunks travel. The worker's polls test them, and resume the continuations in order.
#pragma once

#include "device/buffer.hpp"
#include "device/staging.hpp"
#include "device/stream_order.hpp"
