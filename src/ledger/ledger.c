#include "ledger/ledger.h"

#include "ledger/heap_blocks.h"

#include <sys/mman.h>
#include <unistd.h>

static _Atomic uint64_t wrong_frees;

static struct block *find_or_unlock(struct range *range, uintptr_t address) {
    struct block *block = range ? range->calls->find(range, address) : NULL;
    if (range && !block)
        lock_release(&range->account->lock);
    return block;
}

struct block *ledger_lock_block(uintptr_t address, struct range **range) {
    return find_or_unlock(*range = range_lock(address), address);
}

struct block *ledger_lock_block_beneath(uintptr_t address, struct range **range) {
    return find_or_unlock(*range = range_lock_beneath(address), address);
}

void ledger_join_owner(const struct request *request) {
    struct range *range;
    struct block *block =
        request->owner && request->owner_waits ? ledger_lock_block(request->address, &range) : NULL;
    if (!block)
        return;
    if (ledger_matches(block, request->address, request->generation))
        owner_add(request->owner, block, range->account, false);
    lock_release(&range->account->lock);
}

/* One call that succeeds for any address, since one that fails takes five times as long. */
tenure_address_info ledger_ask_driver(uintptr_t address, struct inquiry *inquiry) {
    tenure_address_info info = {.size = sizeof info, .device = NO_DEVICE};
    if (inquiry)
        *inquiry = (struct inquiry){0};
    if (!driver_is_in_use())
        return info;
    unsigned type = 0;
    unsigned managed = 0;
    int device = NO_DEVICE;
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void *values[] = {&type, &managed, &device};
    CUresult result = cuda.pointer_attributes(COUNT_OF(names), names, values, address);
    /* These two are other ways for the driver to say that it does not know the address. */
    if (inquiry && result != CUDA_ERROR_INVALID_VALUE && result != CUDA_ERROR_INVALID_CONTEXT)
        inquiry->failure = result;
    if (result || !type)
        return info;

    info.state = TENURE_ADDRESS_FOREIGN;
    info.kind = managed                      ? TENURE_MANAGED
                : type == CU_MEMORYTYPE_HOST ? TENURE_PINNED
                                             : TENURE_DEVICE;
    info.pinned = info.kind == TENURE_PINNED;
    if (info.kind == TENURE_DEVICE && device >= 0)
        info.device = device;
    if (inquiry && cuda.pointer_attribute(&inquiry->context, CU_POINTER_ATTRIBUTE_CONTEXT, address))
        inquiry->context = NULL;
    return info;
}

/* Whether the memory of the range at the address has died with its context, or was left behind in a
 * fork. `reused` says whether someone else's is there now. */
static bool has_died(uintptr_t address, bool *reused) {
    struct range *range = range_lock(address);
    if (!range)
        return false;
    struct context *context = range->context;
    bool left_behind = range->unforkable && driver_was_forked();
    lock_release(&range->account->lock);
    if (left_behind) {
        uintptr_t page = round_down(address, (uintptr_t)sysconf(_SC_PAGESIZE));
        *reused = msync((void *)page, 1, MS_ASYNC) == 0;
        return true;
    }
    if (!context || !context_is_dead(context))
        return false;
    *reused = ledger_ask_driver(address, NULL).state == TENURE_ADDRESS_FOREIGN;
    return true;
}

static struct range *lock_unless_stale(uintptr_t address, bool *gone) {
    struct range *range = range_lock(address);
    if (!range || (!range->context && !range->unforkable))
        return range;
    lock_release(&range->account->lock);
    bool reused = false;
    *gone = has_died(address, &reused) && !reused;
    if (reused)
        range_make_way(address, 1);
    return range_lock(address);
}

tenure_address_info ledger_examine(uintptr_t address, struct fate *fate) {
    *fate = (struct fate){0};
    struct range *range = lock_unless_stale(address, &fate->gone);
    if (!range)
        return ledger_ask_driver(address, NULL);
    tenure_address_info info = {.size = sizeof info, .device = NO_DEVICE};
    if (address - range->base < range->used_bytes) {
        info.state = TENURE_ADDRESS_IDLE;
        info.kind = range->account->kind;
        info.device = range->account->device;
        info.adopted = range->adopted;
        info.imported = range->imported;
    }
    const struct block *block = range->calls->find(range, address);
    fate->origin = block ? context_at(block->context) : NULL;
    bool in_heap = block && block->in_heap;
    if (block && !in_heap && address - block_address(block) < block_bytes(block)) {
        info.state = TENURE_ADDRESS_LIVE;
        info.block = (void *)block_address(block);
        info.bytes = block_bytes(block);
        info.owner = owner_of(block);
        info.generation = block_generation(block);
        info.kernel_free = block->offered;
    }
    lock_release(&range->account->lock);
    if (in_heap && info.kind == TENURE_DEVICE)
        heap_calls->describe(address, &info);
    return info;
}

tenure_status ledger_check_extent(const char *action, uintptr_t address, size_t bytes,
                                  const tenure_address_info *info) {
    size_t room = (uintptr_t)info->block + info->bytes - address;
    return bytes <= room
               ? TENURE_OK
               : fail(TENURE_INVALID_ARGUMENT,
                      "cannot %s %p: %zu bytes were asked for, but its block ends after %zu",
                      action, (void *)address, bytes, room);
}

SLOW_PATH tenure_status ledger_refuse(const char *action, uintptr_t address, uint64_t generation) {
    tenure_address_info info = ledger_query(address);
    bool may_be_a_start = info.adopted || info.imported || address % BLOCK_GRAIN == 0;
    error_set("cannot %s %p: ", action, (void *)address);

    if (info.state == TENURE_ADDRESS_LIVE && info.block != (void *)address &&
        (generation == ANY_GENERATION || generation == info.generation)) {
        error_append("it lies %zu bytes into the block of %s at %p. Pass the block's start",
                     (size_t)(address - (uintptr_t)info.block), SIZE_TEXT(info.bytes), info.block);
        return TENURE_INTERIOR_POINTER;
    }
    if (info.state == TENURE_ADDRESS_LIVE) {
        error_append("that block has been freed already, and the address belongs to a newer one");
        return TENURE_ALREADY_FREED;
    }
    if (info.state == TENURE_ADDRESS_IDLE) {
        error_append(may_be_a_start ? "it has been freed already"
                                    : "it lies past a block's end, or in one that was freed");
        return may_be_a_start ? TENURE_ALREADY_FREED : TENURE_UNKNOWN_POINTER;
    }
    if (info.state == TENURE_ADDRESS_FOREIGN) {
        error_append("it is %s memory of another allocator. Free it there, or hand it over with "
                     "tenure_adopt()",
                     kind_name(info.kind));
        return TENURE_FOREIGN_POINTER;
    }
    error_append("neither Tenure nor the driver knows this address. It came from another "
                 "allocator, such as malloc, or its memory is long gone");
    return TENURE_UNKNOWN_POINTER;
}

tenure_status ledger_refuse_free(uintptr_t address, uint64_t generation) {
    ledger_count_wrong_frees(1);
    return ledger_refuse("free", address, generation);
}

void ledger_count_wrong_frees(uint64_t count) {
    atomic_fetch_add_explicit(&wrong_frees, count, memory_order_relaxed);
}

uint64_t ledger_wrong_frees(void) {
    return load_relaxed(&wrong_frees);
}
