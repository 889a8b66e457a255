#include "clone/reader.h"

#include "clone/scratch.h"
#include "heap/query.h"
#include "transfer/crossing.h"

#include <stdlib.h>
#include <string.h>

/* No pool maps less than this, so all of a window is there if a block in it is. */
#define WINDOW_BYTES (2 * MIB)

struct segment_view {
    struct heap *heap;
    struct picture *picture;
    uintptr_t lowest, highest;
};

static void free_window(struct window *window) {
    if (window)
        scratch_free(window->bytes, window->end - window->start);
    free(window);
}

void reader_clear(struct reader *reader) {
    for (size_t place = 0; place < reader->windows.capacity; place++)
        free_window((struct window *)reader->windows.entries[place].value);
    for (size_t place = 0; place < reader->pictures.capacity; place++) {
        struct segment_view *view = (struct segment_view *)reader->pictures.entries[place].value;
        if (view)
            free(view->picture);
        free(view);
    }
    map_clear(&reader->windows);
    map_clear(&reader->pictures);
    map_clear(&reader->pages);
    probe_clear(&reader->probe);
}

/* ---- Where an address leads ----------------------------------------------------------------- */

static bool holds(const struct found_block *block, uintptr_t address) {
    return address >= block->start && address < block->end;
}

static void note_room(struct reader *reader, uintptr_t start, uintptr_t end) {
    reader->good_start = start;
    reader->good_end = end;
}

/* Leaves a block of Tenure's in `last_block`. Returns whether the address is the program's own
 * memory, as an adopted block is, since it may be only a part of the program's array. */
SLOW_PATH static bool outside_pools(struct reader *reader, uintptr_t address) {
    struct fate fate;
    tenure_address_info info = ledger_examine(address, &fate);
    if (info.kind == TENURE_DEVICE)
        return false;
    if (info.adopted || (info.state != TENURE_ADDRESS_LIVE && info.state != TENURE_ADDRESS_IDLE))
        return true;
    if (info.state == TENURE_ADDRESS_LIVE && !fate.gone)
        reader->last_block = (struct found_block){.start = (uintptr_t)info.block,
                                                  .end = (uintptr_t)info.block + info.bytes};
    return false;
}

/* Pointers crowd into few pages, so each page outside the pools is asked about once. */
static tenure_status check_page(struct reader *reader, uintptr_t address, bool *readable) {
    uintptr_t page = address / PROBE_PAGE_BYTES;
    uint64_t *known = map_add(&reader->pages, page / 64 + 1);
    if (!known)
        return fail_bookkeeping();
    tenure_status status = TENURE_OK;
    if (!(*readable = *known >> page % 64 & 1) && outside_pools(reader, address))
        status = probe_read(&reader->probe, address, 1, readable);
    *known |= (uint64_t)*readable << page % 64;
    if (*readable)
        note_room(reader, page * PROBE_PAGE_BYTES, (page + 1) * PROBE_PAGE_BYTES);
    return status;
}

static tenure_status host_room(struct reader *reader, uintptr_t address, size_t bytes,
                               size_t *room) {
    bool readable = false;
    tenure_status status =
        holds(&reader->last_block, address) ? TENURE_OK : check_page(reader, address, &readable);
    if (holds(&reader->last_block, address)) {
        note_room(reader, reader->last_block.start, reader->last_block.end);
        *room = smaller(bytes, reader->last_block.end - address);
        return status;
    }
    /* A node that straddles two pages is no reason to ask about either again. */
    uintptr_t next_page = round_up(address + 1, PROBE_PAGE_BYTES);
    size_t beyond = excess(bytes, next_page - address);
    if (!status && readable && beyond)
        status = beyond <= PROBE_PAGE_BYTES
                     ? check_page(reader, next_page, &readable)
                     : probe_read(&reader->probe, next_page, beyond, &readable);
    *room = readable ? bytes : 0;
    return status;
}

static struct found_block find_in_segment(const struct segment_view *view, uintptr_t address) {
    struct slot slot;
    if (!tnr_holds(view->picture->word, address) ||
        !query_picture(view->heap, view->picture, address, &slot))
        return (struct found_block){0};
    return (struct found_block){slot.start, slot.start + slot.bytes, view->lowest, view->highest,
                                .kernel_free = true};
}

