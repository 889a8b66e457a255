/* A test's own way to the driver that Tenure uses, and shorthands that check their results. */
#ifndef TENURE_TESTS_CUDA_CALLS_H
#define TENURE_TESTS_CUDA_CALLS_H

#include "cpu_driver/calls.h"
#include "cpu_driver/control.h"

/* All that the CPU driver offers, such as cuda.stream_create(). open_driver() fills it in; a call
 * that is newer than the driver stays NULL. */
#define CUDA_FIELD(function, name, version, suffix) PFN_##name##_v##version function;
extern struct cuda_calls { CPU_CALLS(CUDA_FIELD) } cuda;
#undef CUDA_FIELD

/* The functions of control.h, such as cpu.fail(). All are NULL on the real driver. */
#define CPU_CONTROLS(CONTROL)                                                                      \
    CONTROL(hold)                                                                                  \
    CONTROL(release)                                                                               \
    CONTROL(fault)                                                                                 \
    CONTROL(fail)                                                                                  \
    CONTROL(stop_failing)                                                                          \
    CONTROL(pause)                                                                                 \
    CONTROL(calls)                                                                                 \
    CONTROL(violations)                                                                            \
    CONTROL(last_violation)                                                                        \
    CONTROL(clear_violations)                                                                      \
    CONTROL(copy_whole_words)                                                                      \
    CONTROL(ignore_fences)
#define CPU_FIELD(name) __typeof__(tenure_cpu_##name) *(name);
extern struct cpu_controls { CPU_CONTROLS(CPU_FIELD) } cpu;
#undef CPU_FIELD

bool on_cpu_driver(void);
/* Whether TENURE_TEST_IGNORE_FENCES has switched the CPU driver's fences off. */
bool fences_are_ignored(void);
/* Whether TENURE_TEST_STAND_IN has put the stand-in between `cuda` and the driver. */
bool through_stand_in(void);
/* The driver's own function, in that case. */
void *find_behind_stand_in(const char *symbol);
/* Its handle from dlopen(). */
void *driver_behind_stand_in(void);
/* As a library does that opens the real driver by its path. */
void *find_in_drivers_file(const char *symbol);
void load_cpu_controls(void);

/* Fills in `cuda`, and skips the case if there is no driver. */
void load_driver(void);
/* Also calls cuInit, and skips the case if there is no device. Creates no context. */
void open_driver(void);
/* NULL if the driver lacks the call. */
void *find_driver_call(const char *name, int version);
/* The form in which a null stream is the thread's own. */
void *find_per_thread_call(const char *name, int version);
const char *result_name(CUresult result);

/* Each opens the driver, and skips the case if it is not as required. */
void require_cpu_driver(void);
void require_devices(int count);

/* Retains the device's primary context and makes it current. Skips if there is no such device. */
CUcontext use_device(int device);
/* A context that is not made current. */
CUcontext new_context(int device);
CUcontext current_context(void);
bool primary_is_active(int device);
/* Of device 0. */
int attribute_of_device(CUdevice_attribute attribute);
/* A non-blocking stream, and an event without timing, in the current context. */
CUstream new_stream(void);
CUevent new_event(void);

/* Queues a write of one value to every byte of device or pinned memory. */
void fill(void *block, size_t bytes, uint8_t value, CUstream stream);
/* Copies now, without waiting for any other stream. It needs a current context. */
void read_back(void *target, const void *source, size_t bytes);

static inline CUdeviceptr device_address(const void *pointer) {
    return (uintptr_t)pointer;
}

/* Comes before the CPU driver starts. Each device has 1 GiB. */
void simulate_devices(const char *count, const char *peer_group);

#endif
