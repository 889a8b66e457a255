/* A hash map from words other than zero to words. It starts zeroed, and has no lock of its own. */
#ifndef TENURE_BASE_MAP_H
#define TENURE_BASE_MAP_H

#include "base/util.h"

struct map {
    struct map_entry {
        uint64_t key, value; /* the key is zero if the entry is unused */
    } * entries;
    size_t capacity, count;
};

/* Where the key's value is until the map next changes, or NULL. */
uint64_t *map_find(const struct map *map, uint64_t key);

/* The same, but a missing key is added with the value zero. NULL for lack of memory. */
uint64_t *map_add(struct map *map, uint64_t key);

/* The key is there. */
void map_remove(struct map *map, uint64_t key);

/* Gives its memory back, and leaves it empty. */
void map_clear(struct map *map);

/* A hint that the key will soon be looked up. */
void map_prefetch(const struct map *map, uint64_t key);

#endif
