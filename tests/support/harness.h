/* What every C test includes: cases, checks, and a way to skip.
 *
 * The harness supplies main(), which runs the one case named by argv[1]; with no argument it lists
 * them. TENURE_DRIVER chooses the driver for the test as it does for Tenure. A case passes if it
 * returns and the CPU driver has counted no violation. */
#ifndef TENURE_TESTS_HARNESS_H
#define TENURE_TESTS_HARNESS_H

#include "support/cuda_calls.h"
#include "support/gate.h"

#include <tenure/tenure.h>

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* Defines a case. CMake finds it by this macro at the start of a line. */
#define TEST(name)                                                                                 \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void) {                               \
        test_register(#name, name);                                                                \
    }                                                                                              \
    static void name(void)

/* A failed check prints its place, its values and tenure_last_error(), and ends the process. */
#define FAIL(...) test_fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))
#define CHECK_EQUAL(actual, expected)                                                              \
    check_equal(__FILE__, __LINE__, #actual, (uint64_t)(actual), (uint64_t)(expected))
#define CHECK_CONTAINS(text, part) check_contains(__FILE__, __LINE__, text, part)

/* For calls to Tenure. */
#define CHECK_STATUS(call, expected) check_status(__FILE__, __LINE__, #call, call, expected)
#define CHECK_OK(call) CHECK_STATUS(call, TENURE_OK)
#define CHECK_REFUSED(call, status, cause)                                                         \
    (CHECK_STATUS(call, status), CHECK_CONTAINS(tenure_last_error(), cause))

/* For calls to the driver. */
#define CHECK_RESULT(call, expected)                                                               \
    check_result(__FILE__, __LINE__, #call, (CUresult)(call), expected)
#define CHECK_CUDA(call) CHECK_RESULT(call, CUDA_SUCCESS)

/* Checks that every byte of device or host memory has the value. It waits for no stream. */
#define CHECK_FILLED(block, bytes, value) check_filled(__FILE__, __LINE__, block, bytes, value)

/* Ends the process with the status that CTest shows as skipped. */
_Noreturn void skip(const char *reason);

/* argv[2], or "". */
const char *test_argument(void);

/* Runs the function on a new thread, and waits for that to exit. */
void run_on_thread(void (*function)(void *), void *argument);
/* Forks, runs the function in the child and returns its wait status. A hung child is killed. */
int run_in_child(void (*function)(void *), void *argument);
pid_t fork_or_fail(void);

/* Of a folder such as /proc/self/fd. */
size_t count_entries(const char *path);

void sleep_milliseconds(unsigned milliseconds);
uint64_t now_milliseconds(void);

/* The rest serves the macros. */
void test_register(const char *name, void (*function)(void));
__attribute__((format(printf, 3, 4))) _Noreturn void test_fail(const char *file, int line,
                                                               const char *format, ...);
void check_contains(const char *file, int line, const char *text, const char *part);
void check_filled(const char *file, int line, const void *block, size_t bytes, uint8_t value);
const char *test_status_name(tenure_status status);

/* Inline, so that the static analyzer sees that a failed check does not return. */
static inline void check_equal(const char *file, int line, const char *text, uint64_t actual,
                               uint64_t expected) {
    if (actual != expected)
        test_fail(file, line, "%s is %lld (%#llx), not %lld (%#llx)", text, (long long)actual,
                  (unsigned long long)actual, (long long)expected, (unsigned long long)expected);
}

static inline void check_status(const char *file, int line, const char *text, tenure_status actual,
                                tenure_status expected) {
    if (actual != expected)
        test_fail(file, line, "%s gave %s, not %s", text, test_status_name(actual),
                  test_status_name(expected));
}

static inline void check_result(const char *file, int line, const char *text, CUresult actual,
                                CUresult expected) {
    if (actual != expected)
        test_fail(file, line, "%s gave %s, not %s", text, result_name(actual),
                  result_name(expected));
}

#endif
