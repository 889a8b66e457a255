/* The one table of options, which serves the C API, the TENURE_* variables and the docs. */
#ifndef TENURE_BASE_OPTIONS_H
#define TENURE_BASE_OPTIONS_H

#include "base/error.h"

enum option {
    OPTION_DRIVER,
    OPTION_DEVICE_LIMIT,
    OPTION_HOST_LIMIT,
    OPTION_PINNED_LIMIT,
    OPTION_PINNED_CACHE_LIMIT,
    OPTION_PINNED_IDLE_SECONDS,
    OPTION_DEVICE_BACKING,
    OPTION_WAITING_LIMIT,
    OPTION_DEFERRED_COUNT,
    OPTION_DEFERRED_LIMIT,
    OPTION_COPY_THREADS,
    OPTION_SUMMARY_FILE,
    OPTION_TRACE_FILE,
    OPTION_CHECK,
    OPTION_INTERCEPT,
    OPTION_CONTROL,
    OPTION_LEND,
    OPTION_PAUSE_IDLE,
    OPTION_TRACE_LIMIT,
    OPTION_SPILL,
    OPTION_SPILL_LIMIT,
    OPTION_SPILL_POLICY,
    OPTION_SPILL_LOG,
    OPTION_COUNT
};

/* A choice's value is its place in the table's list. A path's is a hash, and zero if it is empty.
 */
enum { DRIVER_CUDA, DRIVER_CPU };
enum { BACKING_AUTO, BACKING_MAPPED, BACKING_CLASSIC };
enum { CHECK_OFF, CHECK_ON, CHECK_SANITIZER };
enum { INTERCEPT_ON, INTERCEPT_OFF };
enum { CONTROL_OFF, CONTROL_ON };
enum { LEND_AUTO, LEND_ON, LEND_OFF };
enum { SPILL_OFF, SPILL_ON };
enum { POLICY_LEARN, POLICY_NEWEST, POLICY_RANDOM };

#define NO_LIMIT UINT64_MAX

/* Fails while a variable holds a bad value that no call has replaced. */
tenure_status options_check(void);
/* The same with no message. */
bool options_are_bad(void);

/* The value in force; the default, if the variable is bad. */
uint64_t option_value(enum option option);

/* The same for a size that may be a percentage of `whole`. While that is zero, as when it is not
 * known yet, a percentage is no limit. */
uint64_t option_bytes(enum option option, uint64_t whole);

/* The value as it was written, in a buffer of this thread's. */
const char *option_text(enum option option);

const char *option_variable(enum option option);

/* Refuses any other value from now on. Fails if `value` is no longer the one in force. */
bool option_fix(enum option option, uint64_t value);

tenure_status option_set(const char *name, const char *text, enum option *changed);
void option_describe(enum option option, tenure_option_info *info);

#endif
