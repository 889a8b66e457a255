#include "spill/log.h"

#include "base/options.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

/* A buffer would be written a second time by a forked child. */
static int file = -1, logged_device = -1;

void log_begin(int device, size_t page_bytes) {
    if (logged_device >= 0 || !option_value(OPTION_SPILL_LOG))
        return;
    logged_device = device;
    const char *path = option_text(OPTION_SPILL_LOG);
    if ((file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) < 0)
        (void)fprintf(stderr, "tenure: cannot make the new file %s for the spill log: %m\n", path);
    else
        dprintf(file, "size %zx\n", page_bytes);
}

static bool is_logged(int device) {
    return file >= 0 && device == logged_device;
}

void log_forget_sides(int device) {
    if (is_logged(device))
        dprintf(file, "pages\n");
}

void log_page(int device, uint64_t address, enum side side) {
    if (is_logged(device))
        dprintf(file, "%s %" PRIx64 "\n", side == ON_HOST ? "host" : "card", address);
}

void log_launch(int device, struct kernel kernel, const struct named *named, size_t count) {
    if (!is_logged(device))
        return;
    for (size_t i = 0; i < count; i++)
        dprintf(file, "named %" PRIx64 " %" PRIx64 " %" PRIx64 "\n", named[i].start, named[i].bytes,
                (uint64_t)((double)named[i].bytes * named[i].times));
    dprintf(file, "launch %" PRIx64 " %" PRIx64 "\n", kernel.function, kernel.shape);
}

void log_sample(int device, struct kernel kernel, uint64_t host_bytes, double nanoseconds) {
    if (is_logged(device))
        dprintf(file, "sample %" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx64 "\n", kernel.function,
                kernel.shape, host_bytes, (uint64_t)nanoseconds);
}

void log_exchange(int device, uint64_t bytes, double nanoseconds) {
    if (is_logged(device))
        dprintf(file, "exchange %" PRIx64 " %" PRIx64 "\n", bytes, (uint64_t)nanoseconds);
}
