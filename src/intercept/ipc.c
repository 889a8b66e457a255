/* The hooks on legacy handles between processes, which the driver refuses for mapped pages. The
 * handle of one of Tenure's blocks holds a token, so its importer needs these hooks too. */
#include "intercept/ipc.h"

#include "backing/transport.h"
#include "base/call_stack.h"
#include "base/libraries.h"
#include "intercept/attach.h"
#include "intercept/contexts.h"
#include "intercept/free.h"
#include "intercept/sealed.h"
#include "observe/observe.h"
#include "order/deferred.h"
#include "order/watch.h"
#include "serve/pressure.h"
#include "share/export.h"
#include "share/import.h"
#include "share/server.h"
#include "trace/machine_code.h"
#include "trace/trace.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(TOKEN_TEXT_BYTES == sizeof(CUipcMemHandle), "a token must fill a handle");

/* A handle that is opened again gives the same address, until it has been closed as often. */
struct opened {
    struct token token;
    struct context *context; /* the only one of its device that may open it */
    uintptr_t address;
    uint64_t generation;
    size_t count;
    struct opened *next;
};

/* It is held across an import, so that two threads that open one handle get one block. */
STATIC_LOCK(opened_lock, LOCK_OPENED)
static struct opened *all_opened;

/* That of this process, once it has made a handle. */
static _Atomic uint64_t own_server;

_Atomic bool ipc_has_opened;

/* Or may be, if the loader is busy. */
static bool is_called_by_ucx(void) {
    void *frames[8];
    struct loaded_file file;
    for (int left = call_stack(frames, COUNT_OF(frames)); left--;)
        if (machine_code_find_file((uintptr_t)frames[left], &file) ? transport_is_ucx(file.name)
                                                                   : libraries_walk_is_slow())
            return true;
    return false;
}

/* A peer's UCX tries the first handle of a GPU, and takes the outcome for that of all. One that is
 * not on Tenure cannot open a token, and would fail on it after a handle of the driver's. So it
 * gets none that it can open, and takes another path from the start. */
static CUresult get_from_driver(ipc_get_call *pass_on, CUipcMemHandle *handle,
                                CUdeviceptr address) {
    CUresult result = pass_on(handle, address);
    if (!result && transport_is_late_ucx() && is_called_by_ucx())
        sealed_wrap(handle);
    return result;
}

CUresult hook_ipc_get(ipc_get_call *pass_on, CUipcMemHandle *handle, CUdeviceptr address) {
    struct known known = known_at(address);
    if (known.is == THE_DRIVERS || known.is == PASSED_ON || known.in_classic_slab)
        return get_from_driver(pass_on, handle, address);
    if (!handle || known.is != IN_A_BLOCK || known.account->kind != TENURE_DEVICE ||
        known_is_ordered(&known))
        return CUDA_ERROR_INVALID_VALUE;
    unsigned long long id;
    CUresult result = cuda.context_id(NULL, &id);
    if (result)
        return result;
    struct token token;
    tenure_status status = export_block(known.start, known.bytes, &token);
    if (status || (status = server_start(&token.server)))
        return status == TENURE_UNSUPPORTED ? CUDA_ERROR_NOT_SUPPORTED : CUDA_ERROR_MAP_FAILED;
    store_relaxed(&own_server, token.server);
    token_write(handle->reserved, token);
    return CUDA_SUCCESS;
}

/* Closes it at once, so that its exporter can have the memory back. */
static CUresult close_import(const struct known *block) {
    CUresult result = free_after_device(block, block->start);
    inside_driver_call = true;
    deferred_drain(ONLY_IF_READY, watch_is_on() ? WHOLE_CONTEXTS : STREAMS_ONLY);
    inside_driver_call = false;
    return result;
}

/* A handle closes with its context. Without the stand-in, nothing says when that ends, and there
 * are no clients but those of imports. */
static void close_orphans(void) {
    if (watch_is_on() || !driver_is_ready())
        return;
    for (const struct client *each = client_first(); each; each = client_next(each))
        if (each->manner.context && context_is_dead(each->manner.context))
            clients_end_context(each->manner.context, observe_free_if_live);
}

