#include "outside/unregister.h"

#include "ledger/ledger.h"
#include "order/deferred.h"
#include "outside/registration.h"

#include <stdlib.h>

/* It frees nothing that a waiting thread could allocate. */
enum { PATIENCE_MILLISECONDS = 100 };

/* A range, and whom to tell once it is no longer registered. */
struct ended {
    uintptr_t base;
    size_t bytes;
    tenure_deleter release;
    void *argument;
};

/* It is listed until its registration has ended, and is freed by whoever takes it off the queue. */
struct pending {
    struct ended ended;
    struct pending *next, **link;
    struct deferred ending;
};

/* The first is held while a registration ends, which may wait. The second guards the list. */
STATIC_LOCK(ending_lock, LOCK_UNREGISTER)
STATIC_LOCK(list_lock, LOCK_PENDING)
static struct pending *list;

static void notify(struct ended ended) {
    if (ended.release)
        ended.release((void *)ended.base, ended.bytes, ended.argument);
}

static size_t count_within(uintptr_t address, size_t bytes) {
    size_t count = 0;
    lock_acquire(&list_lock);
    for (const struct pending *each = list; each; each = each->next)
        count += each->ended.base >= address && each->ended.base < address + bytes;
    lock_release(&list_lock);
    return count;
}

/* `ending_lock` is held. A registration that is not there any more counts as ended. */
static tenure_status end_registration(struct pending *pending) {
    tenure_status status =
        registration_remove_unless_needed(pending->ended.base, pending->ended.bytes, count_within);
    if (status && status != TENURE_INVALID_ARGUMENT)
        return status;
    lock_acquire(&list_lock);
    if ((*pending->link = pending->next))
        pending->next->link = pending->link;
    pending->link = NULL;
    lock_release(&list_lock);
    return TENURE_OK;
}

static void run_ending(struct deferred *entry, bool alive) {
    (void)alive;
    struct pending *pending = CONTAINER_OF(entry, struct pending, ending);
    lock_acquire(&ending_lock);
    lock_acquire(&list_lock);
    bool listed = pending->link;
    lock_release(&list_lock);
    bool ended = !listed || end_registration(pending) == TENURE_OK;
    lock_release(&ending_lock);
    if (!ended) {
        entry->held = true;
        deferred_add(entry);
        return;
    }
    if (listed)
        notify(pending->ended);
    free(pending);
}

static bool is_live_on_host(uintptr_t address) {
    tenure_address_info info = ledger_query(address);
    return info.state == TENURE_ADDRESS_LIVE && info.kind != TENURE_DEVICE &&
           info.kind != TENURE_KERNEL;
}

tenure_status unregister_later(uintptr_t address, size_t bytes, tenure_deleter release,
                               void *argument) {
    struct ended ended = {address, bytes, release, argument};
    if (!bytes) {
        notify(ended);
        return TENURE_OK;
    }
    if (!registration_touches(address, 1) && !is_live_on_host(address))
        return fail(TENURE_INVALID_ARGUMENT,
                    "cannot unregister %zu bytes at %p: tenure_register() has nothing there", bytes,
                    (void *)address);
    struct pending *pending = malloc(sizeof *pending);
    if (!pending)
        return fail_bookkeeping();
    *pending = (struct pending){.ended = ended,
                                .link = &list,
                                .ending = {.run = run_ending,
                                           .bytes = bytes,
                                           .patience_milliseconds = PATIENCE_MILLISECONDS}};
    lock_acquire(&list_lock);
    if ((pending->next = list))
        list->link = &pending->next;
    list = pending;
    lock_release(&list_lock);
    deferred_add(&pending->ending);
    return TENURE_OK;
}

enum match { SAME_RANGE, ANY_OVERLAP };

static bool matches(struct ended ended, uintptr_t address, size_t bytes, enum match match) {
    return match == SAME_RANGE ? ended.base == address && ended.bytes == bytes
                               : ended.base < address + bytes && address < ended.base + ended.bytes;
}

/* Ends one pending registration ahead of the queue. TENURE_UNSUPPORTED if there is none that may
 * end. */
static tenure_status end_early(uintptr_t address, size_t bytes, enum match match) {
    lock_acquire(&ending_lock);
    lock_acquire(&list_lock);
    struct pending *pending = list;
    while (pending && !matches(pending->ended, address, bytes, match))
        pending = pending->next;
    lock_release(&list_lock);
    tenure_status status = pending ? end_registration(pending) : TENURE_UNSUPPORTED;
    if (status) {
        lock_release(&ending_lock);
        return status;
    }
    struct ended ended = pending->ended;
    if (deferred_cancel(&pending->ending))
        free(pending);
    lock_release(&ending_lock);
    notify(ended);
    return TENURE_OK;
}

tenure_status register_now(uintptr_t address, size_t bytes, bool read_only) {
    tenure_status status = registration_add(address, bytes, read_only);
    if (status == TENURE_INVALID_ARGUMENT || status == TENURE_OUT_OF_MEMORY) {
        tenure_status ending;
        while (!(ending = end_early(address, bytes, ANY_OVERLAP)))
            continue;
        if (ending != TENURE_UNSUPPORTED && registration_touches(address, bytes))
            return ending;
        if (status == TENURE_OUT_OF_MEMORY)
            deferred_drain(WAIT_FOR_FENCES, WHOLE_CONTEXTS);
        status = registration_add(address, bytes, read_only);
    }
    if (status)
        return status;
    /* The new registration keeps the range pinned, so this does not reach the driver. */
    end_early(address, bytes, SAME_RANGE);
    deferred_drain_if_due();
    return TENURE_OK;
}
