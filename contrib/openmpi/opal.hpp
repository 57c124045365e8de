// Open MPI's internal headers. Some of them lack C linkage of their own.
#pragma once

extern "C" {
#include <opal/mca/btl/base/base.h>
#include <opal/mca/btl/btl.h>
#include <opal/mca/pmix/pmix.h>
#include <opal/runtime/opal_params.h>
#include <opal/runtime/opal_progress.h>
#include <opal/util/proc.h>
#include <opal_config.h>
}
