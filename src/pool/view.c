#include "pool/view.h"

static bool lies_in(const struct holes *holes, uintptr_t start, size_t bytes) {
    for (int i = 0; i < holes->count; i++)
        if (holes->hole[i].extent.start <= start && start + bytes <= holes->hole[i].extent.end)
            return true;
    return false;
}

static bool can_serve(const struct view *view, const struct holes *holes, size_t size) {
    if (view->block || view->torn || view->seam.bytes < size)
        return false;
    for (const struct extent *piece = view->seam.pieces; size; piece++) {
        size_t bytes = smaller(size, extent_bytes(*piece));
        if (!lies_in(holes, piece->start, bytes))
            return false;
        size -= bytes;
    }
    return true;
}

struct block *view_take_pieces(struct view *view, size_t size) {
    assert(lock_is_held(&view->pool->account->lock));
    assert(!view->block && !view->torn);
    struct pool *pool = view->pool;
    struct spares *spares = &pool->account->spares;
    if (!spares_reserve(spares, MAX_PIECES * RECORDS_PER_TAKE + 1))
        return NULL;
    struct block *block = spares_take(spares, view->range.base, size);
    block->region = view->slot;
    block->stitched = true;
    block->reused = false;
    for (int i = 0; size; i++) {
        struct extent piece = view->seam.pieces[i];
        size_t bytes = smaller(size, extent_bytes(piece));
        struct block *first = span_locate(&pool->regions->span, piece.start);
        view->taken[i] = idle_take(pool, first, piece.start, bytes);
        block->reused |= view->taken[i]->reused;
        size -= bytes;
    }
    view->used_at = clock_milliseconds();
    return view->block = block;
}

void view_return_pieces(struct view *view, struct lane *lane, uint64_t ticket) {
    assert(lock_is_held(&lane->account->lock));
    assert(view->block);
    for (int i = 0; i < MAX_PIECES && view->taken[i]; i++) {
        idle_add(lane, view->taken[i], ticket);
        view->taken[i] = NULL;
    }
    spares_put(&lane->account->spares, view->block);
    view->block = NULL;
    view->timeline = lane->timeline;
    view->ticket = ticket;
}

struct block *view_reuse(struct lane *own, const struct holes *holes, size_t size) {
    for (int slot = 0; slot < own->pool->view_slots; slot++) {
        struct view *view = own->pool->views[slot];
        if (view && can_serve(view, holes, size))
            return view_take_pieces(view, size);
    }
    return NULL;
}

uintptr_t view_translate(const struct pool *pool, const struct block *block, uintptr_t address) {
    size_t offset = address - block_address(block);
    const struct extent *piece = pool->views[block->region]->seam.pieces;
    for (; offset >= extent_bytes(*piece); piece++)
        offset -= extent_bytes(*piece);
    return piece->start + offset;
}

SLOW_PATH void view_settle(struct lane *lane, struct block *block, uint64_t ticket) {
    view_return_pieces(lane->pool->views[block->region], lane, ticket);
}
