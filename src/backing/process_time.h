/* How long processes and threads have run, from /proc. Each time includes that of the descendants,
 * living or waited for, and is accurate to about ten milliseconds. It is zero if there is none. */
#ifndef TENURE_BACKING_PROCESS_TIME_H
#define TENURE_BACKING_PROCESS_TIME_H

#include <stdint.h>
#include <sys/types.h>

uint64_t process_milliseconds(void);

/* Of this process. Children that have been waited for count for each of its threads. */
uint64_t thread_milliseconds(pid_t thread);

#endif
