// core owns a worker: its endpoints, their pending queues and credits, completion, and the failure of peers. It
// moves packets and knows no protocol. The layers above include only this header, and use two classes:
//
//   Worker     finds endpoints, polls the interfaces, and completes the user's operations
//   Endpoint   sends packets to one peer, and queues what has to wait
//
// Out: a layer calls one of Endpoint's sends, which calls the module of the endpoint's main lane. If the module has no
// room, the caller gets FERRY_RETRY, or the work waits in the endpoint's PendingQueue until the module reports room.
//
// In: Worker::poll() calls each module's progress. The module looks the packet's Header up in the worker's handler
// table, and calls the function that a layer has put there with Worker::set_handler().
//
// Failure: Endpoint::set_failed() makes the endpoint refuse everything. A later poll purges it: the pending queue and
// each Layer end their operations with the error.
#pragma once

#include "core/endpoint.hpp"
#include "core/layer.hpp"
#include "core/stall_report.hpp"
#include "core/worker.hpp"
