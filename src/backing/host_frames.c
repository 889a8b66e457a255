#include "backing/host_frames.h"

#include "backing/host_memory.h"
#include "base/options.h"

#include <stdlib.h>

/* Remapping any page takes at least as long as copying 3 MiB, so pages are large. But one holds a
 * mix of blocks, so the card has many. */
#define LARGEST_FRAME (32 * MIB)
enum { FRAMES_ON_CARD = 256 };

#define LARGEST_MARGIN GIB
enum { MARGIN_SHARE = 64 };

/* Frames cannot be swapped out, and the program needs memory of its own. */
enum { HOST_KEEPS_SHARE = 8 };

enum { STOCK_MILLISECONDS = 10000 };

STATIC_LOCK(stocks_lock, LOCK_FRAMES)

/* For each device, the newest first. */
static struct stocked {
    uint64_t frame, since;
    size_t bytes;
    struct stocked *next;
} * stocks[MAX_DEVICES];
static _Atomic size_t bytes_stocked;

/* Of all devices, with their stocks. */
static _Atomic size_t bytes_made;

_Atomic bool host_frames_are_offered;

bool host_frames_exist(void) {
    return load_relaxed(&bytes_made);
}

size_t host_frames_margin(size_t capacity) {
    return smaller(capacity / MARGIN_SHARE, LARGEST_MARGIN);
}

static size_t free_beyond_margin(struct context *context) {
    size_t free_bytes, total_bytes;
    return context_read_memory(context, &free_bytes, &total_bytes)
               ? SIZE_MAX
               : excess(free_bytes, host_frames_margin(total_bytes));
}

static int node_for(int device) {
    return device_node(device) < 0 ? 0 : device_node(device);
}

static tenure_status create(int node, size_t bytes, bool exportable, uint64_t *frame) {
    CUmemAllocationProp properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_HOST_NUMA, .id = node}};
    if (exportable)
        properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CUmemGenericAllocationHandle made = 0;
    CUresult result = cuda.page_create(&made, bytes, &properties, 0);
    *frame = made;
    return mapping_check(result, "cuMemCreate on the host");
}

tenure_status host_frame_make(int device, size_t bytes, uint64_t *frame) {
    return create(node_for(device), bytes, false, frame);
}

static tenure_status make(const struct backing *backing, uint64_t *frame) {
    return create(backing->node, backing->granule, backing->exports_from_host, frame);
}

/* A container can forbid what the driver needs for these, so only trying tells. */
static tenure_status try_one(const struct backing *backing) {
    uint64_t frame;
    tenure_status status = make(backing, &frame);
    if (!status)
        cuda.page_release(frame);
    return status;
}

tenure_status host_frames_offer(struct backing *backing) {
    struct backing spilling = *backing;
    spilling.node = node_for(backing->device);
    spilling.exports_from_host = backing->exportable;
    CUstreamCaptureMode mode = driver_relax();
    tenure_status status = try_one(&spilling);
    if (status && spilling.exports_from_host) {
        spilling.exports_from_host = false;
        status = try_one(&spilling);
    }
    driver_unrelax(mode);
    if (status)
        return status;
    size_t on_card =
        smaller(backing->capacity, option_bytes(OPTION_DEVICE_LIMIT, backing->capacity));
    size_t share = larger(smaller(on_card / FRAMES_ON_CARD, LARGEST_FRAME), backing->granule);
    spilling.granule = spilling.largest_page = (size_t)1 << log2_floor(share);
    spilling.free_bytes = free_beyond_margin;
    spilling.spills = true;
    *backing = spilling;
    host_frames_are_offered = true;
    return TENURE_OK;
}

size_t host_frames_stocked_bytes(void) {
    return load_relaxed(&bytes_stocked);
}

/* The most that all frames together may take. */
static size_t most_bytes(void) {
    size_t all = smaller(host_available_bytes(NO_SWAP) + bytes_made, host_total_bytes(NO_SWAP));
    return all - all / HOST_KEEPS_SHARE;
}

size_t host_frames_room(const struct backing *backing) {
    return round_down(excess(most_bytes() + bytes_stocked, bytes_made), backing->granule);
}

static bool unstock(int device, uint64_t *frame) {
    lock_acquire(&stocks_lock);
    struct stocked *taken = stocks[device];
    if (taken) {
        stocks[device] = taken->next;
        bytes_stocked -= taken->bytes;
        *frame = taken->frame;
    }
    lock_release(&stocks_lock);
    bool any = taken;
    free(taken);
    return any;
}

tenure_status host_frames_take(const struct backing *backing, uint64_t *frame) {
    if (unstock(backing->device, frame))
        return TENURE_OK;
    if (bytes_made + backing->granule > most_bytes()) {
        host_frames_empty_stocks();
        if (bytes_made + backing->granule > most_bytes())
            return fail(TENURE_OUT_OF_MEMORY, "the host has no more memory to spare");
    }
    tenure_status status = make(backing, frame);
    if (!status)
        bytes_made += backing->granule;
    return status;
}

void host_frames_release(const struct backing *backing, uint64_t frame) {
    cuda.page_release(frame);
    bytes_made -= backing->granule;
}

void host_frames_give_back(const struct backing *backing, uint64_t frame) {
    struct stocked *added = malloc(sizeof *added);
    if (!added) {
        host_frames_release(backing, frame);
        return;
    }
    lock_acquire(&stocks_lock);
    *added =
        (struct stocked){frame, clock_milliseconds(), backing->granule, stocks[backing->device]};
    stocks[backing->device] = added;
    bytes_stocked += backing->granule;
    lock_release(&stocks_lock);
}

static void release_those_before(uint64_t time) {
    if (!host_frames_stocked_bytes() || !driver_is_ready())
        return;
    CUstreamCaptureMode mode = driver_relax();
    for (int device = 0; device < MAX_DEVICES; device++) {
        lock_acquire(&stocks_lock);
        struct stocked **link = &stocks[device];
        while (*link && (*link)->since >= time)
            link = &(*link)->next;
        struct stocked *old = *link;
        *link = NULL;
        lock_release(&stocks_lock);
        for (struct stocked *next; old; old = next) {
            next = old->next;
            bytes_stocked -= old->bytes;
            cuda.page_release(old->frame);
            bytes_made -= old->bytes;
            free(old);
        }
    }
    driver_unrelax(mode);
}

void host_frames_expire(void) {
    release_those_before(excess(clock_milliseconds(), STOCK_MILLISECONDS));
}

void host_frames_empty_stocks(void) {
    release_those_before(UINT64_MAX);
}
