#include "intercept/counted.h"

#include "backing/transport.h"
#include "observe/observe.h"
#include "outside/adopt.h"

/* No address space reaches this far. None of these is used twice. */
static _Atomic uintptr_t next_made_up = (uintptr_t)1 << 56;

STATIC_LOCK(records_lock, LOCK_PASSED_ON)

void counted_lock(void) {
    trace_is_on();
    lock_acquire(&records_lock);
}

void counted_unlock(void) {
    lock_release(&records_lock);
}

static bool add(struct manner manner, struct adoption adoption, uintptr_t address, size_t bytes) {
    const struct client *client = client_for(manner);
    struct request request = request_for(bytes);
    request.address = address;
    request.owner = client ? client->owner : 0;
    return client && adopt_block(&adoption, &request) == TENURE_OK;
}

static void release_on_device(void *address, bool alive) {
    if (alive)
        slab_call_free((uintptr_t)address);
}

static void release_on_host(void *address, bool alive) {
    if (alive)
        cuda.host_free(address);
}

void counted_add_block(struct manner manner, tenure_kind kind, int device, uintptr_t address,
                       size_t bytes) {
    add(manner,
        (struct adoption){.kind = kind,
                          .device = device,
                          .context = manner.context,
                          .home = manner.context,
                          .release = kind == TENURE_PINNED ? release_on_host : release_on_device,
                          .argument = (void *)address,
                          .foreign = true},
        address, bytes);
}

uintptr_t counted_add(struct manner manner, int device, size_t bytes) {
    if (!bytes || bytes > BLOCK_MAX_BYTES)
        return 0;
    uintptr_t address = atomic_fetch_add(&next_made_up, round_up(bytes, BLOCK_GRAIN));
    struct adoption adoption = {.kind = TENURE_DEVICE, .device = device};
    return add(manner, adoption, address, bytes) ? address : 0;
}

bool counted_remove(uintptr_t address) {
    struct range *range;
    const struct block *block = address ? ledger_lock_block_beneath(address, &range) : NULL;
    if (!block)
        return false;
    uint64_t generation = block_generation(block);
    bool counted = adopt_holds(range) && !range->imported && owner_is_stand_ins(block->owner);
    if (counted)
        adopt_keep_memory(range);
    lock_release(&range->account->lock);
    if (counted)
        observe_free_after_wait(address, generation);
    return counted;
}
