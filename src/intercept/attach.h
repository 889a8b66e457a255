/* The core's side of the stand-in for the driver: see docs/stand-in.md.
 *
 * The files of this folder define the hooks. Each is called with no lock held, on a driver that is
 * ready, and returns what the driver would have. A call that is in doubt is passed on. */
#ifndef TENURE_INTERCEPT_ATTACH_H
#define TENURE_INTERCEPT_ATTACH_H

#include "intercept/hooks.h"

#include <tenure/tenure.h>

#include <stdbool.h>

#define DECLARE(hook, symbol, parameters, arguments) hook##_hook hook_##hook;
HOOKS(DECLARE, DECLARE)
#undef DECLARE
current_synchronize_hook hook_current_synchronize;
work_hook hook_work;

attach_call attach;

/* For a failure of Tenure's own, where the driver has given no result. */
static inline CUresult result_for(tenure_status status) {
    return !status                          ? CUDA_SUCCESS
           : status == TENURE_OUT_OF_MEMORY ? CUDA_ERROR_OUT_OF_MEMORY
                                            : CUDA_ERROR_UNKNOWN;
}

/* Whether that end of a copy is given by its device address. */
static inline bool has_device_address(CUmemorytype type) {
    return type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED;
}

#endif
