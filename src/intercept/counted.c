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

static struct request request_of(struct manner manner, int device, size_t bytes) {
    const struct client *client = client_for(manner);
    struct request request = request_for(bytes);
    request.device = device;
    request.owner = client ? client->owner : 0;
    return request;
}

/* Whoever asks for room under the limit holds the growth lock, and so never sees the bytes both
 * pledged and counted. Making way may wait for a context's end, and so comes first. */
static bool add(struct adoption adoption, struct request *request, struct pledge *pledge) {
    if (!request->owner || adopt_make_way(request) != TENURE_OK)
        return false;
    struct lock *growth = pledge && pledge->pledged ? &pledge->account->growth : NULL;
    adoption.untraced = true; /* that takes too long for the lock */
    if (growth)
        lock_acquire(growth);
    bool added = adopt_block(&adoption, request) == TENURE_OK;
    if (growth) {
        pledge_close(pledge);
        lock_release(growth);
    }
    return added;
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
                       size_t bytes, struct pledge *pledge) {
    struct request request = request_of(manner, device, bytes);
    request.address = address;
    struct adoption adoption = {.kind = kind,
                                .device = device,
                                .context = manner.context,
                                .home = manner.context,
                                .release =
                                    kind == TENURE_PINNED ? release_on_host : release_on_device,
                                .argument = (void *)address,
                                .foreign = true};
    if (add(adoption, &request, pledge))
        observe_outcome(TENURE_OK, kind, TENURE_STREAM_UNKNOWN, &request);
}

uintptr_t counted_add(struct manner manner, int device, size_t bytes, struct pledge *pledge) {
    if (!bytes || bytes > BLOCK_MAX_BYTES)
        return 0;
    struct request request = request_of(manner, device, bytes);
    request.address = atomic_fetch_add(&next_made_up, round_up(bytes, BLOCK_GRAIN));
    if (!add((struct adoption){.kind = TENURE_DEVICE, .device = device}, &request, pledge))
        return 0;
    if (trace_is_on())
        trace_allocation(account_at(account_number(TENURE_DEVICE, device)), TENURE_STREAM_UNKNOWN,
                         &request, true);
    return request.address;
}

CUresult counted_outcome(struct manner manner, tenure_kind kind, int device, size_t bytes,
                         CUresult result) {
    if (result != CUDA_ERROR_OUT_OF_MEMORY || device == NO_DEVICE || !bytes || !trace_is_on())
        return result;
    struct saved_error before = error_save();
    struct request request = request_of(manner, device, bytes);
    observe_outcome(TENURE_OUT_OF_MEMORY, kind, TENURE_STREAM_UNKNOWN, &request);
    error_set("%s", before.text);
    return result;
}

bool counted_trade(uintptr_t address, struct pledge *pledge) {
    struct range *range;
    const struct block *block = address ? ledger_lock_block_beneath(address, &range) : NULL;
    if (!block)
        return false;
    uint64_t generation = block_generation(block);
    bool counted = adopt_holds(range) && !range->imported && owner_is_stand_ins(block->owner);
    if (counted)
        adopt_keep_memory(range);
    if (counted && pledge) {
        adopt_write_off(range);
        *pledge = pledge_for_taken(range->account, range->bytes);
    }
    lock_release(&range->account->lock);
    if (counted)
        observe_free_after_wait(address, generation);
    return counted;
}

bool counted_remove(uintptr_t address) {
    return counted_trade(address, NULL);
}
