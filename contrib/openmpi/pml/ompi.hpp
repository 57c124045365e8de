// The internal headers of Open MPI's MPI layer.
#pragma once

#include "opal.hpp"

extern "C" {
#include <opal/threads/thread_usage.h>
}

// Open MPI's own casts its arguments in a way that only C allows.
#undef OPAL_ATOMIC_COMPARE_EXCHANGE_STRONG_PTR
#define OPAL_ATOMIC_COMPARE_EXCHANGE_STRONG_PTR(word, expected, desired) \
    opal_thread_compare_exchange_strong_ptr(reinterpret_cast<volatile intptr_t*>(word), expected, desired)

extern "C" {
#include <ompi/communicator/communicator.h>
#include <ompi/datatype/ompi_datatype.h>
#include <ompi/mca/pml/base/base.h>
#include <ompi/mca/pml/base/pml_base_bsend.h>
#include <ompi/message/message.h>
#include <opal/datatype/opal_datatype_internal.h>
}
