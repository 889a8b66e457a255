#include "outside/adopt.h"

#include "order/deferred.h"
#include "order/graph.h"
#include "outside/registration.h"
#include "trace/trace.h"

#include <stdlib.h>

/* A deleter such as cudaFree waits for the device, and then frees what a waiting thread needs. */
enum { DELETER_PATIENCE_MILLISECONDS = 10000 };

struct adopted {
    struct range range;
    bool listed; /* the range is in the ledger */
    bool lost;   /* it takes no memory of ours: that has died, or is another process's */
    struct adopted *next, **link; /* among the account's mortal ones; no link if it is not */
    struct block *block;          /* until it is freed */
    struct timeline *nesting;     /* as in the adoption */
    tenure_deleter deleter;
    void (*release)(void *argument, bool alive);
    void *argument;
    struct deferred deletion;
};

static struct adopted *adopted_of(struct range *range) {
    return CONTAINER_OF(range, struct adopted, range);
}

/* A nested block's memory is counted beneath it. */
static size_t counted(const struct adopted *adopted, size_t bytes) {
    return adopted->range.nested ? 0 : bytes;
}

void adopt_end_nesting(struct timeline *nesting) {
    if (!nesting)
        return;
    graph_end_capture(nesting);
    graph_end(nesting);
}

/* The static functions up to list() run under the account's lock, except run_deleter(). */

static void unlist(struct adopted *adopted) {
    if (adopted->listed)
        range_remove(&adopted->range);
    adopted->listed = false;
    adopt_end_nesting(adopted->nesting);
    adopted->nesting = NULL;
}

static void drop_block(struct account *account, struct block *block) {
    fences_clear(&block->fences);
    spares_put(&account->spares, block);
}

static void add_mortal(struct adopted *adopted) {
    adopted->link = &adopted->range.account->mortal;
    if ((adopted->next = *adopted->link))
        adopted->next->link = &adopted->next;
    *adopted->link = adopted;
}

static void remove_mortal(struct adopted *adopted) {
    if (adopted->link && (*adopted->link = adopted->next))
        adopted->next->link = adopted->link;
    adopted->link = NULL;
}

static void lose(struct adopted *adopted) {
    remove_mortal(adopted);
    adopted->lost = true;
    account_raise(adopted->range.account, COUNT_LOST, counted(adopted, adopted->range.bytes));
}

static void forget(struct adopted *adopted) {
    struct account *account = adopted->range.account;
    remove_mortal(adopted);
    unlist(adopted);
    size_t bytes = counted(adopted, adopted->range.bytes);
    account_lower(account, COUNT_RESERVED, bytes);
    account_lower(account, COUNT_LOST, adopted->lost ? bytes : 0);
    free(adopted);
}

static void run_deleter(struct deferred *entry, bool alive) {
    assert(holds_no_lock_from(LOCK_GUARD));
    struct adopted *adopted = CONTAINER_OF(entry, struct adopted, deletion);
    const struct range *range = &adopted->range;
    struct account *account = range->account;
    /* The addresses of a dead context's memory may have been given out, and registered, again. */
    if (alive && account->kind != TENURE_DEVICE &&
        !registration_remove_within(range->base, range->bytes)) {
        entry->held = true;
        deferred_add(entry);
        return;
    }
    /* The range goes first: once the deleter has run, another thread may adopt the same address. */
    lock_acquire(&account->lock);
    unlist(adopted);
    lock_release(&account->lock);
    if (adopted->release)
        adopted->release(adopted->argument, alive);
    else if (alive && adopted->deleter)
        adopted->deleter((void *)range->base, range->bytes, adopted->argument);
    lock_acquire(&account->lock);
    account_lower(account, COUNT_WAITING, counted(adopted, range->bytes));
    forget(adopted);
    lock_release(&account->lock);
}

