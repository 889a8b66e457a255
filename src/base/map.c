#include "base/map.h"

#include <stdlib.h>

enum { LEAST_CAPACITY = 64 };

static size_t home_of(const struct map *map, uint64_t key) {
    return key * GOLDEN_RATIO >> (64 - log2_floor(map->capacity));
}

/* The key's entry, or the unused one that it would get. */
static struct map_entry *probe(const struct map *map, uint64_t key) {
    size_t place = home_of(map, key);
    while (map->entries[place].key && map->entries[place].key != key)
        place = (place + 1) & (map->capacity - 1);
    return &map->entries[place];
}

uint64_t *map_find(const struct map *map, uint64_t key) {
    struct map_entry *entry = map->count ? probe(map, key) : NULL;
    return entry && entry->key ? &entry->value : NULL;
}

static bool grow(struct map *map) {
    struct map grown = {.capacity = larger(2 * map->capacity, LEAST_CAPACITY), .count = map->count};
    if (!(grown.entries = calloc(grown.capacity, sizeof *grown.entries)))
        return false;
    for (size_t place = 0; place < map->capacity; place++)
        if (map->entries[place].key)
            *probe(&grown, map->entries[place].key) = map->entries[place];
    free(map->entries);
    *map = grown;
    return true;
}

uint64_t *map_add(struct map *map, uint64_t key) {
    if (2 * map->count >= map->capacity && !grow(map))
        return map_find(map, key);
    struct map_entry *entry = probe(map, key);
    map->count += !entry->key;
    entry->key = key;
    return &entry->value;
}

void map_remove(struct map *map, uint64_t key) {
    size_t mask = map->capacity - 1;
    size_t hole = (size_t)(probe(map, key) - map->entries);
    /* Entries that were pushed past the hole move back, so that no probe ends too early. */
    for (size_t next = (hole + 1) & mask; map->entries[next].key; next = (next + 1) & mask) {
        if (((next - home_of(map, map->entries[next].key)) & mask) >= ((next - hole) & mask)) {
            map->entries[hole] = map->entries[next];
            hole = next;
        }
    }
    map->entries[hole] = (struct map_entry){0};
    if (--map->count == 0)
        map_clear(map);
}

void map_clear(struct map *map) {
    free(map->entries);
    *map = (struct map){0};
}

void map_prefetch(const struct map *map, uint64_t key) {
    if (map->count)
        __builtin_prefetch(&map->entries[home_of(map, key)]);
}
