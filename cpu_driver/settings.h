/* The TENURE_CPU_* variables, read once at the first call. Needs no lock. */
#ifndef TENURE_CPU_DRIVER_SETTINGS_H
#define TENURE_CPU_DRIVER_SETTINGS_H

#include <stdbool.h>
#include <stddef.h>

/* A set of devices fits in one 64-bit word. */
enum { MAX_DEVICES = 64 };

struct settings {
    bool valid; /* a bad value leaves its default in place, and fails cuInit */
    int device_count;
    size_t device_bytes;
    int version;
    bool mapped_pages;
    bool host_pages;
    int peer_group; /* so many devices in a row have paths to each other */
    int max_peers;
    bool rdma;
    bool wsl;
};

const struct settings *settings(void);

#endif
