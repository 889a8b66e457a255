/* What the process takes from the system and the device, at a point where Tenure holds nothing. */
#ifndef TENURE_TESTS_SOAK_USAGE_H
#define TENURE_TESTS_SOAK_USAGE_H

#include <stddef.h>
#include <stdint.h>

enum resource { DESCRIPTORS, THREADS, MAPPINGS, MALLOC_KIB, RESIDENT_KIB, DEVICE_KIB, RESOURCES };

struct usage {
    size_t of[RESOURCES];
    size_t peak_bytes; /* that the device pool has reserved since the point before */
};

/* Trims until nothing is reserved, and measures. Nothing may be live, and a context is current. */
struct usage usage_when_quiet(void);

/* A table, with a row for each point. */
void usage_print_heading(void);
void usage_print(uint64_t operations, const struct usage *usage);

/* Measures again, and fails if any resource stays above the earlier figure by more than its slack.
 */
void usage_check_flat(const struct usage *earlier);

#endif
