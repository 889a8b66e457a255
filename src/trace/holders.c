#include "trace/holders.h"

#include "base/map.h"
#include "trace/blocks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { STACKS_NAMED = 3 };
/* As in the report: the run is cut into windows of equally many allocations, and a stack is growing
 * if it has many live blocks, from many windows, up to one of the last. */
enum { WINDOWS = 16, FEWEST_WINDOWS = 6, LAST_WINDOWS = 4, FEWEST_BLOCKS = 16 };

struct holder {
    uint64_t bytes, blocks, largest_block;
    uint32_t stack;
    uint32_t windows; /* a bit for each one in which a live block was allocated */
};

static bool is_growing(const struct holder *holder) {
    return holder->blocks >= FEWEST_BLOCKS &&
           __builtin_popcount(holder->windows) >= FEWEST_WINDOWS &&
           holder->windows >> (WINDOWS - LAST_WINDOWS);
}

static void add_to(struct holder *holder, struct holder part) {
    holder->bytes += part.bytes;
    holder->blocks += part.blocks;
    holder->largest_block = larger(holder->largest_block, part.largest_block);
    holder->windows |= part.windows;
    holder->stack = part.stack;
}

/* `holders` has one for each stack. */
static void add_up(struct holder *holders, const struct account *account) {
    size_t cursor = 0;
    for (const struct traced_block *block; (block = blocks_next_live(&cursor));) {
        if (block->origin.kind != account->kind || block->origin.device != account->device)
            continue;
        uint32_t stack = block->origin.call.stack;
        uint32_t window = (uint32_t)1 << block->turn * WINDOWS / blocks_turns();
        add_to(&holders[stack], (struct holder){block->bytes, 1, block->bytes, stack, window});
    }
}

/* Two calls on one line have stacks of their own. They count together, under the first. */
static void join_alike(struct holder *holders, size_t count) {
    struct map firsts = {0};
    for (uint32_t stack = 1; stack < count; stack++) {
        uint64_t *first = holders[stack].blocks ? map_add(&firsts, sites_lines_key(stack)) : NULL;
        if (first && *first) {
            add_to(&holders[*first], holders[stack]);
            holders[stack] = (struct holder){0};
        } else if (first) {
            *first = stack;
        }
    }
    map_clear(&firsts);
}

static struct holder *largest(struct holder *holders, size_t count, bool only_growing) {
    struct holder *found = NULL;
    for (struct holder *each = holders; each < holders + count; each++)
        if (each->bytes > (found ? found->bytes : 0) && (!only_growing || is_growing(each)))
            found = each;
    return found;
}

/* False if the message has no room for it, and is left as it was. */
static bool append(const struct holder *holder, const char *opening) {
    struct saved_error before = error_save();
    error_append("%s%s from ", opening, SIZE_TEXT(holder->bytes));
    sites_append_outline(holder->stack);
    if (holder->blocks > 1)
        error_append(" (%" PRIu64 " blocks of %s%s%s)", holder->blocks,
                     SIZE_TEXT(holder->bytes / holder->blocks),
                     holder->bytes == holder->blocks * holder->largest_block ? "" : " on average",
                     is_growing(holder) ? ", and growing" : "");
    if (strlen(error_message()) + 1 < sizeof before.text)
        return true;
    error_set("%s", before.text);
    return false;
}

void holders_append(const struct account *account) {
    size_t count = (size_t)sites_stack_count() + 1;
    struct holder *holders = calloc(count, sizeof *holders);
    if (!holders)
        return;
    add_up(holders, account);
    join_alike(holders, count);
    /* A model's weights and its optimizer's state can be larger than the leak, so the last place is
     * kept for a growing stack. */
    bool has_growing = false;
    for (int named = 0; named < STACKS_NAMED; named++) {
        bool is_kept = named == STACKS_NAMED - 1 && !has_growing;
        struct holder *next = is_kept ? largest(holders, count, true) : NULL;
        next = next ? next : largest(holders, count, false);
        if (!next || !append(next, named ? "; " : ". Most is held by: "))
            break;
        has_growing |= is_growing(next);
        *next = (struct holder){0};
    }
    free(holders);
}
