#include "reuse/plot.h"

#include "pool/view.h"

/* Yielding looks at so many of the largest pieces, and leaves those that are less than this share
 * of the request: they would help it little, and later graphs could not share them. */
enum { PIECES_TRIED = 16, LEAST_SHARE = 16 };

/* A piece's ticket is its plot's number plus this, which is more than any timeline finishes. Since
 * a tenant's blocks merge only under equal tickets, plots stay apart. */
#define FIRST_TICKET (UINT64_C(1) << 62)

struct plot {
    struct lane *lane;
    struct region *region; /* where its pieces lie, from `start` on; NULL if it is stitched */
    uintptr_t start;
    size_t bytes;       /* that still belong to it, live or freed */
    size_t idle;        /* of those, in the lane's bins */
    uint64_t ticket;    /* of the lease, at the last free outside a capture; else zero */
    uint64_t last_user; /* the key of that graph's timeline */
    uint32_t users;
    uint32_t next_spare;
};

/* One of a graph's plots. */
struct hold {
    uint32_t plot, next;
};

DEFINE_TABLE(plot_table, struct plot, 1U << 22)
DEFINE_TABLE(hold_table, struct hold, 1U << 25)

/* Each is under its account's lock. */
static uint32_t spare_plots[ACCOUNT_COUNT], spare_holds[ACCOUNT_COUNT];

/* A block's fence on this names its plot. To others it looks like a graph that never ends. */
static struct timeline all_plots = {.key = TIMELINE_KEY(TIMELINE_GRAPH, 0)};

/* ---- The records ---------------------------------------------------------------------------- */

static struct plot *plot_at(uint32_t number) {
    return TABLE_ITEM(plot_table, struct plot, number);
}

static struct hold *hold_at(uint32_t number) {
    return TABLE_ITEM(hold_table, struct hold, number);
}

static uint32_t number_of(const struct plot *plot) {
    return (uint32_t)(plot - plot_at(0));
}

static uint64_t ticket_of(const struct plot *plot) {
    return FIRST_TICKET + number_of(plot);
}

static struct plot *plot_with(uint64_t ticket) {
    assert(ticket > FIRST_TICKET);
    return plot_at((uint32_t)(ticket - FIRST_TICKET));
}

/* So many of its bytes leave it. The record goes with the last byte and the last user. */
static void shrink(struct plot *plot, size_t bytes) {
    assert(lock_is_held(&plot->lane->account->lock));
    assert(plot->idle + bytes <= plot->bytes);
    plot->bytes -= bytes;
    if (plot->bytes || plot->users)
        return;
    uint32_t *spares = &spare_plots[plot->lane->account->number];
    plot->next_spare = *spares;
    *spares = number_of(plot);
}

static void set_counts(struct plot *plot, uint32_t users, size_t idle) {
    plot->lane->spent_bytes -= plot->users ? 0 : plot->idle;
    plot->lane->spent_bytes += users ? 0 : idle;
    plot->users = users;
    plot->idle = idle;
}

static bool add_user(struct plot *plot, struct lane *graph) {
    uint64_t key = load_relaxed(&graph->timeline->key);
    if (plot->last_user == key)
        return true;
    uint32_t *spares = &spare_holds[graph->account->number];
    uint32_t number = *spares ? *spares : table_extend(&hold_table, 1);
    if (!number)
        return false;
    *spares = hold_at(number)->next;
    *hold_at(number) = (struct hold){number_of(plot), graph->holds};
    graph->holds = number;
    graph->held_until = timeline_latest(graph->timeline);
    plot->last_user = key;
    set_counts(plot, plot->users + 1, plot->idle);
    return true;
}

/* If only the first step succeeds, the graph holds the plot in vain. */
static bool enter(struct plot *plot, struct lane *graph, fence_id *fences) {
    return add_user(plot, graph) && fences_add(fences, &all_plots, ticket_of(plot));
}

/* Whether only graphs can be using its freed blocks. */
static bool is_quiet(const struct plot *plot) {
    return timeline_finished(plot->lane->timeline, plot->ticket);
}

/* ---- Stitched blocks ------------------------------------------------------------------------ */

/* Such a plot is a view's whole block. Between its uses it goes on waiting, in a list of the lane
 * that is no longer than the pool has views. */
static void park(struct plot *plot, struct block *block) {
    account_raise(plot->lane->account, COUNT_WAITING, block->size);
    block->next = plot->lane->parked;
    plot->lane->parked = block_id_of(block);
}

static struct plot *plot_of_parked(block_id id) {
    return plot_with(block_at(id)->ticket);
}

static struct block *unpark(struct lane *plots, block_id *link) {
    struct block *block = block_at(*link);
    *link = block->next;
    account_lower(plots->account, COUNT_WAITING, block->size);
    plots->tenant->away -= block->size;
    block->state = BLOCK_BUSY;
    return block;
}

