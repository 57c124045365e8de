#pragma once

#include "base/base.hpp"
#include "memory/regions.hpp"

namespace ferry::am {

struct MailboxResources {
    memory::Heap& heap;
    memory::Regions& regions;
    std::uint32_t workers;
    bootstrap::Job job;
};

/// Gives messages to a module that has only put: its table is replaced by one that adds them and passes all else
/// on. Its flags stay as they are, since they say what is native.
void add_mailboxes(base::Module& module, const MailboxResources& resources);

}  // namespace ferry::am
