/* The gate, which every call passes that gives a device work or needs its pages to be there.
 *
 * Behind a closed gate such calls wait. Only its *keeper*, of which there is one at a time, closes
 * and opens it, and passes it freely. It can stay closed with no keeper. */
#ifndef TENURE_DRIVER_GATE_H
#define TENURE_DRIVER_GATE_H

#include "base/lock.h"

/* These go around such a call, and nest. The keeper takes locks from LOCK_GROWTH on, so a thread
 * that enters holds none of those. */
void gate_enter(void);
void gate_leave(void);

/* Only waits while it is closed. It is for a call that would take a paused process's own room. */
static inline void gate_pass(void) {
    gate_enter();
    gate_leave();
}

/* Whether this thread has entered, or is the keeper. */
bool gate_is_entered(void);

/* Called again and again by a thread that waits. It may open the gate. */
extern void (*gate_while_waiting)(void);

/* Fails if there is a keeper, or if this thread is inside the gate. */
bool gate_try_to_keep(void);
void gate_stop_keeping(void);

void gate_close(void);
void gate_open(void);

/* Whether the calls that were under way when it closed have all returned. */
bool gate_is_clear(void);
bool gate_has_waiters(void);

/* These go around a call that may be held up on its way to the gate, until it has been passed on.
 */
void gate_begin_delay(void);
void gate_end_delay(void);
bool gate_has_delayed_calls(void);

/* It changes with each call that comes. */
uint64_t gate_arrivals(void);

/* So many of the living threads that have come have numbers. For a number, the thread's id and its
 * part of the arrivals; or zero. */
enum { GATE_CALLERS = 128 };
pid_t gate_caller(size_t number, uint64_t *arrivals);
bool gate_numbers_all_callers(void);

/* Counts this thread among those that have come, with no arrival. */
void gate_expect_thread(void);

#endif
