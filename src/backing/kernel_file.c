#include "backing/kernel_file.h"

#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_LINE = 256 };

FILE *kernel_file_open(const char *folder, const char *name) {
    char path[PATH_MAX];
    bool fits = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path;
    /* With "c", a thread is not cancelled while it reads, which it may do in an allocation. */
    return fits ? fopen(path, "rce") : NULL;
}

uint64_t kernel_file_number(const char *folder, const char *name, const char *key,
                            uint64_t otherwise) {
    FILE *file = kernel_file_open(folder, name);
    if (!file)
        return otherwise;
    char line[LONGEST_LINE];
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, key, strlen(key)) == 0;
    (void)fclose(file);
    if (!found)
        return otherwise;
    const char *digits = line + strlen(key);
    char *end;
    uint64_t number = strtoull(digits, &end, 10);
    return end == digits ? otherwise : number;
}