/* The block has just been revoked. */
static void prepare_deletion(struct adopted *adopted) {
    if (adopted->range.nested)
        account_undo_remove(adopted->range.account, adopted->block);
    account_lower(adopted->range.account, COUNT_ADOPTED,
                  counted(adopted, block_bytes(adopted->block)));
    adopted->block = NULL;
    adopted->deletion = (struct deferred){
        .run = run_deleter,
        .prompt = adopted->range.imported && !adopted->range.context &&
                  adopted->range.account->kind == TENURE_DEVICE,
        .context = adopted->range.context,
        .bytes = adopted->range.bytes,
        .patience_milliseconds = adopted->deleter ? DELETER_PATIENCE_MILLISECONDS : 0};
}

static struct block *find_block(struct range *range, uintptr_t address) {
    (void)address;
    return adopted_of(range)->block;
}

/* With no context, unmapping stalls nothing, and a CPU-only worker may never synchronize. */
static bool can_go_at_once(const struct adopted *adopted) {
    return adopted->range.account->kind == TENURE_SHARED && !adopted->deletion.fences &&
           (!driver_is_ready() || !context_first());
}

static struct deferred *free_block(struct range *range, struct block *block, bool safe) {
    assert(lock_is_held(&range->account->lock));
    assert(block->state == BLOCK_TAKEN);
    struct adopted *adopted = adopted_of(range);
    struct account *account = range->account;
    prepare_deletion(adopted);
    bool deletes =
        adopted->deleter || adopted->release || registration_touches(range->base, range->bytes);
    if (deletes && safe) {
        fences_merge(&adopted->deletion.fences, block->fences);
        block->fences = 0;
    }
    drop_block(account, block);
    if (!deletes) {
        forget(adopted);
        return NULL;
    }
    account_raise(account, COUNT_WAITING, counted(adopted, range->bytes));
    if (safe && can_go_at_once(adopted))
        return &adopted->deletion;
    if (safe)
        deferred_add(&adopted->deletion);
    return NULL;
}

/* The program has yet to free it, which must not be taken for a wrong free. */
static void keep_evicted(struct account *account, struct block *block) {
    block->next = account->evicted;
    account->evicted = block_id_of(block);
}

static void evict(struct range *range) {
    struct adopted *adopted = adopted_of(range);
    struct block *block = adopted->block;
    unlist(adopted);
    if (!block)
        return; /* the deferred queue has it */
    struct account *account = range->account;
    ledger_revoke(block, account);
    prepare_deletion(adopted);
    if (adopted->release) {
        account_raise(account, COUNT_WAITING, counted(adopted, range->bytes));
        deferred_add(&adopted->deletion);
    } else {
        forget(adopted);
    }
    keep_evicted(account, block);
}

static bool drop_evicted(struct account *account, uintptr_t address, uint64_t generation) {
    for (block_id *link = &account->evicted; *link; link = &block_at(*link)->next) {
        struct block *block = block_at(*link);
        if (ledger_matches(block, address, generation)) {
            *link = block->next;
            drop_block(account, block);
            return true;
        }
    }
    return false;
}

bool adopt_free_evicted(uintptr_t address, uint64_t generation) {
    bool found = false;
    for (struct account *account = account_first(); account && !found;
         account = account_next(account)) {
        lock_acquire(&account->lock);
        found = drop_evicted(account, address, generation);
        lock_release(&account->lock);
    }
    return found;
}

/* Enters the block's bytes in the ledger and the reserved count; not in the live one. */
static tenure_status list(struct account *account, struct block *block, struct context *context,
                          bool nested, struct adopted **listed) {
    static const struct range_calls calls = {
        .find = find_block, .free = free_block, .evict = evict};
    struct adopted *adopted = malloc(sizeof *adopted);
    if (!adopted)
        return fail_bookkeeping();
    *adopted = (struct adopted){.range = {.base = block_address(block),
                                          .bytes = block->size,
                                          .used_bytes = block->size,
                                          .account = account,
                                          .context = context,
                                          .calls = &calls,
                                          .adopted = true,
                                          .nested = nested},
                                .listed = true,
                                .block = block};
    if (!range_add(&adopted->range)) {
        free(adopted);
        return TENURE_INVALID_ARGUMENT;
    }
    block->state = BLOCK_TAKEN;
    block->reused = false;
    account_raise(account, COUNT_ADOPTED, counted(adopted, block_bytes(block)));
    account_raise(account, COUNT_RESERVED, counted(adopted, block->size));
    *listed = adopted;
    return TENURE_OK;
}

