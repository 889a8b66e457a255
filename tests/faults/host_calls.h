/* The library's requests for memory, addresses, threads and descriptors: making them fail, and
 * counting what it holds. */
#ifndef TENURE_TESTS_HOST_CALLS_H
#define TENURE_TESTS_HOST_CALLS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Comes before the first call to Tenure. */
void host_calls_watch(void);

/* As tenure_cpu_fail() does for the driver. `failed` gets the name of the first call that fails. */
void host_calls_fail(uint64_t nth, bool lasting, const char **failed);
void host_calls_stop_failing(void);

/* NULL stands for any. */
bool host_call_has_failed(const char *name);

uint64_t host_calls_made(void);

size_t host_allocations_held(void);
size_t host_bytes_mapped(void);

#endif
