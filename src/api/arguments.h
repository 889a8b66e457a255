/* Checks that the exported functions share. */
#ifndef TENURE_API_ARGUMENTS_H
#define TENURE_API_ARGUMENTS_H

#include "ledger/ledger.h"

#define fail_null(name) fail(TENURE_INVALID_ARGUMENT, "%s: `%s` is NULL", __func__, name)

tenure_status refuse_kind(tenure_kind kind);

/* `use` completes "the flags do not apply to ...". */
tenure_status check_flags(uint32_t flags, uint32_t allowed, const char *use);

/* Refuses NULL, and more bytes than any memory has. */
tenure_status check_extent(const char *action, uintptr_t address, size_t bytes);

tenure_status read_options(const tenure_alloc_options *options, tenure_kind kind,
                           struct request *request);

/* For a block that exists already: only its owner can be chosen. */
tenure_status read_plain_options(const tenure_alloc_options *options, const char *use,
                                 struct request *request);

/* Hands a granted request to the caller. `options` may be NULL. */
static inline tenure_status deliver(const struct request *request, void **block,
                                    const tenure_alloc_options *options) {
    *block = (void *)request->address;
    if (options && options->generation)
        *options->generation = request->generation;
    return TENURE_OK;
}

/* A caller's struct starts with its size, which is larger if it was compiled for a later release.
 * `size` is this release's. When a struct gains a field, its first size must stay acceptable. */

/* Refuses a struct that is missing or whose size is not set. */
tenure_status check_struct(const void *theirs, size_t size, const char *type);

/* Also refuses later fields unless they are zero. */
tenure_status check_input(const void *theirs, size_t size, const char *type);

/* Fills all of a checked struct but its size. Later fields become zero. */
void write_struct(void *theirs, const void *ours, size_t size);

/* Takes TENURE_ALL_DEVICES too. */
tenure_status check_device(int device);

#endif
