/* Puts another thread's calls at an exact point inside this thread's next call to Tenure. */
#ifndef TENURE_TESTS_MEANWHILE_H
#define TENURE_TESTS_MEANWHILE_H

#include "late_write.h"

/* At this thread's `nth` such driver call from now, another thread runs the step under the same
 * context, and this one waits for it. Up to two steps can be planned: the calls for the second are
 * counted from the end of the first. */
void meanwhile(enum tenure_cpu_moment moment, const char *call, uint64_t nth, void (*step)(void));

/* Fails unless every planned step has run, so that a test cannot pass by missing its race. */
void check_steps_ran(void);

#endif