void adopt_orphan(struct account *account, struct block *block, struct context *context) {
    struct adopted *adopted;
    if (list(account, block, context, false, &adopted) == TENURE_OK) {
        lose(adopted);
    } else {
        ledger_revoke(block, account);
        keep_evicted(account, block);
    }
}

bool adopt_write_off_the_dead(struct account *account) {
    for (struct context *each = context_first(); each; each = context_next(each))
        context_is_dead(each);
    lock_acquire(&account->lock);
    uint64_t before = account->counts[COUNT_LOST];
    for (struct adopted *adopted = account->mortal, *next; adopted; adopted = next) {
        next = adopted->next;
        if (context_was_found_dead(adopted->range.context))
            lose(adopted);
    }
    bool any = account->counts[COUNT_LOST] != before;
    lock_release(&account->lock);
    return any;
}

bool adopt_holds(const struct range *range) {
    return range->calls->find == find_block;
}

void *adopt_argument_of(struct range *range) {
    return adopted_of(range)->argument;
}

void adopt_keep_memory(struct range *range) {
    adopted_of(range)->release = NULL;
}

void adopt_write_off(struct range *range) {
    if (!adopted_of(range)->lost)
        lose(adopted_of(range));
}

static tenure_status refuse_overlap(const struct request *request) {
    return fail(TENURE_INVALID_ARGUMENT, "cannot adopt %s at %p: Tenure holds some of it already",
                SIZE_TEXT(request->bytes), (void *)request->address);
}

tenure_status adopt_make_way(const struct request *request) {
    return range_make_way(request->address, request->bytes) ? TENURE_OK : refuse_overlap(request);
}

static void describe(struct adopted *adopted, const struct adoption *adoption) {
    adopted->deleter = adoption->deleter;
    adopted->release = adoption->release;
    adopted->argument = adoption->argument;
    adopted->nesting = adoption->nesting;
    adopted->range.adopted = !adoption->release || adoption->foreign;
    adopted->range.imported = adoption->imported;
    if (adoption->imported)
        lose(adopted);
    else if (adoption->home)
        add_mortal(adopted);
}

tenure_status adopt_block(const struct adoption *adoption, struct request *request) {
    struct account *account;
    tenure_status status = adoption->nested ? TENURE_OK : adopt_make_way(request);
    if (status || (status = account_open(adoption->kind, adoption->device, &account)))
        return status;
    request->size = request->bytes;
    bool traced = !adoption->untraced && trace_is_on();
    request->owner_waits = traced;

    lock_acquire(&account->lock);
    if (!spares_reserve(&account->spares, 1)) {
        lock_release(&account->lock);
        return fail_bookkeeping();
    }
    struct block *block = spares_take(&account->spares, request->address, request->bytes);
    block->padding = 0;
    struct adopted *adopted;
    if ((status = list(account, block, adoption->home, adoption->nested, &adopted))) {
        spares_put(&account->spares, block);
    } else {
        describe(adopted, adoption);
        ledger_grant(block, request, adoption->context);
        if (request_owner(request))
            owner_add(request->owner, block, account, false);
        if (!adoption->nested)
            account_add(account, block);
    }
    lock_release(&account->lock);
    if (!status && traced) {
        trace_allocation(account, TENURE_STREAM_UNKNOWN, request,
                         !adoption->deleter && !adoption->release);
        ledger_join_owner(request);
    }
    return status == TENURE_INVALID_ARGUMENT ? refuse_overlap(request) : status;
}
