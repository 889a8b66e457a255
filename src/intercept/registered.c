#include "intercept/registered.h"

#include "base/map.h"
#include "intercept/attach.h"
#include "intercept/contexts.h"
#include "intercept/counted.h"
#include "outside/registration.h"

#include <stdlib.h>

struct registration {
    size_t bytes;
    const struct context *context;
};

/* By address; under counted_lock(). */
static struct map registrations;

static void add(uintptr_t address, struct registration registration) {
    struct registration *record = malloc(sizeof *record);
    counted_lock();
    uint64_t *entry =
        record && !map_find(&registrations, address) ? map_add(&registrations, address) : NULL;
    if (entry && registration_count(registration.bytes, true)) {
        *record = registration;
        *entry = (uintptr_t)record;
    } else {
        if (entry)
            map_remove(&registrations, address);
        free(record);
    }
    counted_unlock();
}

/* The lock is held. It has no bytes if there was none. */
static struct registration take(uintptr_t address) {
    const uint64_t *entry = address ? map_find(&registrations, address) : NULL;
    if (!entry)
        return (struct registration){0};
    struct registration *record = (struct registration *)(uintptr_t)*entry;
    struct registration registration = *record;
    map_remove(&registrations, address);
    free(record);
    registration_count(registration.bytes, false);
    return registration;
}

void registered_end_context(const struct context *context) {
    counted_lock();
    for (size_t i = 0; i < registrations.capacity;) {
        struct map_entry entry = registrations.entries[i];
        if (entry.key && ((const struct registration *)(uintptr_t)entry.value)->context == context)
            take(entry.key);
        else
            i++;
    }
    counted_unlock();
}

/* To the driver, a pool's pinned memory is a registration, which the program must not end. */
static bool is_in_a_pool(const void *address) {
    struct known known = known_at((uintptr_t)address);
    return (known.is == IN_A_BLOCK || known.is == IN_NO_BLOCK || known.is == IN_THE_HEAP) &&
           known.account->kind == TENURE_PINNED;
}

CUresult hook_host_register(host_register_call *pass_on, void *address, size_t bytes,
                            unsigned flags) {
    if (is_in_a_pool(address))
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = pass_on(address, bytes, flags);
    if (!result && address && bytes)
        add((uintptr_t)address, (struct registration){bytes, home_context()});
    return result;
}

/* The count goes first, since another thread may register the range again at once. */
CUresult hook_host_unregister(host_unregister_call *pass_on, void *address) {
    if (is_in_a_pool(address))
        return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
    counted_lock();
    struct registration registration = take((uintptr_t)address);
    counted_unlock();
    CUresult result = pass_on(address);
    if (result && registration.bytes)
        add((uintptr_t)address, registration);
    return result;
}