AT_LOAD(offer_closing_orphans) {
    pressure_close_orphans = close_orphans;
}

/* The lock is held. */
static CUresult import(struct opened *opened, struct context *context) {
    const struct client *client =
        client_for((struct manner){.library = the_driver, .context = context});
    struct request request = request_for(opened->token.bytes);
    request.owner = client ? client->owner : 0;
    request.device = context->device;
    inside_driver_call = true;
    tenure_status status = import_block(opened->token, &request);
    inside_driver_call = false;
    opened->address = request.address;
    opened->generation = request.generation;
    return status == TENURE_STALE_TOKEN     ? CUDA_ERROR_INVALID_HANDLE
           : status == TENURE_OUT_OF_MEMORY ? CUDA_ERROR_OUT_OF_MEMORY
           : status == TENURE_UNSUPPORTED   ? CUDA_ERROR_PEER_ACCESS_UNSUPPORTED
           : status                         ? CUDA_ERROR_MAP_FAILED
                                            : CUDA_SUCCESS;
}

/* The lock is held. Records whose blocks have gone with their contexts are dropped on the way. */
static struct opened **find(const struct token *token, int device, uintptr_t address) {
    struct opened **link = &all_opened;
    for (struct opened *each; (each = *link);) {
        if (token
                ? memcmp(&each->token, token, sizeof *token) != 0 || each->context->device != device
                : each->address != address) {
            link = &each->next;
        } else if (!context_is_dead(each->context) &&
                   known_at(each->address).generation == each->generation) {
            break;
        } else {
            *link = each->next;
            free(each);
        }
    }
    return link;
}

CUresult hook_ipc_open(ipc_open_call *pass_on, CUdeviceptr *block, CUipcMemHandle handle,
                       unsigned flags) {
    if (sealed_unwrap(&handle) || strncmp(handle.reserved, TOKEN_MARK, strlen(TOKEN_MARK)) != 0)
        return pass_on(block, handle, flags);
    struct token token;
    handle.reserved[TOKEN_TEXT_BYTES - 1] = 0;
    if (token_read(handle.reserved, &token) != TENURE_OK)
        return CUDA_ERROR_INVALID_HANDLE;
    struct context *context = home_context();
    if (!block || flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS || !token.bytes)
        return CUDA_ERROR_INVALID_VALUE;
    if (!context || token.server == load_relaxed(&own_server))
        return CUDA_ERROR_INVALID_CONTEXT;

    trace_is_on();
    close_orphans();
    lock_acquire(&opened_lock);
    struct opened **link = find(&token, context->device, 0);
    CUresult result = CUDA_SUCCESS;
    if (!*link) {
        struct opened *opened = calloc(1, sizeof *opened);
        if (opened)
            *opened = (struct opened){.token = token, .context = context};
        if ((result = opened ? import(opened, context) : CUDA_ERROR_OUT_OF_MEMORY))
            free(opened);
        else
            *link = opened;
    }
    if (!result && (*link)->context != context)
        result = CUDA_ERROR_INVALID_HANDLE;
    if (!result) {
        store_relaxed(&ipc_has_opened, true);
        (*link)->count++;
        *block = (*link)->address;
    }
    lock_release(&opened_lock);
    return result;
}

CUresult hook_ipc_close(ipc_close_call *pass_on, CUdeviceptr block) {
    struct known known = known_at(block);
    if (known.is == THE_DRIVERS)
        return pass_on(block);
    lock_acquire(&opened_lock);
    struct opened **link = find(NULL, NO_DEVICE, block);
    struct opened *opened = *link;
    bool last = opened && !--opened->count;
    if (last)
        *link = opened->next;
    lock_release(&opened_lock);
    if (!last)
        return opened ? free_wait(&known, &(bool){false}) : CUDA_ERROR_INVALID_VALUE;
    free(opened);
    return close_import(&known);
}
