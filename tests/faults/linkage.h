/* The dynamic symbols of the libtenure.so that is loaded. */
#ifndef TENURE_TESTS_LINKAGE_H
#define TENURE_TESTS_LINKAGE_H

#include <stddef.h>

/* Sends the library's calls of a libc function to another, if it makes any. Nobody else's calls
 * change, so the CPU driver, the test and a sanitizer's interceptors go on as they were. */
void redirect_import(const char *name, void *replacement);

/* The name of an exported function, or NULL past the last. */
const char *export_at(size_t index);

#endif
