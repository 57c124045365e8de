// base is the BTL base: it loads the components, applies the user's parameters to them, and opens their modules.
//
//   Plugins        a context's parameters, and the plugins that they select
//   Settings       the btl_base parameters; Tuning has the protocol thresholds of each component
//   Capabilities   what a module does natively
//   Modules        the open modules of a context, in order of priority
//
// No message passes through it. A component calls it to add its modules, and for ferry's services to plugins, which are
// in host_services.cpp.
#pragma once

#include "base/modules.hpp"
#include "base/plugins.hpp"
