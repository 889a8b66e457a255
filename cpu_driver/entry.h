/* What happens on the way into every call: counts, failures, pauses, violations, and the lock.
 *
 * One lock guards all of the driver's state. Functions in the other headers expect it to be held
 * unless they say otherwise. It is never taken in a forked child. */
#ifndef TENURE_CPU_DRIVER_ENTRY_H
#define TENURE_CPU_DRIVER_ENTRY_H

#include "variants.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

/* Returns from the calling function unless the result is a success. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        CUresult tried = (call);                                                                   \
        if (tried != CUDA_SUCCESS)                                                                 \
            return tried;                                                                          \
    } while (0)

/* Stores the answer to a query for an attribute, and is a success. */
#define ANSWER(target, type, value) (memcpy(target, &(type){value}, sizeof(type)), CUDA_SUCCESS)

/* Holds the lock until the end of the enclosing block. */
#define LOCK_SCOPE()                                                                               \
    __attribute__((cleanup(driver_unlock_scope), unused)) bool scope_locked = (driver_lock(), true)

/* ADMIT opens a call that takes no lock, and ENTER one that holds it throughout. Clean-ups run in
 * reverse order, so a pause after the call begins once the lock has been released. */
#define ADMIT_CALL(call)                                                                           \
    __attribute__((cleanup(driver_depart))) bool pause_after = false;                              \
    TRY(driver_admit(call, &pause_after))
#define ADMIT(function) ADMIT_CALL(CALL_##function)
#define ENTER(function)                                                                            \
    ADMIT(function);                                                                               \
    LOCK_SCOPE()

/* These need no lock. */
CUresult driver_admit(enum call call, bool *pause_after);
/* Runs the function of this thread's planned pause. */
void driver_pause(void);
/* The checks of driver_admit() alone, for the calls in control.h. */
CUresult driver_usable(void);
bool driver_forked(void);
/* Counts undefined behaviour, described by a string literal, and returns `error`. */
CUresult violation(CUresult error, const char *what);
bool fences_ignored(void);
/* Zeroed memory for bookkeeping. Running out aborts: a test must not mistake it for the device's.
 */
void *allocate(size_t bytes);
void *reallocate(void *memory, size_t bytes);

static inline void driver_depart(const bool *pause_after) {
    if (*pause_after)
        driver_pause();
}

/* Lets calls in, once cuInit has succeeded. */
void driver_start(void);
/* Marks this thread as one that runs host functions, which may not call CUDA. */
void driver_become_worker(void);

void driver_lock(void);
void driver_unlock(void);
void driver_unlock_scope(const bool *scope);
/* Drops the lock until driver_notify(), or a deadline on driver_clock(). It may return early. */
void driver_wait(void);
void driver_wait_until(uint64_t nanoseconds);
void driver_notify(void);
uint64_t driver_clock(void);

#endif
