// tag owns tagged messages: matching, and the protocols that move their data.
//
//   Sender               chooses a protocol, sends the first packet and then whatever the receiver asks for
//   Receiver             matches arriving messages with posted receives, and keeps the unexpected ones
//   RendezvousReceiver   finishes a matched receive; the Receiver owns it
//   Peers                the state that both keep for each endpoint, above all the eager credits
//
// Eager: Sender::send() sends the tag and the payload as one packet. Receiver::serve_eager() copies the payload into
// the matching receive and completes it, or else keeps it in the unexpected queue.
//
// Rendezvous: the sender sends an RTS, which Receiver::serve_rts() matches in the same way. RendezvousReceiver then
// either gets the data with rma and answers with a FIN, or sends a CTS. After a CTS the sender puts the data and sends
// a FIN, or streams it in fragments. wire.hpp shows each protocol's packets.
#pragma once

#include "tag/receiver.hpp"
#include "tag/sender.hpp"
