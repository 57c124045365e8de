// What a module can do, and the parameters by which a user restricts that.
#pragma once

#include <ferry/kit/btl.hpp>

#include "mca/repository.hpp"

namespace ferry::base {

using Capabilities = ferry_btl_capabilities;

std::span<const ferry_enumerator> flag_names();
std::span<const ferry_enumerator> atomic_flag_names();

/// The plugin kind "btl". It refuses a table whose flags promise a function that it lacks.
const mca::PluginKind& btl_kind();
ferry_btl_operations operations_of(const mca::Plugin& plugin);
/// As the plugin declares them, before any parameter.
Capabilities capabilities_of(const mca::Plugin& plugin);
/// Throws if a flag's function is missing, or a limit is one that ferry cannot work with.
void check_promises(const ferry_btl_operations& operations, const Capabilities& capabilities);

/// Declares btl_<name>_flags and the other capability parameters, and applies their values.
Capabilities declare_capabilities(mca::Registry& registry, const mca::Plugin& plugin);

/// Makes the limits consistent again, after a component has lowered some.
Capabilities normalized(Capabilities capabilities);

/// What both can do. Priority, completion and ordering concern the initiator alone, and stay as in `own`.
Capabilities shared_by(Capabilities own, const Capabilities& other);

}  // namespace ferry::base
