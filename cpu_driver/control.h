/* What a test can do to the CPU driver beyond the CUDA API.
 *
 * Link libtenure_cpu_driver.so, or look these up in it with dlsym(). Any thread may call them. An
 * int result or error is a CUresult. None of them is counted as a driver call or made to fail. */
#ifndef TENURE_CPU_DRIVER_CONTROL_H
#define TENURE_CPU_DRIVER_CONTROL_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The name of the threads that run the streams' work. They last as long as the process. */
#define TENURE_CPU_THREAD_NAME "tenure-cpu-gpu"

struct CUstream_st;

/* Queues a kernel that runs until it is released, or until `milliseconds` from now. */
int tenure_cpu_hold(struct CUstream_st *stream, uint32_t milliseconds, uint64_t *hold);
/* False if the time had run out first. The stream may have been destroyed meanwhile. */
bool tenure_cpu_release(uint64_t hold);

/* Queues a kernel that faults, after which its context reports CUDA_ERROR_LAUNCH_FAILED. */
int tenure_cpu_fault(struct CUstream_st *stream);

enum { TENURE_CPU_MOST_PARAMETERS = 4 };

/* The address of one of these serves as a CUfunction. Each of its parameters has 64 bits. */
struct tenure_cpu_kernel {
    void (*run)(const uint64_t *arguments); /* on the stream's thread, once for the whole grid */
    /* What events are to time it at. It is called by the launch, and may call the driver. */
    uint64_t (*nanoseconds)(const uint64_t *arguments);
    unsigned parameter_count;
    bool is_kernel; /* it is a CUkernel, as the runtime's are, and only launches take it for a
                       function */
};

/* Makes the `nth` call from now (1 is the next) return `error` and do nothing; if `lasting`, every
 * later one too. `name`, such as "cuMemCreate", counts only that call; NULL counts all. One plan is
 * in force at a time. */
int tenure_cpu_fail(const char *name, uint64_t nth, int error, bool lasting);
/* Ends the plan, and says how many calls it failed. */
uint64_t tenure_cpu_stop_failing(void);

enum tenure_cpu_moment { TENURE_CPU_BEFORE, TENURE_CPU_AFTER };

/* Pauses this thread once, just before or just after its `nth` call from now, to run `function`.
 * `name` is as for tenure_cpu_fail(), and a call that fails counts too. A thread has one pause
 * planned at a time, and the function may plan the next.
 *
 * The driver's lock is not held during the pause, so the function may call the driver. Whoever made
 * the paused call may hold locks of its own: to call Tenure, start another thread and join it. */
int tenure_cpu_pause(const char *name, uint64_t nth, enum tenure_cpu_moment moment,
                     void (*function)(void *), void *argument);

/* How often the named call has been made, or all calls if `name` is NULL. UINT64_MAX if there is no
 * such call, so that a misspelt name cannot pass for an unused one. */
uint64_t tenure_cpu_calls(const char *name);

/* How often the program has done what the real driver leaves undefined. */
uint64_t tenure_cpu_violations(void);
/* The latest of those, or "". The text is valid until the thread asks again. */
const char *tenure_cpu_last_violation(void);
void tenure_cpu_clear_violations(void);

/* While set, events and the legacy stream report that they are finished, and streams do not wait
 * for events. A race test that still passes does not depend on the fence that it claims to test. */
void tenure_cpu_ignore_fences(bool ignore);

/* While set, copies to and from the driver's memory move each aligned word atomically. That is
 * slower, and is for host functions that use the same words meanwhile, as kernels do in the heap.
 */
void tenure_cpu_copy_whole_words(bool whole);

#ifdef __cplusplus
}
#endif

#endif
