/* Holds a recording to the option `trace_limit`, however long the program runs.
 *
 * Near the limit the file is replaced by one that has only the live blocks, each with its stack,
 * its time and its turn among the allocations. So a leak still shows over the whole run, and the
 * events that follow are recorded in full. The caller holds the trace's lock. */
#ifndef TENURE_TRACE_SHORTEN_H
#define TENURE_TRACE_SHORTEN_H

#include "base/util.h"

/* Whether the file is nearly full, and would be much shorter. Room is left to free every block, so
 * that a program's last failure is not lost in the clean-up that follows it. */
bool shorten_is_due(void);

/* `restate_rest` adds the process and its levels. If this fails, it warns and ends the file. */
void shorten_file(void (*restate_rest)(void));

#endif
