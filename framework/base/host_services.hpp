#pragma once

#include <ferry/plugin.h>

namespace ferry::api {

/// What plugins may call. A ferry_scope says for which plugin of which context.
const ferry_host& host_services();

}  // namespace ferry::api
