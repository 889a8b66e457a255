#include "api/arguments.h"

#define LARGEST_ALIGNMENT GIB
/* Libraries count in steps of their alignment, and a sliver between two blocks would serve none. */
#define LARGEST_TENANT_GRAIN ((size_t)512)

SLOW_PATH tenure_status refuse_kind(tenure_kind kind) {
    return fail(TENURE_INVALID_ARGUMENT,
                "%d is no kind of memory that this call takes; see tenure_kind", (int)kind);
}

tenure_status check_flags(uint32_t flags, uint32_t allowed, const char *use) {
    return flags & ~allowed ? fail(TENURE_INVALID_ARGUMENT, "the flags %#x do not apply to %s",
                                   flags & ~allowed, use)
                            : TENURE_OK;
}

tenure_status check_extent(const char *action, uintptr_t address, size_t bytes) {
    if (!address)
        return fail(TENURE_INVALID_ARGUMENT, "cannot %s NULL", action);
    if (bytes > BLOCK_MAX_BYTES || address + bytes < address)
        return fail(TENURE_INVALID_ARGUMENT, "cannot %s %s at %p: no memory is that large", action,
                    SIZE_TEXT(bytes), (void *)address);
    return TENURE_OK;
}

/* Reading counts does not start the driver, so until it has started any device may exist. */
tenure_status check_device(int device) {
    CUdevice handle;
    if (device == TENURE_ALL_DEVICES)
        return TENURE_OK;
    if (driver_is_ready())
        return device_handle(device, &handle);
    return device >= 0 && device < MAX_DEVICES
               ? TENURE_OK
               : fail(TENURE_NO_DEVICE, "there is no device %d", device);
}

static tenure_status read_common(const tenure_alloc_options *options, uint32_t allowed_flags,
                                 const char *use, struct request *request) {
    tenure_status status = check_flags(options->flags, allowed_flags, use);
    if (status)
        return status;
    if (options->device && !(options->flags & TENURE_ON_DEVICE))
        return fail(TENURE_INVALID_ARGUMENT, "`device` is %d, but TENURE_ON_DEVICE is not set",
                    options->device);
    request->owner = options->owner;
    request->tag = options->tag;
    return options->owner ? owner_check(options->owner) : TENURE_OK;
}

tenure_status read_plain_options(const tenure_alloc_options *options, const char *use,
                                 struct request *request) {
    return read_common(options, 0, use, request);
}

static tenure_status read_device(const tenure_alloc_options *options, struct request *request) {
    if (!(options->flags & TENURE_ON_DEVICE))
        return TENURE_OK;
    if (options->device < 0)
        return fail(TENURE_NO_DEVICE, "there is no device %d", options->device);
    request->device = options->device;
    return TENURE_OK;
}

tenure_status read_import_options(const tenure_alloc_options *options, struct request *request) {
    tenure_status status = read_common(options, TENURE_ON_DEVICE, "an import", request);
    return status ? status : read_device(options, request);
}

tenure_status read_options(const tenure_alloc_options *options, tenure_kind kind,
                           struct request *request) {
    uint32_t flavours = kind == TENURE_DEVICE   ? TENURE_CLASSIC
                        : kind == TENURE_PINNED ? TENURE_HUGE_PAGES | TENURE_WRITE_COMBINED
                                                : 0;
    uint32_t placing = kind == TENURE_DEVICE || kind == TENURE_PINNED ? TENURE_ON_DEVICE : 0;
    uint32_t offering = kind == TENURE_DEVICE ? TENURE_KERNEL_FREE : 0;
    uint32_t renting = kind == TENURE_HOST || kind == TENURE_SHARED ? 0 : TENURE_AS_TENANT;
    tenure_status status = read_common(options, flavours | placing | offering | renting,
                                       "this kind of memory", request);
    if (status)
        return status;
    if (options->flags & offering && options->flags & flavours)
        return fail(TENURE_INVALID_ARGUMENT,
                    "a kernel cannot free a classic block; pass one of the two flags");
    request->flavour = options->flags & flavours;
    if (request->flavour && !is_power_of_two(request->flavour))
        return fail(TENURE_INVALID_ARGUMENT,
                    "write-combined memory cannot have huge pages; pass one "
                    "of the two flags");
    if (options->alignment &&
        (!is_power_of_two(options->alignment) || options->alignment > LARGEST_ALIGNMENT))
        return fail(TENURE_INVALID_ARGUMENT,
                    "the alignment is %zu, but must be a power of two up to 1 GiB",
                    options->alignment);
    request->alignment = larger(options->alignment, BLOCK_GRAIN);
    if (options->flags & TENURE_AS_TENANT) {
        if (!options->owner || options->flags & TENURE_KERNEL_FREE)
            return fail(TENURE_INVALID_ARGUMENT,
                        "a tenant's block needs an owner, and no kernel can free it");
        request->as_tenant = true;
        request->size = round_up(request->size, smaller(request->alignment, LARGEST_TENANT_GRAIN));
    }
    return read_device(options, request);
}
