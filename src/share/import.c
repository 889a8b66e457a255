#include "share/import.h"

#include "base/options.h"
#include "base/thread.h"
#include "growth/peers.h"
#include "order/deferred.h"
#include "outside/adopt.h"
#include "share/mapping.h"
#include "share/shared.h"
#include "trace/trace.h"

#include <stdlib.h>
#include <unistd.h>

/* One open device block. */
struct import {
    struct link *link;
    struct mapping *mapping;
    uint64_t hold;
};

static tenure_status fail_for_descriptor(void) {
    return fail(TENURE_SYSTEM_ERROR, "the exporter's descriptor did not arrive: one of the two "
                                     "processes has too many files open. Raise `ulimit -n`");
}

/* The link's mutex is held from here to release(). */

/* The mapping keeps the page, so neither its descriptor nor its handle is needed afterwards. */
static tenure_status map_next_page(const struct import *import) {
    struct mapping *mapping = import->mapping;
    struct question question = {
        .verb = VERB_FETCH, .hold = import->hold, .offset = mapping->mapped_bytes};
    struct answer answer;
    int descriptor;
    tenure_status status = link_ask(import->link, question, &answer, &descriptor);
    if (status || descriptor == NO_DESCRIPTOR)
        return status ? status : fail_for_descriptor();
    CUmemGenericAllocationHandle handle;
    CUresult result = cuda.page_import(&handle, (void *)(intptr_t)descriptor,
                                       CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    close(descriptor);
    if (result)
        return driver_fail(result, "cuMemImportFromShareableHandle");
    if (!(status =
              mapping->pages->alias(mapping->base + mapping->mapped_bytes, answer.bytes, handle)))
        mapping->mapped_bytes += answer.bytes;
    cuda.page_release(handle);
    return status;
}

static tenure_status map_pages(const struct import *import, int device) {
    struct mapping *mapping = import->mapping;
    tenure_device_info info;
    struct backing backing;
    tenure_status status = device_describe(device, &info);
    if (status || (status = device_pages_init(&backing, device, &info)))
        return status;
    mapping->pages = backing.pages;
    status = backing.pages->reserve(&backing, mapping->bytes, &mapping->base);
    while (!status && mapping->mapped_bytes < mapping->bytes)
        status = map_next_page(import);
    mapping->borrowed = (struct borrowed_pages){
        .device = device, .address = mapping->base, .bytes = mapping->bytes};
    return status ? status : access_borrow(&mapping->borrowed);
}

static tenure_status open_slab(struct mapping *mapping, const struct answer *answer) {
    CUdeviceptr base = 0;
    CUresult result = cuda.slab_import(&base, answer->slab, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    mapping->base = result ? 0 : base;
    /* The current context is a live one, so the driver means the exporter's. */
    if (result == CUDA_ERROR_INVALID_CONTEXT)
        return fail(TENURE_UNSUPPORTED,
                    "cannot import a classic block in the process that exported it. Use the block "
                    "itself");
    tenure_status status = driver_check(result, "cuIpcOpenMemHandle");
    if (result == CUDA_ERROR_INVALID_HANDLE)
        error_append(". The block's classic slab has gone, or is open in another context of this "
                     "process: import in that one");
    return status;
}

static uintptr_t address_in(const struct mapping *mapping, const struct answer *answer) {
    return mapping->base + (answer->first - mapping->first) + answer->offset;
}

static bool covers(const struct mapping *mapping, const struct answer *answer) {
    return !mapping->slab && mapping->era == answer->era && mapping->first <= answer->first &&
           answer->first + answer->bytes <= mapping->first + mapping->bytes;
}

/* Blocks are told by their addresses, so two imports of the same bytes need two mappings. */
static struct mapping *find_mapping(const struct link *link, const struct answer *answer,
                                    size_t bytes) {
    struct mapping *mapping = answer->form == FORM_PAGES ? link->mappings : NULL;
    while (mapping &&
           !(covers(mapping, answer) && range_make_way(address_in(mapping, answer), bytes)))
        mapping = mapping->next;
    return mapping;
}

static tenure_status map(struct import *import, const struct answer *answer, size_t bytes,
                         int device) {
    if ((import->mapping = find_mapping(import->link, answer, bytes))) {
        import->mapping->references++;
        return TENURE_OK;
    }
    if (!(import->mapping = malloc(sizeof *import->mapping)))
        return fail_bookkeeping();
    *import->mapping = (struct mapping){.bytes = answer->bytes,
                                        .first = answer->first,
                                        .era = answer->era,
                                        .slab = answer->form == FORM_SLAB,
                                        .references = 1,
                                        .next = import->link->mappings};
    import->link->mappings = import->mapping;
    return import->mapping->slab ? open_slab(import->mapping, answer) : map_pages(import, device);
}

/* In this order, because the exporter may reuse the bytes as soon as it is told. */
static void undo(const struct import *import, bool alive) {
    if (import->mapping)
        mapping_drop(import->link, import->mapping, alive);
    link_tell(import->link, (struct question){.verb = VERB_CLOSE, .hold = import->hold});
}

static void release(void *argument, bool alive) {
    struct import *import = argument;
    if (!driver_was_forked()) {
        pthread_mutex_lock(&import->link->mutex);
        mapping_keep(import->link, import->mapping);
        undo(import, alive);
        pthread_mutex_unlock(&import->link->mutex);
        link_close(import->link);
    }
    free(import);
}

/* Who an import is for, and where its memory is. */
struct place {
    int holder, user;
    bool user_is_named;
    struct context *context; /* that opens it */
};

/* A legacy handle serves only the context that opens it, so that is the named user's. Pages need
 * none on their own device, where a new one would take hundreds of megabytes. */
static tenure_status find_place(const struct answer *answer, int named, struct place *place) {
    struct context *current;
    tenure_status status = device_of_uuid(&answer->device, &place->holder);
    if (status || (status = context_current(&current)))
        return status;
    place->user_is_named = named != NO_DEVICE;
    place->user = place->user_is_named ? named : current ? current->device : place->holder;
    bool opened_by_user = answer->form == FORM_SLAB && place->user_is_named;
    if (opened_by_user && (status = peers_open(place->holder, place->user)))
        return status;
    int device = opened_by_user ? place->user : place->holder;
    place->context = current;
    return current && (current->device == device || current->device == named)
               ? TENURE_OK
               : context_choose(device, &place->context);
}

/* The current device may be so only by chance, and then the import does not depend on it. */
static tenure_status open_to_user(const struct place *place) {
    peers_note_use(place->holder);
    if (place->user == place->holder)
        return TENURE_OK;
    return peers_try(place->holder, place->user) || !place->user_is_named
               ? TENURE_OK
               : peers_open(place->holder, place->user);
}

/* If it succeeds, the block has taken over the reference to the link. */
static tenure_status import_from_device(struct link *link, const struct answer *answer,
                                        struct request *request) {
    struct import opened = {.link = link, .hold = answer->hold};
    struct import *import = malloc(sizeof *import);
    struct place place = {0};
    struct context_scope scope;
    tenure_status status =
        import ? find_place(answer, request->device, &place) : fail_bookkeeping();
    struct context *context = place.context;
    if (status || !context_enter(context, &scope)) {
        undo(&opened, false);
        free(import);
        return status ? status : context_fail(context);
    }
    *import = opened;
    if (!(status = map(import, answer, request->bytes, place.holder)) &&
        !(status = open_to_user(&place))) {
        request->address = address_in(import->mapping, answer);
        status = adopt_block(&(struct adoption){.kind = TENURE_DEVICE,
                                                .device = place.holder,
                                                .context = context,
                                                .home = import->mapping->slab ? context : NULL,
                                                .release = release,
                                                .argument = import,
                                                .imported = true},
                             request);
        if (status == TENURE_INVALID_ARGUMENT)
            error_set("cannot import the token: its bytes overlap another import from the same "
                      "classic slab, which a context can map only once. Free that one and "
                      "synchronize, or export from memory without TENURE_CLASSIC");
    }
    if (status) {
        undo(import, true);
        free(import);
    }
    context_leave(&scope);
    return status;
}

tenure_status import_block(struct token token, struct request *request) {
    PUT_OFF_CANCELLING();
    struct link *link;
    tenure_status status = options_check();
    if (status)
        return status;
    trace_is_on();
    deferred_drain_if_due();
    if ((status = link_open(token.server, &link)))
        return status;

    struct answer answer;
    int descriptor;
    pthread_mutex_lock(&link->mutex);
    status =
        link_ask(link, (struct question){.verb = VERB_OPEN, .token = token}, &answer, &descriptor);
    bool on_device = !status && answer.form != FORM_SHARED_FILE;
    if (on_device)
        status = import_from_device(link, &answer, request);
    pthread_mutex_unlock(&link->mutex);
    if (status || !on_device)
        link_close(link);
    if (status || on_device)
        return status;
    return descriptor == NO_DESCRIPTOR ? fail_for_descriptor()
                                       : shared_import(descriptor, answer.offset, request);
}
