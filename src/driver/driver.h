/* The one seam between Tenure and CUDA: a table of calls, filled from NVIDIA's driver or from the
 * CPU driver on first use. */
#ifndef TENURE_DRIVER_DRIVER_H
#define TENURE_DRIVER_DRIVER_H

#include "base/error.h"
#include "base/lock.h"
#include "driver/calls.h"

#include <cuda.h>
#include <cudaTypedefs.h>

struct driver_calls {
#define DECLARE(field, name, version, need) PFN_##name##_v##version field;
    DRIVER_CALLS(DECLARE)
#undef DECLARE
};

extern struct driver_calls driver_table;
extern _Atomic bool driver_ready;

static inline const struct driver_calls *driver_calls(void) {
    assert(holds_no_lock_from(FIRST_INNER_LOCK));
    return &driver_table;
}

/* As in `cuda.stream_query(stream)`, and only once driver_is_ready() has been seen to hold. */
#define cuda (*driver_calls())

/* The driver has started, and this process is not a fork of the one that started it. */
static inline bool driver_is_ready(void) {
    return load_acquire(&driver_ready);
}

/* This process is a fork of one that had started it. */
bool driver_was_forked(void);

/* Loads and initialises the driver, unless that has been done. Creates no context. */
tenure_status driver_start(void);

/* Whether anything in this process can have queued GPU work. It starts the driver only if the
 * program has initialised CUDA itself, so CPU-only use leaves CUDA untouched. */
bool driver_is_in_use(void);

/* Of a driver that has started. */
const char *driver_name(void);
const char *driver_library(void);
const void *driver_handle(void); /* as dlopen() gave it */
int driver_version(void);

/* The handle of libcuda.so.1, by which other libraries reach that driver: its own, or the
 * stand-in's. NULL for a CPU driver that they do not reach. */
void *driver_front(void);

const char *driver_result_name(CUresult result);

/* Reports the failure of the call with that name. */
static inline tenure_status driver_fail(CUresult result, const char *call) {
    return fail(result == CUDA_ERROR_OUT_OF_MEMORY ? TENURE_OUT_OF_MEMORY : TENURE_DRIVER_ERROR,
                "%s failed with %s", call, driver_result_name(result));
}

static inline tenure_status driver_check(CUresult result, const char *call) {
    return result ? driver_fail(result, call) : TENURE_OK;
}

/* Between these two, the thread's calls do not count against a global-mode capture. */
CUstreamCaptureMode driver_relax(void);
void driver_unrelax(CUstreamCaptureMode mode);

#endif
