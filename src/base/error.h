/* The calling thread's last error, and sizes as people read them. */
#ifndef TENURE_BASE_ERROR_H
#define TENURE_BASE_ERROR_H

#include "base/util.h"

#include <tenure/tenure.h>

/* Replaces this thread's message. */
void error_set(const char *format, ...) __attribute__((format(printf, 1, 2), cold));
/* Adds to its end. */
void error_append(const char *format, ...) __attribute__((format(printf, 1, 2), cold));
const char *error_message(void);

struct saved_error {
    char text[1024];
};

struct saved_error error_save(void);

/* Sets the message and yields the status: `return fail(TENURE_..., "cause, figures, advice");` */
#define fail(status, ...) (error_set(__VA_ARGS__), (status))

/* Tenure's own bookkeeping found no memory. */
#define fail_bookkeeping()                                                                         \
    fail(TENURE_OUT_OF_MEMORY, "no host memory is left for Tenure's bookkeeping")

/* A system call failed, and errno says why. `action` completes "cannot ...". */
void error_set_system(const char *action) __attribute__((cold));
#define fail_system(action) (error_set_system(action), TENURE_SYSTEM_ERROR)

struct size_text {
    char text[24];
};

struct size_text size_text(uint64_t bytes);

/* "6.1 GiB", valid to the end of the statement. */
#define SIZE_TEXT(bytes) (size_text(bytes).text)

#endif
