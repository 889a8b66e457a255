/* Files of the test's own, which Tenure reads in the place of those under /proc and /sys. */
#ifndef TENURE_TESTS_KERNEL_FILES_H
#define TENURE_TESTS_KERNEL_FILES_H

#include <stddef.h>

/* Sets the text of a file, or with NULL removes it. A path may have the wildcards of fnmatch().
 * From the first call on, Tenure finds no file but these. */
void show_file(const char *folder, const char *name, const char *text);

/* Checks that pinned and shared blocks are refused beyond an amount that is under 1 GiB. */
void check_available(size_t mebibytes);

#endif
