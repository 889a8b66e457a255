/* Live blocks as the ledger sees them: entering and leaving the counts, and what an address is. */
#ifndef TENURE_LEDGER_LEDGER_H
#define TENURE_LEDGER_LEDGER_H

#include "ledger/owner.h"
#include "ledger/range.h"

/* Stands for whichever block is at an address. */
#define ANY_GENERATION 0

/* What the caller of an allocation asked for, and gets. */
struct request {
    size_t bytes;
    size_t size;      /* rounded up to the grain */
    size_t alignment; /* the grain at least */
    tenure_owner owner;
    const char *tag;
    int device; /* or NO_DEVICE */
    uint32_t
        flavour;    /* the flag that asks for another backing than the kind's usual one, or zero */
    bool optional;  /* its maker can do without, so it fails before it waits or asks a handler */
    bool guarded;   /* it has a plainer way to try next, so it too waits for nothing and asks no
                       handler */
    bool unsent;    /* it needs no slab for a transport's sake: see backing/transport.h */
    bool as_tenant; /* see pool/tenant.h */
    bool owner_waits; /* for ledger_join_owner() */
    bool grew;        /* no idle block would do */
    uintptr_t address;
    uint64_t generation;
};

static inline struct request request_for(size_t bytes) {
    /* A size beyond any address space only has to be refused, without overflowing first. */
    return (struct request){.bytes = bytes,
                            .size = round_up(smaller(bytes, BLOCK_MAX_BYTES), BLOCK_GRAIN),
                            .alignment = BLOCK_GRAIN,
                            .device = NO_DEVICE};
}

/* The owner that the block is to have at once, or zero. */
static inline tenure_owner request_owner(const struct request *request) {
    return request->owner_waits ? 0 : request->owner;
}

/* Makes the block the answer to the request. The caller holds its lock, counts it, and gives it to
 * its owner. */
static inline void ledger_grant(struct block *block, struct request *request,
                                const struct context *context) {
    block->padding = (uint16_t)(request->size - request->bytes);
    block->generation++;
    block->context = context ? context->number : 0;
    block->fences = block->owner = 0;
    request->address = block_address(block);
    request->generation = block_generation(block);
}

/* Takes a block out of its owner and the counts. The caller holds the account's lock. */
static inline void ledger_revoke(struct block *block, struct account *account) {
    if (block->owner)
        owner_remove(block, account);
    account_remove(account, block);
}

static inline bool ledger_matches(const struct block *block, uintptr_t address,
                                  uint64_t generation) {
    return block_address(block) == address &&
           (generation == ANY_GENERATION || generation == block_generation(block));
}

/* A live block that holds the address, with its account's lock held; or NULL, with none held. */
struct block *ledger_lock_block(uintptr_t address, struct range **range);
/* The same past any nested range. */
struct block *ledger_lock_block_beneath(uintptr_t address, struct range **range);

/* Once a block is its owner's, another thread's release can free it. So one that has yet to be
 * guarded or traced is granted with `owner_waits`, and joins here. No lock is held. */
void ledger_join_owner(const struct request *request);

/* What has become of a block that is still live. */
struct fate {
    bool gone;              /* it has lost its memory, with its context or in a fork */
    struct context *origin; /* the context that allocated it, which may have died; or NULL */
};

/* For an address in the in-kernel heap it asks the device, and so may wait for a copy. */
tenure_address_info ledger_examine(uintptr_t address, struct fate *fate);

static inline tenure_address_info ledger_query(uintptr_t address) {
    return ledger_examine(address, &(struct fate){0});
}

struct inquiry {
    CUcontext context; /* NULL if the memory has none */
    CUresult failure;  /* of a call, which leaves the answer in doubt */
};

/* What the driver knows of an address. `inquiry` may be NULL. */
tenure_address_info ledger_ask_driver(uintptr_t address, struct inquiry *inquiry);

/* Refuses bytes that run past the end of the live block that `info` describes. */
tenure_status ledger_check_extent(const char *action, uintptr_t address, size_t bytes,
                                  const tenure_address_info *info);

/* Names what is wrong with an address that `action` needed to be a live block. */
tenure_status ledger_refuse(const char *action, uintptr_t address, uint64_t generation);

/* The same for a free, which it counts. */
tenure_status ledger_refuse_free(uintptr_t address, uint64_t generation);
void ledger_count_wrong_frees(uint64_t count);
uint64_t ledger_wrong_frees(void);

#endif
