#include "spill/log.h"

#include "base/options.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

enum { LONGEST_LINE = 128 };

static int file = -1, logged_device = -1;

/* A write for each line would take longer than the job. A FILE's buffer would be written a second
 * time by a forked child. */
static char lines[64 * KIB];
static size_t used;
static pid_t writer;

void log_flush(void) {
    if (used && writer == getpid())
        (void)!write(file, lines, used);
    used = 0;
}

__attribute__((format(printf, 1, 2))) static void write_line(const char *format, ...) {
    va_list values;
    va_start(values, format);
    used += (size_t)vsnprintf(lines + used, LONGEST_LINE, format, values);
    va_end(values);
    if (used + LONGEST_LINE > sizeof lines)
        log_flush();
}

void log_begin(int device, size_t page_bytes) {
    if (logged_device >= 0 || !option_value(OPTION_SPILL_LOG))
        return;
    logged_device = device;
    writer = getpid();
    const char *path = option_text(OPTION_SPILL_LOG);
    if ((file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) < 0)
        (void)fprintf(stderr, "tenure: cannot make the new file %s for the spill log: %m\n", path);
    else
        write_line("size %zx\n", page_bytes);
}

static bool is_logged(int device) {
    return file >= 0 && device == logged_device;
}

void log_forget_sides(int device) {
    if (is_logged(device))
        write_line("pages\n");
}

void log_page(int device, uint64_t address, enum side side) {
    if (is_logged(device))
        write_line("%s %" PRIx64 "\n", side == ON_HOST ? "host" : "card", address);
}

void log_launch(int device, struct kernel kernel, const struct named *named, size_t count) {
    if (!is_logged(device))
        return;
    for (size_t i = 0; i < count; i++)
        write_line("named %" PRIx64 " %" PRIx64 " %" PRIx64 "\n", named[i].start, named[i].bytes,
                   (uint64_t)((double)named[i].bytes * named[i].times));
    write_line("launch %" PRIx64 " %" PRIx64 "\n", kernel.function, kernel.shape);
}

void log_sample(int device, struct kernel kernel, uint64_t host_bytes, double nanoseconds) {
    if (is_logged(device))
        write_line("sample %" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx64 "\n", kernel.function,
                   kernel.shape, host_bytes, (uint64_t)nanoseconds);
}

void log_exchange(int device, uint64_t bytes, double nanoseconds) {
    if (is_logged(device))
        write_line("exchange %" PRIx64 " %" PRIx64 "\n", bytes, (uint64_t)nanoseconds);
}