static struct block *take_parked(struct lane *plots, struct lane *graph,
                                 const struct request *request, fence_id *fences) {
    for (block_id *link = &plots->parked; *link; link = &block_at(*link)->next) {
        const struct block *block = block_at(*link);
        if (block->size == request->size && block_address(block) % request->alignment == 0)
            return enter(plot_of_parked(*link), graph, fences) ? unpark(plots, link) : NULL;
    }
    return NULL;
}

/* The plot's block, if it is parked. */
static struct block *unpark_plot(const struct plot *plot) {
    block_id *link = &plot->lane->parked;
    while (*link && plot_of_parked(*link) != plot)
        link = &block_at(*link)->next;
    return *link ? unpark(plot->lane, link) : NULL;
}

/* ---- Into a capture ------------------------------------------------------------------------- */

void plot_create(struct lane *plots, struct lane *graph, struct block *block, fence_id *fences) {
    assert(lock_is_held(&plots->account->lock));
    uint32_t *spares = &spare_plots[plots->account->number];
    uint32_t number = *spares ? *spares : table_extend(&plot_table, 1);
    if (!number)
        return;
    struct plot *plot = plot_at(number);
    *spares = plot->next_spare;
    *plot = (struct plot){.lane = plots,
                          .region = block->stitched ? NULL : region_of(block),
                          .start = block_address(block),
                          .bytes = block->size};
    /* So that it stays its tenant's under --check: see serve_end_lease_of(). */
    block->reused = true;
    if (!enter(plot, graph, fences))
        shrink(plot, block->size);
}

static struct block *find_piece(const struct lane *plots, const struct request *request) {
    struct block *piece = bins_find(&plots->idle, request->size, NULL);
    if (piece &&
        round_up(block_address(piece), request->alignment) + request->size > block_end(piece))
        piece = bins_find(&plots->idle, request->size + request->alignment - BLOCK_GRAIN, NULL);
    return piece;
}

struct block *plots_take(struct lane *plots, struct lane *graph, const struct request *request,
                         fence_id *fences) {
    assert(lock_is_held(&plots->account->lock));
    struct block *block = take_parked(plots, graph, request, fences);
    struct block *piece = block ? NULL : find_piece(plots, request);
    if (!piece)
        return block;
    struct plot *plot = plot_with(piece->ticket);
    if (!spares_reserve(&plots->account->spares, RECORDS_PER_TAKE) || !enter(plot, graph, fences))
        return NULL;
    set_counts(plot, plot->users, plot->idle - request->size);
    return idle_take(plots->pool, piece, round_up(block_address(piece), request->alignment),
                     request->size);
}

/* ---- Out of the lane ------------------------------------------------------------------------ */

/* The caller shrinks the plot by the bytes that this returns. */
static size_t move_piece(struct block *piece, struct lane *heir, uint64_t ticket) {
    struct plot *plot = plot_with(piece->ticket);
    size_t bytes = piece->size;
    bins_remove(&plot->lane->idle, piece);
    set_counts(plot, plot->users, plot->idle - bytes);
    plot->lane->tenant->left += heir->timeline ? 0 : bytes;
    idle_add(heir, piece, ticket);
    return bytes;
}

static bool may_yield(const struct plot *plot, const struct lane *own) {
    if (own->tenant)
        return !plot->users;
    return plot->users == 1 && plot->last_user == load_relaxed(&own->timeline->key) &&
           is_quiet(plot);
}

static uint64_t ticket_in(const struct lane *own, const struct plot *plot) {
    return own->tenant ? plot->ticket : timeline_latest(own->timeline);
}

/* Returns the bytes that it has moved. */
static size_t yield_parked(struct lane *plots, struct lane *own, size_t size) {
    size_t moved = 0;
    for (block_id *link = &plots->parked; *link && moved < size;) {
        struct plot *plot = plot_of_parked(*link);
        if (plot->bytes < size / LEAST_SHARE || !may_yield(plot, own)) {
            link = &block_at(*link)->next;
            continue;
        }
        view_settle(own, unpark(plots, link), ticket_in(own, plot));
        moved += plot->bytes;
        shrink(plot, plot->bytes);
    }
    return moved;
}

void plots_yield(struct lane *plots, struct lane *own, size_t size) {
    assert(lock_is_held(&plots->account->lock));
    size_t moved = yield_parked(plots, own, size);
    struct block *piece = bins_first(&plots->idle), *next;
    for (int tried = 0;
         piece && tried < PIECES_TRIED && piece->size >= size / LEAST_SHARE && moved < size;
         tried++, piece = next) {
        next = bins_next(&plots->idle, piece);
        struct plot *plot = plot_with(piece->ticket);
        if (!may_yield(plot, own))
            continue;
        moved += piece->size;
        shrink(plot, move_piece(piece, own, ticket_in(own, plot)));
    }
}

