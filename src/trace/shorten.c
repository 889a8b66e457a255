#include "trace/shorten.h"

#include "base/thread.h"
#include "trace/blocks.h"
#include "trace/file.h"
#include "trace/misuses.h"

#include <stdlib.h>

/* For the levels, and for the new stacks of what happens before the next allocation. */
enum { SPARE_RECORDS = 4096 };

bool shorten_is_due(void) {
    /* A free takes a record, and at times a clock or a call too. */
    uint64_t live = blocks_live_count();
    uint64_t to_come = 2 * live + SPARE_RECORDS;
    if (LIKELY(file_room() >= to_come))
        return false;
    /* A live block takes a clock and its own record, and an origin a call and its own. */
    uint64_t restated =
        sites_records() + misuses_records() + 2 * live + 2 * smaller(live, origins_count());
    return restated + to_come < file_capacity() / 4 * 3;
}

static int compare_turns(const void *first, const void *second) {
    uint64_t a = (*(const struct traced_block *const *)first)->turn;
    uint64_t b = (*(const struct traced_block *const *)second)->turn;
    return (a > b) - (a < b);
}

/* `live` has room for them all. Each clock says how many allocations are missing before it. */
static void restate_blocks(struct traced_block **live) {
    size_t count = 0;
    size_t cursor = 0;
    for (struct traced_block *block; (block = blocks_next_live(&cursor));)
        live[count++] = block;
    qsort((void *)live, count, sizeof(struct traced_block *), compare_turns);
    uint64_t next_turn = 0;
    for (size_t i = 0; i < count; i++) {
        struct traced_block *block = live[i];
        block->origin_number = origins_number(block->origin);
        file_add((struct record){RECORD_CLOCK, 0, block->turn - next_turn, .b = block->time});
        file_add((struct record){RECORD_ALLOCATE, 0, block->bytes, block->address,
                                 .c = block->origin_number});
        next_turn = block->turn + 1;
    }
    file_add((struct record){RECORD_CLOCK, 0, blocks_turns() - next_turn, .b = file_clock()});
}

void shorten_file(void (*restate_rest)(void)) {
    PUT_OFF_CANCELLING();
    struct traced_block **live =
        (struct traced_block **)calloc(blocks_live_count() + 1, sizeof(struct traced_block *));
    if (live && file_begin_again()) {
        origins_forget();
        sites_restate();
        restate_blocks(live);
        restate_rest();
        misuses_restate();
        file_replace_the_old();
    }
    free((void *)live);
}
