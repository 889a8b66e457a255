/* The exported calls on registering memory, and on sharing it with other processes. */
#include "api/arguments.h"
#include "growth/slab.h"
#include "order/deferred.h"
#include "outside/registration.h"
#include "outside/unregister.h"
#include "share/export.h"
#include "share/import.h"
#include "share/server.h"

#include <string.h>

/* A pinned block has lost its pinning if its context has died. */
static tenure_status pin_again(uintptr_t address) {
    struct context *context;
    if (registration_touches(address, 1))
        return TENURE_OK;
    tenure_status status = stream_choose_context(NULL, NO_DEVICE, &context);
    if (status || (status = slab_revive(address, context)) != TENURE_OUT_OF_MEMORY)
        return status;
    deferred_drain(WAIT_FOR_FENCES, WHOLE_CONTEXTS);
    return slab_revive(address, context);
}

tenure_status tenure_register(const void *address, size_t bytes, uint32_t flags) {
    tenure_status status = check_flags(flags, TENURE_READ_ONLY, "a registration");
    if (status || !bytes || (status = check_extent("register", (uintptr_t)address, bytes)))
        return status;
    status = register_now((uintptr_t)address, bytes, flags & TENURE_READ_ONLY);
    return status ? status : pin_again((uintptr_t)address);
}

tenure_status tenure_unregister(const void *address, size_t bytes) {
    if (!bytes)
        return TENURE_OK;
    tenure_status status = check_extent("unregister", (uintptr_t)address, bytes);
    return status ? status : registration_remove((uintptr_t)address, bytes);
}

tenure_status tenure_unregister_later(const void *address, size_t bytes, tenure_deleter release,
                                      void *argument) {
    tenure_status status =
        bytes ? check_extent("unregister", (uintptr_t)address, bytes) : TENURE_OK;
    return status ? status : unregister_later((uintptr_t)address, bytes, release, argument);
}

tenure_status tenure_export(char token[TENURE_TOKEN_BYTES], const void *address, size_t bytes) {
    if (!token)
        return fail_null("token");
    token[0] = '\0';
    struct token made = {0};
    tenure_status status;
    if (bytes && ((status = check_extent("export", (uintptr_t)address, bytes)) ||
                  (status = export_block((uintptr_t)address, bytes, &made)) ||
                  (status = server_start(&made.server))))
        return status;
    memset(token, 0, TENURE_TOKEN_BYTES);
    token_write(token, made);
    return TENURE_OK;
}

tenure_status tenure_import(void **block, size_t *bytes, const char *token,
                            const tenure_alloc_options *options) {
    if (block)
        *block = NULL;
    if (bytes)
        *bytes = 0;
    if (!block || !token)
        return fail_null(block ? "token" : "block");
    struct token read;
    tenure_alloc_options copy;
    tenure_status status = token_read(token, &read);
    if (status || (status = accept_options(&options, &copy)))
        return status;
    struct request request = request_for(read.bytes);
    if ((options && (status = read_import_options(options, &request))) ||
        (read.bytes && (status = import_block(read, &request))))
        return status;
    if (bytes)
        *bytes = read.bytes;
    return deliver(&request, block, options);
}
