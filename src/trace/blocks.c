#include "trace/blocks.h"

#include "base/map.h"

#include <stdlib.h>

/* Freed blocks are remembered until their addresses are reused, or there are this many. */
#define MOST_FREED ((size_t)1 << 19)

static struct map blocks;
static size_t live_count;
static uint64_t turns;

static struct traced_block *block_in(size_t place) {
    const struct map_entry *slot = &blocks.entries[place];
    return slot->key ? (struct traced_block *)(uintptr_t)slot->value : NULL;
}

void blocks_prefetch(uintptr_t address) {
    map_prefetch(&blocks, address);
}

struct traced_block *blocks_find(uintptr_t address) {
    const uint64_t *value = address ? map_find(&blocks, address) : NULL;
    return value ? (struct traced_block *)(uintptr_t)*value : NULL;
}

/* A removal can move another block into the same place, or empty the map. */
static void forget_the_freed(void) {
    for (size_t place = 0; place < blocks.capacity;) {
        struct traced_block *block = block_in(place);
        if (block && !block->live) {
            map_remove(&blocks, block->address);
            free(block);
        } else {
            place++;
        }
    }
}

static struct traced_block *make_room(uintptr_t address) {
    if (blocks.count - live_count > larger(MOST_FREED, live_count))
        forget_the_freed();
    struct traced_block *block = malloc(sizeof *block);
    uint64_t *value = block ? map_add(&blocks, address) : NULL;
    if (!value) {
        free(block);
        return NULL;
    }
    *value = (uintptr_t)block;
    return block;
}

bool blocks_add(struct traced_block block) {
    struct traced_block *room = blocks_find(block.address);
    if (!room && !(room = make_room(block.address)))
        return false;
    *room = block;
    room->live = true;
    room->turn = turns++;
    live_count++;
    return true;
}

void blocks_end(struct traced_block *block, struct call freeing_call) {
    assert(block->live);
    block->live = false;
    block->freeing_call = freeing_call;
    live_count--;
}

size_t blocks_live_count(void) {
    return live_count;
}

uint64_t blocks_turns(void) {
    return turns;
}

struct traced_block *blocks_next_live(size_t *cursor) {
    while (*cursor < blocks.capacity) {
        struct traced_block *block = block_in((*cursor)++);
        if (block && block->live)
            return block;
    }
    return NULL;
}

void blocks_forget(void) {
    for (size_t place = 0; place < blocks.capacity; place++)
        free(block_in(place));
    map_clear(&blocks);
    live_count = 0;
    turns = 0;
}
