#include "trace/misuses.h"

#include "base/map.h"
#include "trace/file.h"

/* A misuse takes three calls, an origin, a block, a clock and its own record. */
enum { MOST_KEPT = 64, RECORDS_EACH = 7 };

static struct map counts; /* by place and sort */
static struct noted_misuse kept[MOST_KEPT];
static size_t kept_count;

static uint64_t key_of(const struct noted_misuse *misuse) {
    uint64_t place = misuse->block.address ? (uint64_t)misuse->block.origin.call.stack << 1
                                           : (uint64_t)misuse->call.stack << 1 | 1;
    return place << 8 | misuse->incident.what;
}

static bool has_freeing_call(const struct traced_block *block) {
    return block->address && !block->live && block->freeing_call.thread;
}

static void write_misuse(const struct noted_misuse *misuse, uint64_t count) {
    const struct traced_block *block = &misuse->block;
    struct incident incident = misuse->incident;
    /* The definitions and the clock come first, since nothing may part the last two records. */
    uint32_t call = origins_call_number(misuse->call);
    uint32_t origin = block->address ? origins_number(block->origin) : 0;
    uint32_t freeing_call = has_freeing_call(block) ? origins_call_number(block->freeing_call) : 0;
    file_add_clock();
    if (origin)
        file_add(
            (struct record){RECORD_BLOCK, 0, block->bytes, block->address, origin, freeing_call});
    file_add((struct record){RECORD_MISUSE, (uint8_t)incident.what, count, incident.address,
                             incident.by_kernel, call});
}

struct noted_misuse misuses_note(struct incident incident) {
    struct noted_misuse misuse = {incident, .call = sites_call(NULL, AS_BEFORE)};
    const struct traced_block *block = blocks_find(incident.block);
    /* A repeated free that finds a live block has found a newer one. */
    if (block && !(block->live && incident.what == MISUSE_REPEATED_FREE))
        misuse.block = *block;
    write_misuse(&misuse, incident.count);
    uint64_t *count = map_add(&counts, key_of(&misuse));
    misuse.is_news = !count || !*count;
    if (count)
        *count += larger(incident.count, 1);
    if (count && misuse.is_news && kept_count < MOST_KEPT)
        kept[kept_count++] = misuse;
    return misuse;
}

void misuses_describe(const struct noted_misuse *misuse) {
    static const char *const names[] = {[MISUSE_REPEATED_FREE] = "repeated free of",
                                        [MISUSE_INTERIOR_FREE] = "free inside a block, at",
                                        [MISUSE_UNKNOWN_FREE] = "free of the unknown address",
                                        [MISUSE_FOREIGN_FREE] = "free of another allocator's",
                                        [MISUSE_OVERRUN] = "overrun at",
                                        [MISUSE_WRITE_AFTER_FREE] = "write after free at"};
    const struct traced_block *block = &misuse->block;
    struct incident incident = misuse->incident;
    error_set("%s %p%s", names[incident.what], (void *)incident.address,
              incident.by_kernel ? ", by a kernel" : "");
    if (block->address && (incident.address != incident.block || incident.what >= MISUSE_OVERRUN))
        error_append(", byte %zu", (size_t)(incident.address - incident.block));
    if (block->address) {
        error_append("\n  a block of %zu bytes, allocated at ", (size_t)block->bytes);
        sites_append_line(block->origin.call.stack);
    }
    if (has_freeing_call(block)) {
        error_append("\n  freed at ");
        sites_append_line(block->freeing_call.stack);
    }
    if (!incident.found_late) {
        error_append("\n  freed wrongly at ");
        sites_append_line(misuse->call.stack);
    }
}

void misuses_restate(void) {
    for (const struct noted_misuse *each = kept; each < kept + kept_count; each++)
        write_misuse(each, *map_find(&counts, key_of(each)));
}

size_t misuses_records(void) {
    return kept_count * RECORDS_EACH;
}

void misuses_forget(void) {
    map_clear(&counts);
    kept_count = 0;
}
