#include "control/at_exit.h"

#include "heap/settle.h"
#include "pool/usage.h"

/* Written by the one thread that claims them, and read only once `noted` is set. */
static tenure_stats of_accounts[ACCOUNT_COUNT], of_heaps[MAX_DEVICES];
static _Atomic bool claimed, noted;

void at_exit_note(void) {
    if (atomic_exchange(&claimed, true))
        return;
    for (struct account *account = account_first(); account; account = account_next(account))
        of_accounts[account->number] = pool_report_stats(account);
    for (struct heap *heap = heap_first(); heap; heap = heap_next(heap))
        of_heaps[heap->device] = heap_stats(heap, SINCE_THE_START);
    store_release(&noted, true);
}

static tenure_stats as_noted(const tenure_stats *then, tenure_stats last) {
    if (!load_acquire(&noted))
        return last;
    last.live_bytes = then->live_bytes;
    last.live_blocks = then->live_blocks;
    last.cached_bytes = then->cached_bytes;
    last.waiting_bytes = then->waiting_bytes;
    last.reserved_bytes = then->reserved_bytes;
    last.spilled_bytes = then->spilled_bytes;
    return last;
}

tenure_stats at_exit_of_account(const struct account *account, tenure_stats last) {
    return as_noted(&of_accounts[account->number], last);
}

tenure_stats at_exit_of_heap(const struct heap *heap, tenure_stats last) {
    return as_noted(&of_heaps[heap->device], last);
}
