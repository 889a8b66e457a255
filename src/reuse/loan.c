#include "reuse/loan.h"

#include "pool/view.h"
#include "reuse/waiting.h"

#include <stdlib.h>

enum { BUCKETS = 1024 };

/* Guarded by its account's lock. */
struct loan {
    struct block *block; /* NULL once its memory is gone */
    struct pool *pool;
    size_t count;
    bool freed, safe;
    struct loan *next;
};

/* By block. The lock guards the chains, which mix accounts. */
STATIC_LOCK(loans_lock, LOCK_LOANS)
static struct loan *buckets[BUCKETS];

static struct loan **link_to(const struct block *block) {
    struct loan **link = &buckets[block_id_of(block) % BUCKETS];
    while (*link && (*link)->block != block)
        link = &(*link)->next;
    return link;
}

static struct loan *find(const struct block *block) {
    lock_acquire(&loans_lock);
    struct loan *loan = *link_to(block);
    lock_release(&loans_lock);
    return loan;
}

struct loan *loan_open(struct block *block) {
    assert(block->state == BLOCK_TAKEN && block->exported);
    assert(lock_is_held(&lane_of(block)->account->lock));
    struct loan *loan = find(block);
    if (!loan && (loan = malloc(sizeof *loan))) {
        *loan = (struct loan){.block = block, .pool = lane_of(block)->pool};
        lock_acquire(&loans_lock);
        *link_to(block) = loan;
        lock_release(&loans_lock);
    }
    if (loan)
        loan->count++;
    return loan;
}

bool loan_keeps(struct block *block, bool safe) {
    struct loan *loan = find(block);
    block->exported = loan;
    if (loan) {
        loan->freed = true;
        loan->safe = safe;
        account_raise(loan->pool->account, COUNT_WAITING, block->size);
    }
    return loan;
}

void loan_forget(struct block *block) {
    lock_acquire(&loans_lock);
    struct loan **link = link_to(block);
    if (*link) {
        (*link)->block = NULL;
        *link = (*link)->next;
    }
    lock_release(&loans_lock);
}

void loan_close(struct loan *loan) {
    struct account *account = loan->pool->account;
    lock_acquire(&account->lock);
    bool last = --loan->count == 0;
    struct block *block = loan->block;
    if (last && block) {
        loan_forget(block);
        if (loan->freed && loan->safe) {
            block->exported = false;
            account_lower(account, COUNT_WAITING, block->size);
            waiting_route(loan->pool, block);
        }
    }
    lock_release(&account->lock);
    if (last)
        free(loan);
}

static struct lent_piece piece_of(const struct pool *pool, const struct block *block,
                                  uintptr_t address) {
    if (!pool_maps_pages(pool)) {
        const struct range *slab = &region_of(block)->range;
        return (struct lent_piece){
            .start = slab->base, .bytes = slab->bytes, .context = slab->context};
    }
    uintptr_t first_address = block->stitched ? view_translate(pool, block, address) : address;
    const struct page *page = region_page(pool->regions, first_address);
    return (struct lent_piece){.start = address -
                                        (first_address - region_page_start(pool->regions, page)),
                               .bytes = region_page_bytes(pool->regions, page),
                               .handle = page->handle};
}

bool loan_piece(const struct loan *loan, uintptr_t address, struct lent_piece *piece) {
    lock_acquire(&loan->pool->account->lock);
    const struct block *block = loan->block;
    if (block)
        *piece = piece_of(loan->pool, block, address);
    lock_release(&loan->pool->account->lock);
    return block;
}
