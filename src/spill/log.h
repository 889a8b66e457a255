/* The option `spill_log`: all that a policy is told, as lines of text that a simulator can play.
 * docs/testing.md has the format. The caller holds LOCK_SPILL. */
#ifndef TENURE_SPILL_LOG_H
#define TENURE_SPILL_LOG_H

#include "spill/policy.h"

/* Only the first device that spills is logged. */
void log_begin(int device, size_t page_bytes);

void log_forget_sides(int device);
void log_page(int device, uint64_t address, enum side side);
void log_launch(int device, struct kernel kernel, const struct named *named, size_t count);
void log_sample(int device, struct kernel kernel, uint64_t host_bytes, double nanoseconds);
void log_exchange(int device, uint64_t bytes, double nanoseconds);

/* Lines are kept until this call, or until there are many. */
void log_flush(void);

#endif
