#include "pool/dropped.h"

#include "ledger/ledger.h"
#include "order/deferred.h"
#include "pool/registration.h"

#include <stdlib.h>

/* It frees nothing that a waiting thread could allocate. */
enum { PATIENCE_MILLISECONDS = 100 };

struct claim {
    uintptr_t base;
    size_t bytes;
    tenure_deleter release;
    void *argument;
};

/* It is listed until its registration has ended, and is freed by whoever takes it off the queue. */
struct dropped {
    struct claim claim;
    struct dropped *next, **link;
    struct deferred ending;
};

/* The first is held while a registration ends, which may wait. The second guards the list. */
STATIC_LOCK(ending_lock, LOCK_DRIVER)
STATIC_LOCK(list_lock, LOCK_LIST)
static struct dropped *list;

static void release_claim(struct claim claim) {
    if (claim.release)
        claim.release((void *)claim.base, claim.bytes, claim.argument);
}

static size_t count_within(uintptr_t address, size_t bytes) {
    size_t count = 0;
    lock_acquire(&list_lock);
    for (const struct dropped *each = list; each; each = each->next)
        count += each->claim.base >= address && each->claim.base < address + bytes;
    lock_release(&list_lock);
    return count;
}

/* `ending_lock` is held. A registration that is not there any more counts as ended. */
static tenure_status end_registration(struct dropped *dropped) {
    tenure_status status =
        registration_remove_unless_needed(dropped->claim.base, dropped->claim.bytes, count_within);
    if (status && status != TENURE_INVALID_ARGUMENT)
        return status;
    lock_acquire(&list_lock);
    if ((*dropped->link = dropped->next))
        dropped->next->link = dropped->link;
    dropped->link = NULL;
    lock_release(&list_lock);
    return TENURE_OK;
}

static void run_ending(struct deferred *entry, bool alive) {
    (void)alive;
    struct dropped *dropped = CONTAINER_OF(entry, struct dropped, ending);
    lock_acquire(&ending_lock);
    lock_acquire(&list_lock);
    bool listed = dropped->link;
    lock_release(&list_lock);
    bool ended = !listed || end_registration(dropped) == TENURE_OK;
    lock_release(&ending_lock);
    if (!ended) {
        entry->held = true;
        deferred_add(entry);
        return;
    }
    if (listed)
        release_claim(dropped->claim);
    free(dropped);
}

tenure_status dropped_add(uintptr_t address, size_t bytes, tenure_deleter release, void *argument) {
    struct claim claim = {address, bytes, release, argument};
    if (!bytes) {
        release_claim(claim);
        return TENURE_OK;
    }
    if (!registration_touches(address, 1) && ledger_query(address).state != TENURE_ADDRESS_LIVE)
        return fail(TENURE_INVALID_ARGUMENT,
                    "cannot unregister %zu bytes at %p: tenure_register() has nothing there", bytes,
                    (void *)address);
    struct dropped *dropped = malloc(sizeof *dropped);
    if (!dropped)
        return fail_bookkeeping();
    *dropped = (struct dropped){.claim = claim,
                                .link = &list,
                                .ending = {.run = run_ending,
                                           .bytes = bytes,
                                           .patience_milliseconds = PATIENCE_MILLISECONDS}};
    lock_acquire(&list_lock);
    if ((dropped->next = list))
        list->link = &dropped->next;
    list = dropped;
    lock_release(&list_lock);
    deferred_add(&dropped->ending);
    return TENURE_OK;
}

enum match { SAME_RANGE, ANY_OVERLAP };

static bool matches(struct claim claim, uintptr_t address, size_t bytes, enum match match) {
    return match == SAME_RANGE ? claim.base == address && claim.bytes == bytes
                               : claim.base < address + bytes && address < claim.base + claim.bytes;
}

/* Ends one dropped registration ahead of the queue. TENURE_UNSUPPORTED if there is none that may
 * end. */
static tenure_status end_early(uintptr_t address, size_t bytes, enum match match) {
    lock_acquire(&ending_lock);
    lock_acquire(&list_lock);
    struct dropped *dropped = list;
    while (dropped && !matches(dropped->claim, address, bytes, match))
        dropped = dropped->next;
    lock_release(&list_lock);
    tenure_status status = dropped ? end_registration(dropped) : TENURE_UNSUPPORTED;
    if (status) {
        lock_release(&ending_lock);
        return status;
    }
    struct claim claim = dropped->claim;
    if (deferred_cancel(&dropped->ending))
        free(dropped);
    lock_release(&ending_lock);
    release_claim(claim);
    return TENURE_OK;
}

tenure_status dropped_register(uintptr_t address, size_t bytes, bool read_only) {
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
