#include "clone/walk.h"

#include "clone/scratch.h"
#include "placement/block.h"

#include <inttypes.h>

/* From this length on, an array that many pointers share is looked through only once. */
enum { LONG_ARRAY = 8 };

enum { FIRST_CAPACITY = 64, LINE_BITS = 8 * CACHE_LINE };

/* A bit for each element that has been visited. Those of a page share a line of the cache. */
struct line {
    uint64_t bits[CACHE_LINE / sizeof(uint64_t)];
};

struct visits {
    struct map pages; /* the number of each one's line, from 1 */
    struct line *lines, *last_line;
    size_t capacity;
    uint64_t last_page;
    struct map arrays; /* the bytes that have been visited from an address on */
};

/* Addresses have 48 bits, so the shape fits above them. */
static uint64_t key_of(uintptr_t address, uint16_t shape) {
    return address ^ (uint64_t)shape << 48;
}

/* A type's size is a multiple of its alignment, and so is its address. */
static uint16_t alignment_of(uintptr_t address, size_t element_bytes) {
    uint64_t all = address | element_bytes | BLOCK_GRAIN;
    return (uint16_t)(all & -all);
}

/* Doubles an array whose items are numbered in 32 bits. NULL leaves it as it was. */
SLOW_PATH static void *grow(void *items, size_t *capacity, size_t item_bytes) {
    size_t doubled = larger(2 * *capacity, FIRST_CAPACITY);
    void *grown = doubled <= UINT32_MAX
                      ? scratch_grow(items, *capacity * item_bytes, doubled * item_bytes)
                      : NULL;
    if (grown)
        *capacity = doubled;
    return grown;
}

static tenure_status add_edge(struct walk *walk, const struct link *link, size_t offset,
                              uintptr_t address, size_t bytes) {
    if (walk->count == walk->capacity) {
        struct edge *edges = grow(walk->edges, &walk->capacity, sizeof *edges);
        if (!edges)
            return fail_bookkeeping();
        walk->edges = edges;
    }
    walk->edges[walk->count++] =
        (struct edge){.address = bytes ? address : 0,
                      .bytes = bytes,
                      .shape = link->target,
                      .offset = offset,
                      .alignment = alignment_of(address, link->field.element_bytes),
                      .array = link->field.count_bytes || link->field.count > 1};
    return TENURE_OK;
}

/* Where a pointer was found, for errors. With no link it is the root. */
struct site {
    const tenure_type *type;
    const struct link *link;
    uintptr_t element;
    size_t index;
};

SLOW_PATH static void blame(struct site site, uintptr_t address) {
    if (!site.link) {
        error_set("the root %s is %p, ", site.type->name, (void *)address);
        return;
    }
    error_set("%s.%s", site.type->name, site.link->field.name);
    if (site.link->field.pointers > 1)
        error_append("[%zu]", site.index);
    error_append(" in the element at %p is %p, ", (void *)site.element, (void *)address);
}

static tenure_status refuse_pointer(const struct walk *walk, struct site site, uintptr_t address) {
    blame(site, address);
    error_append(
        walk->reader.context
            ? "which is in no live block that kernels can reach. It was freed, or never "
              "set; make it NULL"
            : "which is not live, readable host memory, or not for as long as its count says");
    return TENURE_UNKNOWN_POINTER;
}

static tenure_status check_room(struct walk *walk, struct site site, uintptr_t address,
                                uint64_t count, size_t element_bytes) {
    size_t bytes;
    bool absurd = __builtin_mul_overflow(count, element_bytes, &bytes) || bytes > BLOCK_MAX_BYTES;
    bytes = absurd ? BLOCK_MAX_BYTES : bytes;
    size_t room;
    tenure_status status = reader_room(&walk->reader, address, bytes, &room);
    if (status || (room == bytes && !absurd))
        return status;
    if (!room)
        return refuse_pointer(walk, site, address);
    blame(site, address);
    error_append("with a count of %" PRIu64 " elements of %zu bytes, but its block ends after %zu "
                 "bytes. Check the count",
                 count, element_bytes, room);
    return TENURE_INVALID_ARGUMENT;
}

static tenure_status measure_string(struct walk *walk, struct site site, uintptr_t address,
                                    size_t *bytes) {
    tenure_status status = check_room(walk, site, address, 1, 1);
    if (status || (status = reader_string_bytes(&walk->reader, address, bytes)) || *bytes)
        return status;
    blame(site, address);
    error_append("a string that runs past the end of its block. End it with a zero");
    return TENURE_INVALID_ARGUMENT;
}

static tenure_status measure_array(struct walk *walk, struct site site, uintptr_t address,
                                   size_t *bytes) {
    const tenure_field *field = &site.link->field;
    uint64_t count = field->count_bytes ? 0 : field->count;
    /* Both machines are little-endian. */
    tenure_status status = field->count_bytes
                               ? reader_copy(&walk->reader, &count,
                                             site.element + field->count_offset, field->count_bytes)
                               : TENURE_OK;
    if (status || !count)
        return status;
    if (field->count_bytes >= sizeof(int) && count >> (8 * field->count_bytes - 1)) {
        blame(site, address);
        error_append("with a count of %#" PRIx64 ", which is negative or too large", count);
        return TENURE_INVALID_ARGUMENT;
    }
    *bytes = count * field->element_bytes;
    return check_room(walk, site, address, count, field->element_bytes);
}

