// core owns a worker: its endpoints, their pending queues and credits, completion, and the failure of peers. It
// moves packets and runs no protocol. Higher layers include only this header.
//
//   Worker         finds endpoints, and polls each Interface: one module, as this worker uses it
//   Endpoint       sends packets to one peer through its main Lane, and queues what has to wait
//   Header         names a packet's handler: one of the user's, or a service, which is a handler of a layer's
//   Continuation   a layer's own completion callback
//   Layer          what a higher layer implements, so that the worker can purge and end its operations
//
// Out: a layer calls one of Endpoint's sends, which calls the module. If that has no room, a new operation of the
// user's gets FERRY_RETRY. One that has begun, and any control message, waits in the endpoint's PendingQueue. That is
// retried when the module's progress has counted an event, or a credit has come back.
//
// In: Worker::poll() calls the modules' progress. A module looks the packet's Header up in the worker's handler
// table, and calls the function that a layer has put there with Worker::set_handler().
//
// Completion: a request spends a credit, and the peer ends it with a reply or with an answer, which is ferry's own
// ACK. That, or a module's `completed` upcall, resumes the layer's Continuation. The layer then calls
// Endpoint::complete(), which lowers the user's `pending` count and runs the callback.
//
// Failure: Endpoint::set_failed() makes the endpoint refuse everything. A later poll purges it: the pending queue and
// each Layer end their operations with the error. Departures removes peers, and frees the endpoints that are no longer
// needed.
#pragma once

#include "core/endpoint.hpp"
#include "core/layer.hpp"
#include "core/worker.hpp"
