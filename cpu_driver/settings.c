#include "settings.h"

#include <ctype.h>
#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define GIB ((uint64_t)1 << 30)

/* ThreadSanitizer leaves a program too few addresses to reserve many times 32 GiB for each device.
 */
#ifdef __SANITIZE_THREAD__
#define DEFAULT_DEVICE_BYTES (4 * GIB)
#else
#define DEFAULT_DEVICE_BYTES (32 * GIB)
#endif

#define MAX_DEVICE_BYTES (4096 * GIB)

enum { DEFAULT_DEVICES = 2, DEFAULT_VERSION = 13000, MIN_VERSION = 2000, MAX_VERSION = 99990 };

enum { FIRST_WITH_HOST_PAGES = 12020 };

/* As on PCIe. */
enum { DEFAULT_MAX_PEERS = 8 };

static struct settings values;

/* Zero if the suffix is not a unit. */
static uint64_t unit_bytes(const char *suffix) {
    static const char *const units[] = {"", "KiB", "MiB", "GiB"};
    for (size_t i = 0; i < sizeof units / sizeof *units; i++)
        if (strcmp(suffix, units[i]) == 0)
            return (uint64_t)1 << (10 * i);
    return 0;
}

static uint64_t read_number(const char *variable, uint64_t fallback, uint64_t least, uint64_t most,
                            bool is_size) {
    const char *text = getenv(variable);
    if (!text || !*text)
        return fallback;
    char *suffix = NULL;
    errno = 0;
    uint64_t number = strtoull(text, &suffix, 10);
    uint64_t unit = is_size || !*suffix ? unit_bytes(suffix) : 0;
    if (!isdigit((unsigned char)*text) || errno || !unit || number > most / unit ||
        number * unit < least) {
        values.valid = false;
        return fallback;
    }
    return number * unit;
}

static void read_settings(void) {
    values.valid = true;
    values.device_count =
        (int)read_number("TENURE_CPU_DEVICES", DEFAULT_DEVICES, 0, MAX_DEVICES, false);
    values.device_bytes =
        read_number("TENURE_CPU_MEMORY", DEFAULT_DEVICE_BYTES, 1, MAX_DEVICE_BYTES, true);
    values.version =
        (int)read_number("TENURE_CPU_VERSION", DEFAULT_VERSION, MIN_VERSION, MAX_VERSION, false);
    values.mapped_pages = read_number("TENURE_CPU_MAPPED_PAGES", 1, 0, 1, false);
    values.host_pages = read_number("TENURE_CPU_HOST_PAGES", 1, 0, 1, false) &&
                        values.mapped_pages && values.version >= FIRST_WITH_HOST_PAGES;
    values.peer_group =
        (int)read_number("TENURE_CPU_PEER_GROUP", MAX_DEVICES, 1, MAX_DEVICES, false);
    values.max_peers =
        (int)read_number("TENURE_CPU_MAX_PEERS", DEFAULT_MAX_PEERS, 0, MAX_DEVICES, false);
    values.rdma = read_number("TENURE_CPU_RDMA", 1, 0, 1, false);
    values.wsl = read_number("TENURE_CPU_WSL", 0, 0, 1, false);
}

const struct settings *settings(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_settings);
    return &values;
}