/* Returns the bytes that have left the plot. */
static size_t clean_pieces(struct plot *plot) {
    size_t bytes = 0;
    struct block *block = NULL;
    for (uintptr_t address = plot->start; plot->idle;) {
        block = block ? block_at(block->after) : span_locate(&plot->region->span, address);
        address = block_end(block);
        if (lane_claims(plot->lane, block, CLAIM_IDLE) && block->ticket == ticket_of(plot)) {
            bytes += move_piece(block, plot->lane->pool->clean, 0);
            block = NULL; /* its record may have gone in a merge */
        }
    }
    return bytes;
}

/* The same for a stitched block. If it is not quiet it returns to its own lane, which is that of
 * its stream's lease. */
static size_t release_parked(struct plot *plot) {
    struct block *block = unpark_plot(plot);
    if (!block)
        return 0;
    struct lane *heir = is_quiet(plot) ? plot->lane->pool->clean : lane_of(block);
    plot->lane->tenant->left += heir->timeline ? 0 : block->size;
    view_settle(heir, block, heir->timeline ? plot->ticket : 0);
    return plot->bytes;
}

/* Lets go of what no graph holds any more. */
static void tidy(struct plot *plot) {
    if (plot->users)
        return;
    if (!plot->region)
        shrink(plot, release_parked(plot));
    else
        shrink(plot, is_quiet(plot) ? clean_pieces(plot) : 0);
}

void plots_leave(struct lane *graph) {
    assert(lock_is_held(&graph->account->lock));
    if (!timeline_finished(graph->timeline, graph->held_until))
        return;
    uint32_t *spares = &spare_holds[graph->account->number];
    for (uint32_t number; (number = graph->holds);) {
        struct hold *hold = hold_at(number);
        struct plot *plot = plot_at(hold->plot);
        graph->holds = hold->next;
        hold->next = *spares;
        *spares = number;
        set_counts(plot, plot->users - 1, plot->idle);
        tidy(plot);
    }
}

bool plot_is_spent(const struct block *piece) {
    return !plot_with(piece->ticket)->users;
}

/* Only a quiet plot's can become clean. */
static void move_spent(struct lane *plots, struct lane *heir) {
    assert(lock_is_held(&plots->account->lock));
    for (struct block *piece = bins_first(&plots->idle), *next; piece && plots->spent_bytes;
         piece = next) {
        next = bins_next(&plots->idle, piece);
        struct plot *plot = plot_with(piece->ticket);
        if (plot_is_spent(piece) && (heir->tenant || is_quiet(plot)))
            shrink(plot, move_piece(piece, heir, heir->tenant ? plot->ticket : 0));
    }
}

void plots_yield_spent(struct lane *plots, struct lane *own) {
    move_spent(plots, own);
}

void plots_clean_finished(struct lane *plots) {
    move_spent(plots, plots->pool->clean);
}

/* ---- Back from a free ----------------------------------------------------------------------- */

/* Just as such a block could lie idle behind one fence, it can return behind that of the capture
 * that allocated it or that of its lease. The plot stands for either from then on. */
static struct plot *plot_due_for(struct block *block) {
    const struct fence *first = fence_at(block->fences);
    if (first->timeline == &all_plots && !first->next)
        return plot_with(first->ticket);
    if (first->timeline == &all_plots) {
        fences_replace_first(&block->fences, &all_plots, first->ticket);
        first = fence_at(block->fences);
    }
    const struct fence *second = fence_at(first->next);
    bool due = first->next && second->timeline == &all_plots && !second->next &&
               (first->born || lease_of(first->timeline));
    return due ? plot_with(second->ticket) : NULL;
}

bool plot_receives(struct block *block) {
    struct plot *plot = plot_due_for(block);
    if (!plot)
        return false;
    assert(lock_is_held(&plot->lane->account->lock) && !block->offered);
    const struct fence *first = fence_at(block->fences);
    if (lease_of(first->timeline))
        plot->ticket = larger(plot->ticket, first->ticket);
    fences_clear(&block->fences);
    if (block->stitched) {
        block->ticket = ticket_of(plot);
        park(plot, block);
    } else {
        plot->lane->tenant->away -= block->size;
        set_counts(plot, plot->users, plot->idle + block->size);
        idle_add(plot->lane, block, ticket_of(plot));
    }
    tidy(plot);
    return true;
}

void plot_forget(struct block *block) {
    bool idle = block->state == BLOCK_IDLE;
    if (idle && !lane_of(block)->has_plots)
        return;
    uint64_t ticket = idle ? block->ticket : fences_remove(&block->fences, &all_plots);
    if (!ticket)
        return;
    struct plot *plot = plot_with(ticket);
    if (idle)
        set_counts(plot, plot->users, plot->idle - block->size);
    shrink(plot, block->size);
}
