#pragma once

#include <ferry/plugin.h>

namespace ferry::base {

/// What plugins may call. The ferry_scope that they pass identifies the plugin and its context.
const ferry_host& host_services();

}  // namespace ferry::base