/* `found` is the pool's block that the heap has taken, and becomes the block of the heap within it.
 */
static tenure_status find_in_heap(struct reader *reader, int device, uintptr_t address,
                                  struct found_block *found) {
    struct segment_view view = {heap_at(device), NULL, found->lowest, found->highest};
    uint64_t *known = map_add(&reader->pictures, found->start);
    *found = (struct found_block){0};
    if (!known)
        return fail_bookkeeping();
    if (!*known) {
        tenure_status status =
            view.heap ? query_segment(view.heap, address, &view.picture) : TENURE_OK;
        if (status || !view.picture)
            return status;
        struct segment_view *kept = malloc(sizeof *kept);
        if (!kept) {
            free(view.picture);
            return fail_bookkeeping();
        }
        *kept = view;
        *known = (uintptr_t)kept;
    }
    reader->last_segment = (struct segment_view *)*known;
    *found = find_in_segment(reader->last_segment, address);
    return TENURE_OK;
}

static struct found_block find_foreign(uintptr_t address) {
    CUdeviceptr start;
    size_t bytes;
    if (ledger_ask_driver(address, NULL).state != TENURE_ADDRESS_FOREIGN ||
        cuda.pointer_attribute(&start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address) ||
        cuda.pointer_attribute(&bytes, CU_POINTER_ATTRIBUTE_RANGE_SIZE, address))
        return (struct found_block){0};
    return (struct found_block){start, start + bytes, start, .highest = start + bytes};
}

SLOW_PATH static tenure_status ask_ledger(struct reader *reader, uintptr_t address,
                                          struct found_block *found) {
    struct range *range = range_lock(address);
    if (range) {
        struct account *account = range->account;
        const struct block *block = range->calls->find(range, address);
        bool reachable = block && account->kind != TENURE_HOST && account->kind != TENURE_SHARED;
        bool in_heap = reachable && block->in_heap;
        *found = (struct found_block){0};
        if (reachable && (!in_heap || account->kind == TENURE_DEVICE))
            *found = (struct found_block){block_address(block),
                                          block_address(block) + block_bytes(block),
                                          range->base,
                                          range->base + range->bytes,
                                          block_generation(block),
                                          block->offered};
        lock_release(&account->lock);
        if (in_heap && found->end)
            return find_in_heap(reader, account->device, address, found);
    } else {
        *found = find_foreign(address);
    }
    if (!holds(found, address))
        *found = (struct found_block){0};
    reader->last_block = *found;
    return TENURE_OK;
}

tenure_status reader_find(struct reader *reader, uintptr_t address, struct found_block *found) {
    if (holds(&reader->last_block, address))
        *found = reader->last_block;
    else if (reader->last_segment && tnr_holds(reader->last_segment->picture->word, address))
        *found = find_in_segment(reader->last_segment, address);
    else
        return ask_ledger(reader, address, found);
    return TENURE_OK;
}

tenure_status reader_room(struct reader *reader, uintptr_t address, size_t bytes, size_t *room) {
    if (!reader->context)
        return host_room(reader, address, bytes, room);
    struct found_block found = {0};
    tenure_status status = reader_find(reader, address, &found);
    note_room(reader, found.start, found.end);
    *room = status ? 0 : smaller(bytes, excess(found.end, address));
    return status;
}

/* ---- Reading -------------------------------------------------------------------------------- */

SLOW_PATH static tenure_status fetch(struct reader *reader, void *target, uintptr_t address,
                                     size_t bytes) {
    struct context_scope scope;
    if (!context_enter(reader->context, &scope))
        return context_fail(reader->context);
    CUresult result =
        crossing_copy((uintptr_t)target, address, bytes, reader->context, reader->stream);
    if (!result)
        result = cuda.stream_synchronize(reader->stream);
    context_leave(&scope);
    return driver_check(result, "copying from the device");
}

static bool shows(const struct window *window, uintptr_t address) {
    return window && address >= window->start && address < window->end;
}

