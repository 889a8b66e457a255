#include "growth/source.h"

#include "backing/host_frames.h"
#include "base/options.h"
#include "order/watch.h"

#include <stdio.h>
#include <stdlib.h>

struct source {
    uint32_t flavour;
    int node;
    struct backing backing;
    struct source *next;
};

void (*source_was_added)(const struct account *account);

STATIC_LOCK(sources_lock, LOCK_SOURCES)
static _Atomic(struct source *) sources_of[ACCOUNT_COUNT];

/* Spilling and pausing move pages, which they can do only with the stand-in. */
SLOW_PATH static bool settings_need_pages(void) {
    uint64_t choice = option_value(OPTION_DEVICE_BACKING);
    if (choice != BACKING_AUTO)
        return choice == BACKING_MAPPED;
    return watch_is_on() &&
           (option_value(OPTION_SPILL) != SPILL_OFF || option_value(OPTION_PAUSE_IDLE) != NO_LIMIT);
}

bool source_has_classic_tenants(int device) {
    return UNLIKELY(device_has_strangers(device) || access_has_met_refusal(device)) &&
           !settings_need_pages();
}

static tenure_status choose_for_device(int device, const tenure_device_info *info,
                                       struct backing *backing) {
    uint64_t choice;
    do {
        choice = option_value(OPTION_DEVICE_BACKING);
        if (choice == BACKING_MAPPED && !info->page_bytes)
            return fail(TENURE_UNSUPPORTED,
                        "device %d cannot map pages; set device_backing to auto or classic",
                        device);
    } while (!option_fix(OPTION_DEVICE_BACKING, choice));
    if (choice != BACKING_CLASSIC && info->page_bytes &&
        option_value(OPTION_CHECK) != CHECK_SANITIZER)
        return device_pages_init(backing, device, info);
    classic_slabs_init(backing, device, info);
    return TENURE_OK;
}

static void offer_spilling(struct backing *backing, int device) {
    uint64_t choice;
    do
        choice = option_value(OPTION_SPILL);
    while (!option_fix(OPTION_SPILL, choice));
    if (choice == SPILL_OFF)
        return;
    struct saved_error before = error_save();
    if (!backing->pages)
        (void)fprintf(stderr, "tenure: device %d cannot spill, since its memory is classic\n",
                      device);
    else if (host_frames_offer(backing))
        (void)fprintf(stderr,
                      "tenure: device %d cannot spill, since the driver has no host pages: %s. "
                      "They need CUDA 12.2, and a container that allows get_mempolicy\n",
                      device, error_message());
    error_set("%s", before.text);
}

static tenure_status choose(tenure_kind kind, int device, struct source *source) {
    struct backing *backing = &source->backing;
    tenure_device_info info;
    tenure_status status = kind == TENURE_DEVICE || kind == TENURE_MANAGED
                               ? device_describe(device, &info)
                               : TENURE_OK;
    if (status)
        return status;
    if (source->flavour == TENURE_CLASSIC || source->flavour == FLAVOUR_FOR_TENANTS)
        classic_slabs_init(backing, device, &info);
    else if (source->flavour == TENURE_WRITE_COMBINED)
        write_combined_slabs_init(backing);
    else if (source->flavour == FLAVOUR_ALLOCATED)
        allocated_pinned_slabs_init(backing);
    else if (kind == TENURE_DEVICE)
        status = choose_for_device(device, &info, backing);
    else if (kind == TENURE_MANAGED)
        managed_slabs_init(backing, &info);
    else if (kind == TENURE_PINNED)
        pinned_slabs_init(backing, source->node, source->flavour == TENURE_HUGE_PAGES);
    else
        host_pages_init(backing);
    backing->only_for_tenants = source->flavour == FLAVOUR_FOR_TENANTS;
    backing->passes_limit = source->flavour == FLAVOUR_STAGING;
    if (!status && kind == TENURE_DEVICE && !source->flavour)
        offer_spilling(backing, device);
    return status;
}

static const struct backing *find(const struct account *account, uint32_t flavour, int node) {
    const struct source *source = load_acquire(&sources_of[account->number]);
    while (source && (source->flavour != flavour || source->node != node))
        source = source->next;
    return source ? &source->backing : NULL;
}

SLOW_PATH static tenure_status add(struct account *account, struct source chosen, int device,
                                   const struct backing **backing) {
    tenure_status status = choose(account->kind, device, &chosen);
    if (status)
        return status;
    store_relaxed(&account->capacity, chosen.backing.capacity);
    lock_acquire(&sources_lock);
    struct source *source =
        find(account, chosen.flavour, chosen.node) ? NULL : malloc(sizeof *source);
    if (source) {
        *source = chosen;
        source->next = load_relaxed(&sources_of[account->number]);
        store_release(&sources_of[account->number], source);
    }
    lock_release(&sources_lock);
    *backing = find(account, chosen.flavour, chosen.node);
    source_was_added(account);
    return *backing ? TENURE_OK : fail_bookkeeping();
}

tenure_status source_open(struct account *account, uint32_t flavour, int device,
                          const struct backing **backing) {
    bool placed = account->kind == TENURE_PINNED && (!flavour || flavour == TENURE_HUGE_PAGES);
    int node = placed ? device_node(device) : ANY_NODE;
    *backing = find(account, flavour, node);
    return LIKELY(*backing)
               ? TENURE_OK
               : add(account, (struct source){.flavour = flavour, .node = node}, device, backing);
}