SECOND_PATH static tenure_status measure(struct walk *walk, const struct site *site,
                                         uintptr_t address, size_t *bytes) {
    *bytes = 0;
    return site->link->field.flags & TENURE_STRING ? measure_string(walk, *site, address, bytes)
                                                   : measure_array(walk, *site, address, bytes);
}

/* `parent` is the address of the edge that the element lies in. */
static tenure_status follow(struct walk *walk, struct site site, uintptr_t parent) {
    uintptr_t pointer = site.element + site.link->field.offset + site.index * sizeof(void *);
    uintptr_t address;
    tenure_status status = reader_copy(&walk->reader, &address, pointer, sizeof address);
    if (status || !address)
        return status;
    size_t bytes = site.link->bytes;
    if (UNLIKELY(!bytes || !reader_knows(&walk->reader, address, bytes)))
        status = measure(walk, &(struct site){site.type, site.link, site.element, site.index},
                         address, &bytes);
    return status ? status : add_edge(walk, site.link, pointer - parent, address, bytes);
}

SECOND_PATH static bool turn_to_page(struct visits *visits, uint64_t page) {
    if (visits->pages.count == visits->capacity) {
        struct line *lines = grow(visits->lines, &visits->capacity, sizeof *lines);
        if (!lines)
            return false;
        visits->lines = lines;
    }
    uint64_t *number = map_add(&visits->pages, page);
    if (!number)
        return false;
    if (!*number) {
        *number = visits->pages.count;
        visits->lines[*number - 1] = (struct line){0};
    }
    visits->last_page = page;
    visits->last_line = &visits->lines[*number - 1];
    return true;
}

static tenure_status visit(struct walk *walk, struct visits *visits, uint16_t shape_number,
                           uintptr_t parent, uintptr_t element) {
    /* Elements hold pointers, so they have 8 bytes at least. The lowest bits stay in the key. */
    uint64_t page = key_of(element | (LINE_BITS - 1) * sizeof(void *), shape_number);
    if ((page != visits->last_page || !visits->last_line) && !turn_to_page(visits, page))
        return fail_bookkeeping();
    size_t place = element / sizeof(void *) % LINE_BITS;
    uint64_t *visited = &visits->last_line->bits[place / 64];
    uint64_t bit = UINT64_C(1) << place % 64;
    if (*visited & bit)
        return TENURE_OK;
    *visited |= bit;

    const struct shape *shape = &walk->schema.shapes[shape_number];
    for (const struct link *link = shape->links; link < shape->links_end; link++) {
        for (size_t index = 0; index < link->field.pointers; index++) {
            tenure_status status =
                follow(walk, (struct site){&shape->type, link, element, index}, parent);
            if (status)
                return status;
        }
    }
    return TENURE_OK;
}

static tenure_status visit_all(struct walk *walk, struct visits *visits, size_t number) {
    uintptr_t address = walk->edges[number].address;
    size_t bytes = walk->edges[number].bytes;
    uint16_t shape_number = walk->edges[number].shape;
    const struct shape *shape = &walk->schema.shapes[shape_number];
    if (shape->links == shape->links_end)
        return TENURE_OK;
    size_t done = 0;
    if (bytes >= LONG_ARRAY * shape->bytes) {
        uint64_t *visited = map_add(&visits->arrays, key_of(address, shape_number));
        if (!visited)
            return fail_bookkeeping();
        done = *visited;
        *visited = larger(done, bytes);
    }
    size_t eldest = walk->count;
    tenure_status status = TENURE_OK;
    for (; done < bytes && !status; done += shape->bytes)
        status = visit(walk, visits, shape_number, address, address + done);
    if (walk->count > eldest) {
        walk->edges[number].has_children = true;
        walk->edges[eldest].eldest = true;
    }
    return status;
}

FAST_PATH tenure_status walk_from(struct walk *walk, uintptr_t root, size_t count) {
    const tenure_type *type = &walk->schema.shapes[1].type;
    tenure_status status = check_room(walk, (struct site){.type = type}, root, count, type->bytes);
    const struct link link = {.field = {.element_bytes = type->bytes, .count = count}, .target = 1};
    if (!status)
        status = add_edge(walk, &link, 0, root, count * type->bytes);
    struct visits visits = {0};
    for (size_t number = 0; number < walk->count && !status; number++) {
        if (number + LOOK_AHEAD < walk->count)
            reader_prefetch(&walk->reader, walk->edges[number + LOOK_AHEAD].address);
        status = visit_all(walk, &visits, number);
    }
    map_clear(&visits.pages);
    scratch_free(visits.lines, visits.capacity * sizeof *visits.lines);
    map_clear(&visits.arrays);
    return status;
}

void walk_clear(struct walk *walk) {
    schema_clear(&walk->schema);
    reader_clear(&walk->reader);
    scratch_free(walk->edges, walk->capacity * sizeof *walk->edges);
}
