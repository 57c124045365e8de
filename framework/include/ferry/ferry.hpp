// ferry's C++20 API: inline code over <ferry/ferry.h>. ferry_cxx(3) is its manual.
// What lies in a namespace `detail` is not for programs, and may change.
#pragma once

#include <ferry/cpp/context.hpp>
#include <ferry/cpp/group.hpp>
#include <ferry/cpp/memory.hpp>
#include <ferry/cpp/worker.hpp>
#include <ferry/rma/object.hpp>
#include <ferry/rma/vector.hpp>
