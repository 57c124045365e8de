// device stages a GPU's memory through the host, for every protocol above it.
//
//   Buffer    a caller's memory, whose segments may lie on the host or on a device
//   Staging   pinned chunks, and the asynchronous copies between them and a Buffer
//
// Out: a protocol takes a chunk, has Staging::download() fill it, and sends from it once its continuation resumes.
// In: it receives into a chunk, or is lent a packet, and Staging::upload() copies that to the device.
// Copies run while other chunks travel. The worker's polls test them, and resume the continuations in order.
#pragma once

#include "device/buffer.hpp"
#include "device/staging.hpp"
