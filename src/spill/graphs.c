#include "spill/graphs.h"

#include "base/map.h"
#include "residency/spot.h"
#include "spill/spill.h"

enum { REMEMBERED = 1024 };

STATIC_LOCK(graphs_lock, LOCK_SPILL)

/* Of the captures that are open: the bytes that they have named in each page. */
static struct map captured;
static struct account *captured_account;

/* Of graphs and executables alike. Each takes the place of an earlier one. */
static struct record {
    const void *handle;
    struct operands operands;
} records[REMEMBERED];

static struct record *record_for(const void *handle) {
    return &records[scatter((uintptr_t)handle) % REMEMBERED];
}

static void remember(const void *handle, struct operands operands) {
    operands_clear(&record_for(handle)->operands);
    *record_for(handle) = (struct record){handle, operands};
}

static void recall(const void *handle, struct operands *operands) {
    const struct record *record = record_for(handle);
    if (record->handle != handle)
        return;
    operands->account = record->operands.account;
    for (size_t i = 0; i < record->operands.count; i++)
        operands_add(operands, record->operands.named[i]);
}

static size_t page_bytes_of(const struct account *account) {
    return spill_pool_of(account)->backing->granule;
}

void graphs_add_captured(const struct operands *operands) {
    size_t page_bytes = page_bytes_of(operands->account);
    lock_acquire(&graphs_lock);
    captured_account = captured_account ? captured_account : operands->account;
    for (size_t i = 0; i < operands->count && captured_account == operands->account; i++) {
        uint64_t end = operands->named[i].start + operands->named[i].bytes;
        for (uint64_t address = operands->named[i].start, next; address < end; address = next) {
            next = smaller(round_down(address, page_bytes) + page_bytes, end);
            uint64_t *bytes = map_add(&captured, round_down(address, page_bytes));
            if (bytes)
                *bytes += next - address;
        }
    }
    lock_release(&graphs_lock);
}

void graphs_end_capture(const void *graph) {
    lock_acquire(&graphs_lock);
    struct operands operands = {.account = captured_account};
    size_t page_bytes = captured_account ? page_bytes_of(captured_account) : 0;
    for (size_t i = 0; graph && i < captured.capacity; i++) {
        struct map_entry page = captured.entries[i];
        if (page.key)
            operands_add(&operands, (struct named){page.key, page_bytes,
                                                   (float)page.value / (float)page_bytes});
    }
    if (graph)
        remember(graph, operands);
    map_clear(&captured);
    captured_account = NULL;
    lock_release(&graphs_lock);
}

void graphs_add_executable(const void *executable, const void *graph) {
    struct operands operands = {0};
    lock_acquire(&graphs_lock);
    recall(graph, &operands);
    remember(executable, operands);
    lock_release(&graphs_lock);
}

void graphs_read(const void *executable, struct account *account, struct operands *operands) {
    lock_acquire(&graphs_lock);
    recall(executable, operands);
    lock_release(&graphs_lock);
    if (operands->account || !account || !spill_pool_of(account))
        return;
    operands->account = account;
    lock_acquire(&account->growth);
    FOR_EACH_PAGE (spot, account) {
        struct named *last = operands->count ? &operands->named[operands->count - 1] : NULL;
        if (last && last->start + last->bytes == spot.address)
            last->bytes += spot.bytes;
        else
            operands_add(operands, (struct named){spot.address, spot.bytes, 1});
    }
    lock_release(&account->growth);
}
