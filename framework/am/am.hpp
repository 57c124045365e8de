// am owns the user's active messages.
//
//   Sender         one-way messages, requests and replies, and building one in place
//   FramedSender   Short, Medium and Long: the same with a Frame of arguments before the payload
//   Receiver       the user's handlers, and the messages that arrive before theirs is set
//   Mailbox        gives messages to a module that has only put; add_mailboxes() wraps such a module, below core
//
// Out: Sender::send() passes a short message straight to the endpoint's module. core cuts a longer one into fragments.
// A request also spends a credit. A Long that is too long to pack is a put, followed by its frame.
//
// In: the module calls Receiver::receive(), which calls the user's handler. If the handler of a request does not
// reply, the receiver answers for it. The reply or answer completes the request at its sender, and returns the credit.
#pragma once

#include "am/framed_sender.hpp"
#include "am/mailbox_module.hpp"
#include "am/receiver.hpp"
#include "am/sender.hpp"
