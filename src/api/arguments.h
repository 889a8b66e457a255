/* Checks that the exported functions share. */
#ifndef TENURE_API_ARGUMENTS_H
#define TENURE_API_ARGUMENTS_H

#include "base/sized.h"
#include "ledger/ledger.h"

#define fail_null(name) fail(TENURE_INVALID_ARGUMENT, "%s: `%s` is NULL", __func__, name)

tenure_status refuse_kind(tenure_kind kind);

/* `use` completes "the flags do not apply to ...". */
tenure_status check_flags(uint32_t flags, uint32_t allowed, const char *use);

/* Refuses NULL, and more bytes than any memory has. */
tenure_status check_extent(const char *action, uintptr_t address, size_t bytes);

/* Comes before any other use of the options, which may be NULL. Those of another release are
 * replaced by `copy`. */
static inline tenure_status accept_options(const tenure_alloc_options **options,
                                           tenure_alloc_options *copy) {
    const tenure_alloc_options *theirs = *options;
    if (LIKELY(!theirs || theirs->size == sizeof *theirs))
        return TENURE_OK;
    *options = copy;
    return sized_read(copy, theirs, tenure_alloc_options);
}

tenure_status read_options(const tenure_alloc_options *options, tenure_kind kind,
                           struct request *request);

/* For a block that exists already: only its owner can be chosen. */
tenure_status read_plain_options(const tenure_alloc_options *options, const char *use,
                                 struct request *request);

/* The same, and the device whose kernels are to reach it. */
tenure_status read_import_options(const tenure_alloc_options *options, struct request *request);

/* Hands a granted request to the caller. `options` may be NULL. */
static inline tenure_status deliver(const struct request *request, void **block,
                                    const tenure_alloc_options *options) {
    *block = (void *)request->address;
    if (options && options->generation)
        *options->generation = request->generation;
    return TENURE_OK;
}

/* Takes TENURE_ALL_DEVICES too. */
tenure_status check_device(int device);

#endif
