// Zero-copy serialization and remote calls, on cereal. ferry_rma(7) is their manual.
#pragma once

#include <ferry/ferry.hpp>
#include <ferry/serialization/courier.hpp>
#include <ferry/serialization/when_all.hpp>
