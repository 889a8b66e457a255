#include "residency/move.h"

#include "backing/host_memory.h"
#include "residency/marks.h"
#include "residency/spot.h"
#include "residency/store.h"

/* The store grows by this much at a time. */
#define PIECE_BYTES GIB

/* The host keeps room for so many pieces, since the ranks of a job ask for theirs at once, and a
 * piece is this share of its memory at most. */
enum { SPARE_PIECES = 8, PIECES_IN_HOST = 256 };

static size_t largest_piece(void) {
    return smaller(PIECE_BYTES, host_total_bytes(NO_SWAP) / PIECES_IN_HOST);
}

static tenure_status check_host(size_t bytes) {
    return bytes ? host_check_available(bytes + SPARE_PIECES * largest_piece(), NO_SWAP)
                 : TENURE_OK;
}

static bool has_pages(struct account *account) {
    lock_acquire(&account->growth);
    bool any = account->kind == TENURE_DEVICE && spot_from(pool_first(account), 0).page;
    lock_release(&account->growth);
    return any;
}

static tenure_status on_each_device(spots_step *act, void *argument) {
    tenure_status status = TENURE_OK;
    for (struct account *each = account_first(); each && !status; each = account_next(each))
        if (has_pages(each))
            status = spots_on_device(each, act, argument);
    return status;
}

/* For what needs no context, and so cannot fail. */
static void on_each_page(void (*act)(struct spot)) {
    for (struct account *each = account_first(); each; each = account_next(each)) {
        if (each->kind != TENURE_DEVICE)
            continue;
        lock_acquire(&each->growth);
        CUstreamCaptureMode mode = driver_relax();
        FOR_EACH_PAGE (spot, each)
            act(spot);
        driver_unrelax(mode);
        lock_release(&each->growth);
    }
}

static bool stays(const struct page *page) {
    return page->anchored || page->on_host;
}

static size_t bytes_to_copy(struct spot spot) {
    return stays(spot.page) || spot.page->discardable_bytes >= spot.bytes ? 0 : spot.bytes;
}

static tenure_status measure(struct account *account, struct context *context, void *total) {
    (void)context;
    marks_count_discardable(account);
    FOR_EACH_PAGE (spot, account)
        *(size_t *)total += bytes_to_copy(spot);
    return TENURE_OK;
}

static size_t piece_bytes_from(struct spot spot) {
    size_t bytes = 0;
    for (size_t most = larger(largest_piece(), 1); spot.page && bytes < most;
         spot = spot_from(spot.pool, spot.address + spot.bytes))
        bytes += bytes_to_copy(spot);
    return bytes;
}

static tenure_status save(struct account *account, struct context *context, void *unused) {
    (void)unused;
    tenure_status status = TENURE_OK;
    uintptr_t next = 0;
    size_t left = 0;
    FOR_EACH_PAGE (spot, account) {
        size_t bytes = bytes_to_copy(spot);
        if (bytes && !left &&
            ((status = check_host(left = piece_bytes_from(spot))) ||
             (status = store_add(context->device, left, &next))))
            break;
        if (bytes && (status = store_queue_copy(DOWNLOAD, next, spot.address, bytes)))
            break;
        spot.page->saved = !stays(spot.page);
        spot.page->copy = bytes ? next : 0;
        next += bytes;
        left -= bytes;
    }
    return store_await_copies(status);
}

tenure_status move_out(void) {
    size_t total = 0;
    tenure_status status = on_each_device(measure, &total);
    if (!status && !(status = check_host(total)))
        status = on_each_device(save, NULL);
    on_each_page(status ? spot_forget_copy : spot_unmap);
    if (status)
        store_empty();
    return status;
}

static tenure_status fail_for_room(const struct account *account, size_t needed,
                                   size_t free_bytes) {
    return fail(TENURE_OUT_OF_MEMORY, "%s is needed on device %d, and %s is free",
                SIZE_TEXT(needed), account->device, SIZE_TEXT(free_bytes));
}

/* Asking first keeps a return that cannot succeed from taking the card from its neighbours. */
static tenure_status check_room(struct account *account, struct context *context, void *full) {
    size_t needed = 0;
    FOR_EACH_PAGE (spot, account)
        needed += spot.page->unmapped ? spot.bytes : 0;
    size_t free_bytes = device_free_bytes(context);
    if (needed <= free_bytes)
        return TENURE_OK;
    *(int *)full = account->device;
    return fail_for_room(account, needed, free_bytes);
}

static tenure_status restore_page(struct spot spot) {
    tenure_status status = spot.page->adrift ? spot_moor(spot) : TENURE_OK;
    if (status || !spot.page->saved || (spot.page->unmapped && (status = spot_make(spot))))
        return status;
    return spot_fill(spot);
}

static tenure_status restore(struct account *account, struct context *context, void *full) {
    (void)context;
    tenure_status status = TENURE_OK;
    FOR_EACH_PAGE (spot, account)
        if ((status = restore_page(spot)))
            break;
    if (status == TENURE_OUT_OF_MEMORY)
        *(int *)full = account->device;
    return store_await_copies(status);
}

tenure_status move_in(int *full) {
    *full = NO_DEVICE;
    tenure_status status = on_each_device(check_room, full);
    if (!status)
        status = on_each_device(restore, full);
    on_each_page(status ? spot_unmap : spot_forget_copy);
    return status;
}

tenure_pause_info move_count(struct account *account) {
    tenure_pause_info info = {0};
    size_t gone = 0;
    lock_acquire(&account->growth);
    FOR_EACH_PAGE (spot, account) {
        if (spot.page->saved)
            *(spot.page->copy ? &info.saved_bytes : &info.discarded_bytes) += spot.bytes;
        gone += spot.page->unmapped ? spot.bytes : 0;
    }
    lock_acquire(&account->lock);
    info.staying_bytes = excess(account_bytes_in_place(account), gone);
    lock_release(&account->lock);
    lock_release(&account->growth);
    return info;
}
