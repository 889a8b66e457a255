#include "base/table.h"

#include <sys/mman.h>
#include <sys/resource.h>

/* A multiple of every page size in use. */
#define GROWTH_BYTES (64 * KIB)
/* Under `ulimit -v`, a table leaves nearly all addresses to the program. */
#define ADDRESS_SHARE 128

/* Present only under LeakSanitizer, which must be told that a table holds pointers to the heap. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__attribute__((weak)) void __lsan_register_root_region(const void *start, size_t bytes);

void table_init(struct table *table, size_t item_bytes, uint32_t capacity) {
    lock_init(&table->lock, LOCK_TABLE);
    table->item_bytes = item_bytes;
    table->count = 1;
    table_reserve(table, capacity);
}

void table_reserve(struct table *table, uint32_t capacity) {
    size_t item_bytes = table->item_bytes;
    size_t bytes = item_bytes * capacity;
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) == 0)
        bytes = smaller(bytes, limit.rlim_cur / ADDRESS_SHARE);
    for (; bytes >= item_bytes; bytes /= 2) {
        void *items = mmap(NULL, round_up(bytes, GROWTH_BYTES), PROT_NONE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (items != MAP_FAILED) {
            if (__lsan_register_root_region)
                __lsan_register_root_region(items, bytes);
            table->items = items;
            table->capacity = (uint32_t)(bytes / item_bytes);
            return;
        }
    }
}

static bool make_room(struct table *table, uint64_t count) {
    if (count > table->capacity)
        return false;
    size_t bytes = round_up(count * table->item_bytes, GROWTH_BYTES);
    if (bytes > table->usable_bytes &&
        mprotect(table->items + table->usable_bytes, bytes - table->usable_bytes,
                 PROT_READ | PROT_WRITE) != 0)
        return false;
    table->usable_bytes = bytes;
    return true;
}

SLOW_PATH uint32_t table_extend(struct table *table, uint32_t count) {
    uint32_t first = 0;
    lock_acquire(&table->lock);
    if (make_room(table, (uint64_t)table->count + count)) {
        first = table->count;
        table->count += count;
    }
    lock_release(&table->lock);
    return first;
}
