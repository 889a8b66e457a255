#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[sizeof(struct saved_error)];

static void write_from(size_t start, const char *format, va_list arguments) {
    (void)vsnprintf(message + start, sizeof message - start, format, arguments);
}

void error_set(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_from(0, format, arguments);
    va_end(arguments);
}

void error_append(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_from(strlen(message), format, arguments);
    va_end(arguments);
}

void error_set_system(const char *action) {
    bool no_descriptor = errno == EMFILE;
    error_set("cannot %s: %m%s", action, no_descriptor ? ". Raise `ulimit -n`" : "");
}

const char *error_message(void) {
    return message;
}

struct saved_error error_save(void) {
    struct saved_error saved;
    memcpy(saved.text, message, sizeof message);
    return saved;
}

struct size_text size_text(uint64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct size_text result;
    unsigned unit = bytes ? log2_floor(bytes) / 10 : 0;
    if (unit == 0) {
        (void)snprintf(result.text, sizeof result.text, "%u B", (unsigned)bytes);
        return result;
    }
    /* Whole numbers only, as %f would follow the program's locale. */
    unsigned tenths = (unsigned)(((bytes >> (10 * (unit - 1))) * 10 + 512) >> 10);
    (void)snprintf(result.text, sizeof result.text, "%u.%u %s", tenths / 10, tenths % 10,
                   units[unit]);
    return result;
}
