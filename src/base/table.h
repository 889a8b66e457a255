/* An array that grows without moving, for records that are named by a 32-bit number.
 *
 * Its addresses are reserved up front, so growth never calls malloc. Items start zeroed and are
 * never unmapped: a stale number is always safe to read through. Number zero means "none". */
#ifndef TENURE_BASE_TABLE_H
#define TENURE_BASE_TABLE_H

#include "base/lock.h"

struct table {
    char *items;
    size_t item_bytes;
    uint32_t capacity;
    struct lock lock; /* guards the rest */
    uint32_t count;
    size_t usable_bytes;
};

/* Where addresses are short the capacity is lower, down to none. */
void table_init(struct table *table, size_t item_bytes, uint32_t capacity);
/* Tries again for a table that got none, and that no other thread uses yet. */
void table_reserve(struct table *table, uint32_t capacity);

/* Adds `count` items and returns the number of the first, or zero if there is no memory. */
uint32_t table_extend(struct table *table, uint32_t count);

#define DEFINE_TABLE(name, type, capacity)                                                         \
    struct table name;                                                                             \
    AT_LOAD(name##_init) {                                                                         \
        table_init(&(name), sizeof(type), capacity);                                               \
    }

#define TABLE_ITEM(table, type, number) ((type *)(table).items + (number))

#endif
