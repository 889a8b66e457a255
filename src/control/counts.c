#include "control/counts.h"

#include "backing/transport.h"
#include "base/options.h"
#include "control/at_exit.h"
#include "heap/settle.h"
#include "ledger/owner.h"
#include "order/watch.h"
#include "pool/usage.h"
#include "residency/lodge.h"
#include "residency/pause.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

STATIC_LOCK(names_lock, LOCK_CONTROL)
static struct card_name card_names[MAX_DEVICES];

void counts_note_device(int device) {
    struct card_name name = neighbours_name_card(device);
    lock_acquire(&names_lock);
    card_names[device] = name;
    lock_release(&names_lock);
}

static struct card_name name_of(int device) {
    lock_acquire(&names_lock);
    struct card_name name = card_names[device];
    lock_release(&names_lock);
    return name;
}

int counts_find_device(const char *card_name) {
    for (int device = 0; *card_name && device < MAX_DEVICES; device++)
        if (strcmp(name_of(device).text, card_name) == 0)
            return device;
    return NO_DEVICE;
}

void counts_print_text(FILE *line, const char *text) {
    (void)fputc('"', line);
    for (unsigned char each; (each = (unsigned char)*text); text++)
        (void)fprintf(line, each < ' ' || each == '"' || each == '\\' ? "\\u%04x" : "%c", each);
    (void)fputc('"', line);
}

char *counts_capture(void (*print)(FILE *)) {
    char *text = NULL;
    size_t length = 0;
    FILE *line = open_memstream(&text, &length);
    if (!line)
        return NULL;
    print(line);
    if (fclose(line) == 0)
        return text;
    free(text);
    return NULL;
}

static tenure_stats stats_since_the_start(struct account *account) {
    tenure_stats stats = pool_report_stats(account);
    lock_acquire(&account->lock);
    account_undo_resets(account, &stats);
    lock_release(&account->lock);
    return stats;
}

static void print_stats(FILE *line, tenure_kind kind, int device, tenure_stats stats,
                        const char **separator) {
    (void)fprintf(line,
                  "%s{\"kind\":\"%s\",\"device\":%d,\"live_bytes\":%" PRIu64
                  ",\"live_blocks\":%" PRIu64 ",\"peak_live_bytes\":%" PRIu64
                  ",\"cached_bytes\":%" PRIu64 ",\"waiting_bytes\":%" PRIu64
                  ",\"reserved_bytes\":%" PRIu64 ",\"peak_reserved_bytes\":%" PRIu64
                  ",\"allocations\":%" PRIu64,
                  *separator, kind_name(kind), device, stats.live_bytes, stats.live_blocks,
                  stats.peak_live_bytes, stats.cached_bytes, stats.waiting_bytes,
                  stats.reserved_bytes, stats.peak_reserved_bytes, stats.allocations);
    (void)fprintf(line,
                  ",\"spilled_bytes\":%" PRIu64 ",\"peak_spilled_bytes\":%" PRIu64
                  ",\"spill_moved_bytes\":%" PRIu64 ",\"spill_nanoseconds\":%" PRIu64 "}",
                  stats.spilled_bytes, stats.peak_spilled_bytes, stats.spill_moved_bytes,
                  stats.spill_nanoseconds);
    *separator = ",";
}

enum moment { NOW, AT_EXIT };

static void print_summary(FILE *line, enum moment moment) {
    (void)fprintf(line, "{\"pid\":%d,\"driver\":\"%s\",\"wrong_frees\":%" PRIu64 ",", (int)getpid(),
                  driver_name(), ledger_wrong_frees());
    if (transport_found)
        (void)fprintf(line, "\"transport\":\"%s\",", transport_found);
    uint64_t refused = 0;
    for (struct heap *heap = heap_first(); heap; heap = heap_next(heap))
        refused += heap_info(heap).failed_allocations;
    (void)fprintf(line, "\"refused_in_kernels\":%" PRIu64 ",", refused);
    (void)fprintf(line, "\"memory\":[");
    const char *separator = "";
    for (struct account *account = account_first(); account; account = account_next(account)) {
        tenure_stats stats = stats_since_the_start(account);
        stats = moment == AT_EXIT ? at_exit_of_account(account, stats) : stats;
        if (stats.allocations)
            print_stats(line, account->kind, account->device, stats, &separator);
    }
    for (struct heap *heap = heap_first(); heap; heap = heap_next(heap)) {
        tenure_stats stats = heap_stats(heap, SINCE_THE_START);
        stats = moment == AT_EXIT ? at_exit_of_heap(heap, stats) : stats;
        print_stats(line, TENURE_KERNEL, heap->device, stats, &separator);
    }
    (void)fprintf(line, "]");
}

void counts_print_summary(FILE *line) {
    print_summary(line, AT_EXIT);
    (void)fprintf(line, "}\n");
}

static void print_cards(FILE *line) {
    const char *separator = "";
    for (struct account *each = account_first(); each; each = account_next(each)) {
        if (each->kind != TENURE_DEVICE || !load_relaxed(&each->capacity))
            continue;
        tenure_pause_info away = pause_info(each->device);
        (void)fprintf(
            line,
            "%s{\"device\":%d,\"uuid\":\"%s\",\"total_bytes\":%" PRIu64 ",\"saved_bytes\":%" PRIu64
            ",\"discarded_bytes\":%" PRIu64 ",\"staying_bytes\":%" PRIu64 ",\"lodged_bytes\":%zu}",
            separator, each->device, name_of(each->device).text, load_relaxed(&each->capacity),
            away.saved_bytes, away.discarded_bytes, away.staying_bytes, lodge_bytes(each->device));
        separator = ",";
    }
}

static void print_library(FILE *line, tenure_owner owner, struct account *account,
                          const char **separator) {
    tenure_stats stats = owner_read(owner, account);
    struct tenant *tenant = tenant_find(account, owner);
    tenure_tenant_info info = tenant ? tenant_read(tenant) : (tenure_tenant_info){0};
    if (!stats.live_bytes && !info.reserved_bytes)
        return;
    uint64_t waiting = tenant ? tenant_waiting_bytes(tenant) : 0;
    (void)fprintf(line, "%s{\"name\":", *separator);
    counts_print_text(line, owner_name(owner).text);
    (void)fprintf(line,
                  ",\"kind\":\"%s\",\"device\":%d,\"live_bytes\":%" PRIu64
                  ",\"cached_bytes\":%" PRIu64 ",\"waiting_bytes\":%" PRIu64 "}",
                  kind_name(account->kind), account->device, stats.live_bytes,
                  excess(info.reserved_bytes, info.used_bytes + waiting), waiting);
    *separator = ",";
}

void counts_print_all(FILE *line) {
    print_summary(line, NOW);
    (void)fprintf(line, ",\"state\":\"%s\",\"waits_for_room\":%s,\"stand_in\":%s,\"trace_file\":",
                  pause_is_on() ? "paused" : "running", pause_waits_for_room() ? "true" : "false",
                  watch_is_on() ? "true" : "false");
    counts_print_text(line, option_text(OPTION_TRACE_FILE));
    (void)fprintf(line, ",\"cards\":[");
    print_cards(line);
    (void)fprintf(line, "],\"libraries\":[");
    const char *separator = "";
    for (tenure_owner owner = 0; (owner = owner_next_named(NULL, owner));)
        for (struct account *each = account_first(); each; each = account_next(each))
            print_library(line, owner, each, &separator);
    (void)fprintf(line, "]}\n");
}