SLOW_PATH static tenure_status add_window(struct reader *reader, uintptr_t address,
                                          struct window **window) {
    struct found_block found;
    tenure_status status = reader_find(reader, address, &found);
    if (status)
        return status;
    if (!found.end)
        return fail(TENURE_ALREADY_FREED, "the block at %p was freed while it was being cloned",
                    (void *)address);
    uintptr_t start = larger(round_down(address, WINDOW_BYTES), found.lowest);
    uintptr_t end = smaller(round_down(address, WINDOW_BYTES) + WINDOW_BYTES, found.highest);
    uint64_t *known = map_add(&reader->windows, start);
    if (!known)
        return fail_bookkeeping();
    if (shows(*window = (struct window *)*known, address))
        return TENURE_OK;
    reader->last_window = (struct window){0};
    free_window(*window);
    *known = (uintptr_t)(*window = malloc(sizeof **window));
    if (!*window)
        return fail_bookkeeping();
    **window = (struct window){start, end, scratch_alloc(end - start)};
    if (!(*window)->bytes)
        return fail_bookkeeping();
    return fetch(reader, (*window)->bytes, start, end - start);
}

/* The window that is most likely to show the address, or NULL. */
static struct window *window_near(const struct reader *reader, uintptr_t address) {
    const uint64_t *known = map_find(&reader->windows, round_down(address, WINDOW_BYTES));
    return known ? (struct window *)*known : NULL;
}

void reader_prefetch(const struct reader *reader, uintptr_t address) {
    if (!reader->context) {
        __builtin_prefetch((const void *)address);
    } else if (!shows(&reader->last_window, address)) {
        const struct window *window = window_near(reader, address);
        if (shows(window, address))
            __builtin_prefetch(window->bytes + (address - window->start));
    }
}

/* Where the CPU can read the address, and how much follows it there. */
static tenure_status view(struct reader *reader, uintptr_t address, const char **bytes,
                          size_t *available) {
    struct window *window = &reader->last_window;
    if (!shows(window, address)) {
        window = window_near(reader, address);
        tenure_status status =
            shows(window, address) ? TENURE_OK : add_window(reader, address, &window);
        if (status)
            return status;
        reader->last_window = *window;
    }
    *bytes = window->bytes + (address - window->start);
    *available = window->end - address;
    return TENURE_OK;
}

SECOND_PATH static tenure_status copy_from_afar(struct reader *reader, void *target,
                                                uintptr_t address, size_t bytes) {
    if (bytes >= WINDOW_BYTES)
        return fetch(reader, target, address, bytes);
    for (size_t done = 0, available; done < bytes; done += available) {
        const char *source;
        tenure_status status = view(reader, address + done, &source, &available);
        if (status)
            return status;
        memcpy((char *)target + done, source, smaller(available, bytes - done));
    }
    return TENURE_OK;
}

tenure_status reader_copy(struct reader *reader, void *target, uintptr_t address, size_t bytes) {
    const struct window *last = &reader->last_window;
    if (!reader->context)
        memcpy(target, (const void *)address, bytes);
    else if (LIKELY(shows(last, address) && bytes <= last->end - address))
        memcpy(target, last->bytes + (address - last->start), bytes);
    else
        return copy_from_afar(reader, target, address, bytes);
    return TENURE_OK;
}

static tenure_status host_string_bytes(struct reader *reader, uintptr_t address, size_t *bytes) {
    for (uintptr_t next = address;;) {
        size_t room;
        tenure_status status =
            host_room(reader, next, PROBE_PAGE_BYTES - next % PROBE_PAGE_BYTES, &room);
        if (status || !room)
            return status;
        size_t length = strnlen((const char *)next, room);
        next += length;
        if (length < room)
            *bytes = next + 1 - address;
        if (length < room || next == reader->last_block.end)
            return TENURE_OK;
    }
}

tenure_status reader_string_bytes(struct reader *reader, uintptr_t address, size_t *bytes) {
    *bytes = 0;
    if (!reader->context)
        return host_string_bytes(reader, address, bytes);
    size_t room;
    tenure_status status = reader_room(reader, address, SIZE_MAX, &room);
    for (size_t done = 0, available; !status && !*bytes && done < room; done += available) {
        const char *text;
        if ((status = view(reader, address + done, &text, &available)))
            break;
        const char *end = memchr(text, 0, smaller(available, room - done));
        *bytes = end ? done + (size_t)(end - text) + 1 : 0;
    }
    return status;
}
