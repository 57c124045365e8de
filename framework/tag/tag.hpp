// tag owns tagged messages: matching, and the protocols that move their data.
//
//   Sender            chooses a protocol, sends the first packet and then whatever the receiver asks for
//   Receiver          matches arriving messages with posted receives, and keeps the unexpected ones. Untagged
//                     messages and those of collectives have queues of their own, and differ in nothing else.
//   MatchedReceives   finishes a receive once it has matched; the Receiver owns it
//   Peers             keeps each endpoint's eager credits: bytes that may be sent unasked, unrelated to core's credits
//
// Eager: Sender::send() spends eager credits, sends the tag and the payload as one packet, and returns FERRY_DONE.
// Without credits or room it returns FERRY_RETRY. Receiver::serve_eager() copies the payload into the matching receive
// and completes it, or else keeps it in the unexpected queue. An eager send that is synchronous, on a device or longer
// than a packet sends an RTS, with all of the payload behind it. A message above the eager limit is eager too if the
// module has room for all of it now.
//
// Rendezvous: the sender's RTS names the protocol, and Receiver::serve_rts() matches it in the same way.
//   read       MatchedReceives gets the data with rma, and sends a FIN, which completes the send. On a NIC the first
//              bytes, the runt, follow the RTS unasked. Between neighbours, rma's GetStream may have the sender stream
//              what the get asks for.
//   write      The receiver sends a CTS with its buffer's key. The sender puts the data, sends a FIN and completes.
//   streamed   The receiver sends a CTS. The sender sends the data in fragments, and completes with the last.
// A receiver that cannot read falls back on a CTS. wire.hpp shows each protocol's packets.
#pragma once

#include "tag/receiver.hpp"
#include "tag/sender.hpp"
