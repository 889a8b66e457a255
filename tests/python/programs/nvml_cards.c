/* An NVML that knows one card, whose UUID is in MOCK_UUID: number 5, with 40 of 100 MiB free. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_FOUND = 6, MIB = 1 << 20 };

struct memory {
    unsigned long long total, free, used;
};

static int started, card;

int nvmlInit_v2(void) {
    started = 1;
    return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, void **handle) {
    const char *known = getenv("MOCK_UUID");
    *handle = &card;
    return !started ? UNINITIALIZED : known && strcmp(uuid, known) == 0 ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetIndex(void *handle, unsigned *index) {
    *index = 5;
    return handle == &card ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetName(void *handle, char *name, unsigned length) {
    (void)snprintf(name, length, "Mock GPU");
    return handle == &card ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetMemoryInfo(void *handle, struct memory *memory) {
    *memory = (struct memory){.total = 100 * MIB, .free = 40 * MIB, .used = 60 * MIB};
    return handle == &card ? SUCCESS : INVALID_ARGUMENT;
}
