/* A second copy of the table of options, which can read its variables again. The library's reads
 * them once in a process, and a process for each input would be a thousand times slower. */
#ifndef TENURE_TESTS_VARIABLES_H
#define TENURE_TESTS_VARIABLES_H

#include <tenure/tenure.h>

/* Describes an option as a process would find it that started with this text in its variable.
 * Returns the message that its allocations would fail with, or NULL. */
const char *read_as_variable(size_t index, const char *text, tenure_option_info *info);

#endif
