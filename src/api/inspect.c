/* The exported calls on the ledger. */
#include "api/arguments.h"
#include "growth/slab.h"
#include "heap/settle.h"
#include "observe/audit.h"
#include "observe/guard.h"
#include "pool/usage.h"
#include "reuse/burial.h"

static void add_stats(tenure_stats *sum, tenure_stats part) {
    sum->live_bytes += part.live_bytes;
    sum->live_blocks += part.live_blocks;
    sum->peak_live_bytes += part.peak_live_bytes;
    sum->cached_bytes += part.cached_bytes;
    sum->waiting_bytes += part.waiting_bytes;
    sum->reserved_bytes += part.reserved_bytes;
    sum->peak_reserved_bytes += part.peak_reserved_bytes;
    sum->allocations += part.allocations;
    sum->spilled_bytes += part.spilled_bytes;
    sum->peak_spilled_bytes += part.peak_spilled_bytes;
    sum->spill_moved_bytes += part.spill_moved_bytes;
    sum->spill_nanoseconds += part.spill_nanoseconds;
}

static tenure_status check_stats(tenure_kind kind, int device, const tenure_stats *stats) {
    if (kind < TENURE_DEVICE || kind > TENURE_KERNEL)
        return refuse_kind(kind);
    tenure_status status = sized_check(stats, tenure_stats);
    return status || (kind != TENURE_DEVICE && kind != TENURE_KERNEL) ? status
                                                                      : check_device(device);
}

static tenure_stats sum_stats(tenure_owner owner, tenure_kind kind, int device) {
    tenure_stats sum = {0};
    for (struct account *account = account_first(); account; account = account_next(account)) {
        if (!account_is_of(account, kind, device))
            continue;
        slabs_bury_the_dead(account);
        add_stats(&sum, owner ? owner_read(owner, account) : pool_report_stats(account));
    }
    for (struct heap *heap = heap_first(); heap && kind == TENURE_KERNEL; heap = heap_next(heap)) {
        if (!owner && (device == TENURE_ALL_DEVICES || device == heap->device)) {
            heap_try_to_settle(heap, STREAMS_ONLY);
            add_stats(&sum, heap_stats(heap, SINCE_THE_RESET));
        }
    }
    return sum;
}

static tenure_status read_stats(tenure_owner owner, tenure_kind kind, int device,
                                tenure_stats *stats) {
    tenure_status status = check_stats(kind, device, stats);
    if (status)
        return status;
    tenure_stats sum = sum_stats(owner, kind, device);
    sized_write(stats, &sum);
    return TENURE_OK;
}

tenure_status tenure_get_stats(tenure_kind kind, int device, tenure_stats *stats) {
    return read_stats(0, kind, device, stats);
}

tenure_status tenure_get_owner_stats(tenure_owner owner, tenure_kind kind, int device,
                                     tenure_stats *stats) {
    tenure_status status = owner_check(owner);
    return status ? status : read_stats(owner, kind, device, stats);
}

tenure_status tenure_get_named_stats(const char *name, tenure_kind kind, int device,
                                     tenure_stats *stats) {
    tenure_status status = name ? check_stats(kind, device, stats) : fail_null("name");
    if (status)
        return status;
    tenure_stats sum = {0};
    for (tenure_owner owner = 0; (owner = owner_next_named(name, owner));)
        add_stats(&sum, sum_stats(owner, kind, device));
    sized_write(stats, &sum);
    return TENURE_OK;
}

tenure_status tenure_reset_peaks(void) {
    for (struct account *account = account_first(); account; account = account_next(account)) {
        lock_acquire(&account->lock);
        account_reset_peaks(account);
        lock_release(&account->lock);
        owners_reset_peaks(account);
        for (struct tenant *tenant = tenant_first(account); tenant; tenant = tenant->next)
            tenant_reset_peak(tenant);
    }
    for (struct heap *heap = heap_first(); heap; heap = heap_next(heap))
        heap_reset_peaks(heap);
    return TENURE_OK;
}

tenure_status tenure_query(const void *address, tenure_address_info *info) {
    tenure_status status = sized_check(info, tenure_address_info);
    if (status)
        return status;
    struct fate fate;
    tenure_address_info found = ledger_examine((uintptr_t)address, &fate);
    if (found.state == TENURE_ADDRESS_LIVE && found.kind != TENURE_DEVICE) {
        slab_revive_if_possible((uintptr_t)address);
        found.pinned = ledger_ask_driver((uintptr_t)address, NULL).pinned;
    }
    found.orphaned = found.generation && fate.origin && context_is_dead(fate.origin);
    sized_write(info, &found);
    return TENURE_OK;
}

tenure_status tenure_check(void) {
    uint64_t damaged = guard_inspect_all();
    if (damaged)
        return fail(TENURE_CORRUPT,
                    "blocks that were overrun, or written after their free: %llu. Their lines are "
                    "on stderr",
                    (unsigned long long)damaged);
    return audit_all();
}
