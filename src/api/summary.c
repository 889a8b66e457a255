/* The line of JSON that a process appends to its summary file at exit. It makes no driver call. */
#include "api/at_exit.h"
#include "backing/transport.h"
#include "base/options.h"
#include "heap/settle.h"
#include "pool/usage.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static tenure_stats stats_since_the_start(struct account *account) {
    tenure_stats stats = pool_report_stats(account);
    lock_acquire(&account->lock);
    account_undo_resets(account, &stats);
    lock_release(&account->lock);
    return at_exit_of_account(account, stats);
}

static void print_stats(FILE *line, tenure_kind kind, int device, tenure_stats stats,
                        const char **separator) {
    (void)fprintf(line,
                  "%s{\"kind\":\"%s\",\"device\":%d,\"live_bytes\":%" PRIu64
                  ",\"live_blocks\":%" PRIu64 ",\"peak_live_bytes\":%" PRIu64
                  ",\"cached_bytes\":%" PRIu64 ",\"waiting_bytes\":%" PRIu64
                  ",\"reserved_bytes\":%" PRIu64 ",\"peak_reserved_bytes\":%" PRIu64
                  ",\"allocations\":%" PRIu64 "}",
                  *separator, kind_name(kind), device, stats.live_bytes, stats.live_blocks,
                  stats.peak_live_bytes, stats.cached_bytes, stats.waiting_bytes,
                  stats.reserved_bytes, stats.peak_reserved_bytes, stats.allocations);
    *separator = ",";
}

static void print_summary(FILE *line) {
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
        if (stats.allocations)
            print_stats(line, account->kind, account->device, stats, &separator);
    }
    for (struct heap *heap = heap_first(); heap; heap = heap_next(heap))
        print_stats(line, TENURE_KERNEL, heap->device,
                    at_exit_of_heap(heap, heap_stats(heap, SINCE_THE_START)), &separator);
    (void)fprintf(line, "]}\n");
}

/* One write, so that the lines of processes that share the file do not mix. */
static void append(const char *path, const char *text, size_t length) {
    int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    if (file < 0 || write(file, text, length) != (ssize_t)length)
        (void)fprintf(stderr, "tenure: cannot write the summary to %s: %m\n", path);
    if (file >= 0)
        close(file);
}

/* A library's destructor runs after the program's own exit handlers, and so sees their frees. */
__attribute__((destructor)) static void write_summary(void) {
    if (!accounts_are_our_own() || !option_value(OPTION_SUMMARY_FILE) ||
        !locks_come_free(FIRST_INNER_LOCK))
        return;
    char *text = NULL;
    size_t length = 0;
    FILE *line = open_memstream(&text, &length);
    if (!line)
        return;
    print_summary(line);
    if (fclose(line) == 0)
        append(option_text(OPTION_SUMMARY_FILE), text, length);
    free(text);
}
