/* Reading the text files in which the kernel gives its counts and limits. */
#ifndef TENURE_BACKING_KERNEL_FILE_H
#define TENURE_BACKING_KERNEL_FILE_H

#include <stdint.h>
#include <stdio.h>

/* NULL if it cannot be read. */
FILE *kernel_file_open(const char *folder, const char *name);

/* The number after `key`, on the first line that starts with that. If there is no such file, line
 * or number, it is `otherwise`. */
uint64_t kernel_file_number(const char *folder, const char *name, const char *key,
                            uint64_t otherwise);

#endif
