#include "trace/trace.h"

#include "base/map.h"
#include "base/options.h"
#include "trace/file.h"
#include "trace/sites.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Freed blocks are remembered until their addresses are reused, or there are this many. */
#define MOST_FREED ((size_t)1 << 20)

struct entry {
    uint64_t bytes, generation;
    uint32_t origin, freeing_call;
    bool live;
};

_Atomic bool trace_is_wanted = true;
_Thread_local unsigned trace_calls_under_way;
static _Atomic bool on;

/* Under the trace's lock. */
static bool begun;
static struct map entries; /* by address */
static size_t live_count;
static struct map told; /* the misuses that have been printed */
static uint64_t levels[TENURE_KERNEL + 1][MAX_DEVICES + 1][LEVEL_END];

/* ---- Beginning and ending ------------------------------------------------------------------- */

/* Without a check, a trace can still begin later. Once either is in use, neither can change. */
static bool read_options(void) {
    for (;;) {
        uint64_t check = option_value(OPTION_CHECK);
        uint64_t file = option_value(OPTION_TRACE_FILE);
        if (option_fix(OPTION_CHECK, check) &&
            (!(check || file) || option_fix(OPTION_TRACE_FILE, file)))
            return check || file;
    }
}

bool trace_is_on(void) {
    if (load_acquire(&on) || !trace_may_be_on() || options_are_bad())
        return load_acquire(&on);
    if (option_value(OPTION_CHECK) || option_value(OPTION_TRACE_FILE))
        sites_load_unwinder();
    lock_acquire(&trace_lock);
    store_release(&on, read_options());
    store_relaxed(&trace_is_wanted, load_relaxed(&on));
    lock_release(&trace_lock);
    return load_relaxed(&on);
}

void trace_options_changed(void) {
    lock_acquire(&trace_lock);
    store_relaxed(&trace_is_wanted, true);
    lock_release(&trace_lock);
}

void trace_set_stack_source(tenure_stack_walker walk, tenure_frame_reader read) {
    lock_acquire(&trace_lock);
    sites_set_source(walk, read);
    lock_release(&trace_lock);
}

/* As torchrun, Open MPI, MPICH or Slurm gives it. */
static const char *find_rank(void) {
    static const char *const names[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *rank = secure_getenv(names[i]);
        if (rank && *rank && strlen(rank) < 10 && !rank[strspn(rank, "0123456789")])
            return rank;
    }
    return NULL;
}

static uint32_t define_command(void) {
    char command[1024] = "";
    int file = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    ssize_t length = read(file, command, sizeof command - 1);
    close(file);
    for (ssize_t i = 0; i < length - 1; i++)
        if (!command[i])
            command[i] = ' ';
    return sites_text(command);
}

/* The file is made for the first event, so that a launcher leaves none. */
static void enter(void) {
    lock_acquire(&trace_lock);
    if (LIKELY(begun))
        return;
    begun = true;
    if (!option_value(OPTION_TRACE_FILE))
        return;
    file_create(option_text(OPTION_TRACE_FILE), find_rank());
    uint32_t driver = sites_text(driver_name());
    uint32_t command = define_command();
    file_add((struct record){RECORD_PROCESS, 0, (uint64_t)getpid(), driver, command,
                             sites_text(find_rank())});
}

static void leave(void) {
    lock_release(&trace_lock);
}

static struct entry *entry_in(const struct map_entry *slot) {
    return slot->key ? (struct entry *)(uintptr_t)slot->value : NULL;
}

static void after_fork_in_child(void) {
    if (!begun)
        return;
    begun = false;
    file_abandon();
    sites_forget();
    for (size_t i = 0; i < entries.capacity; i++)
        free(entry_in(&entries.entries[i]));
    map_clear(&entries);
    map_clear(&told);
    live_count = 0;
    memset(levels, 0, sizeof levels);
}

AT_LOAD(watch_forks) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

static bool has_begun(void) {
    lock_acquire(&trace_lock);
    bool answer = begun;
    leave();
    return answer;
}

__attribute__((destructor)) static void end_trace(void) {
    if (!load_acquire(&on) || trace_calls_under_way || !option_value(OPTION_TRACE_FILE) ||
        !locks_come_free(FIRST_INNER_LOCK) || !has_begun())
        return;
    sites_look_up();
    trace_reserved_bytes();
    enter();
    file_end();
    leave();
}

/* ---- Levels --------------------------------------------------------------------------------- */

static void set_level(tenure_kind kind, int device, enum level level, uint64_t value) {
    uint64_t *last = &levels[kind][device + 1][level];
    if (*last != value)
        file_add_event((struct record){RECORD_LEVEL, (uint8_t)kind, (uint64_t)(device + 1),
                                       *last = value, .c = level});
}

static void follow_reserved(struct account *account) {
    lock_acquire(&account->lock);
    uint64_t reserved = account->counts[COUNT_RESERVED];
    lock_release(&account->lock);
    set_level(account->kind, account->device, LEVEL_RESERVED, reserved);
}

void trace_level(tenure_kind kind, int device, enum level level, uint64_t value) {
    enter();
    set_level(kind, device, level, value);
    leave();
}

void trace_reserved_bytes(void) {
    lock_acquire(&trace_lock);
    for (struct account *each = account_first(); begun && each; each = account_next(each))
        follow_reserved(each);
    leave();
}

void trace_totals(tenure_kind kind, int device, const tenure_stats *stats) {
    enter();
    set_level(kind, device, LEVEL_RESERVED, stats->reserved_bytes);
    set_level(kind, device, LEVEL_LIVE, stats->live_bytes);
    set_level(kind, device, LEVEL_BLOCKS, stats->live_blocks);
    set_level(kind, device, LEVEL_ALLOCATIONS, stats->allocations);
    leave();
}

/* ---- Blocks --------------------------------------------------------------------------------- */

static struct entry *find(uintptr_t address) {
    const uint64_t *value = address ? map_find(&entries, address) : NULL;
    return value ? (struct entry *)(uintptr_t)*value : NULL;
}

/* A removal can move another entry into the same place, or empty the map. */
static void forget_the_freed(void) {
    for (size_t i = 0; i < entries.capacity;) {
        struct entry *entry = entry_in(&entries.entries[i]);
        if (entry && !entry->live) {
            map_remove(&entries, entries.entries[i].key);
            free(entry);
        } else {
            i++;
        }
    }
}

static struct entry *add(uintptr_t address) {
    if (entries.count - live_count > larger(MOST_FREED, live_count))
        forget_the_freed();
    struct entry *entry = calloc(1, sizeof *entry);
    uint64_t *value = entry ? map_add(&entries, address) : NULL;
    if (!value) {
        free(entry);
        return NULL;
    }
    *value = (uintptr_t)entry;
    return entry;
}

static void end_block(struct entry *entry, uintptr_t address, uint32_t call) {
    entry->live = false;
    entry->freeing_call = call;
    live_count--;
    sites_count(entry->origin, -(int64_t)entry->bytes);
    file_add_event((struct record){RECORD_FREE, 0, entry->bytes, address, entry->origin, call});
}

static uint32_t origin_for(struct account *account, CUstream stream, const struct request *request,
                           bool only_counted) {
    uint32_t call = sites_call(stream, request->owner ? FOR_A_LIBRARY : FOR_THE_PROGRAM);
    follow_reserved(account);
    return sites_origin(call, account, request, only_counted);
}

void trace_allocation(struct account *account, CUstream stream, const struct request *request,
                      bool only_counted) {
    enter();
    uint32_t origin = origin_for(account, stream, request, only_counted);
    struct entry *entry = find(request->address);
    if (entry && entry->live) /* it died with its context */
        end_block(entry, request->address, 0);
    if (origin && (entry || (entry = add(request->address)))) {
        *entry = (struct entry){request->bytes, request->generation, origin, .live = true};
        live_count++;
        sites_count(origin, (int64_t)request->bytes);
        file_add_event(
            (struct record){RECORD_ALLOCATE, 0, request->bytes, request->address, .c = origin});
    }
    leave();
}

void trace_failure(struct account *account, CUstream stream, const struct request *request) {
    sites_look_up();
    enter();
    uint32_t origin = origin_for(account, stream, request, false);
    if (origin)
        file_add_event((struct record){RECORD_FAILURE, 0, request->bytes, .c = origin});
    sites_append_largest(account);
    leave();
}

void trace_free(uintptr_t address, uint64_t generation, CUstream stream) {
    lock_acquire(&trace_lock);
    uint32_t call = begun ? sites_call(stream, AS_BEFORE) : 0;
    struct entry *entry = find(address);
    if (entry && entry->live && (generation == ANY_GENERATION || generation == entry->generation))
        end_block(entry, address, call);
    leave();
}

uintptr_t *trace_list_blocks(size_t *count) {
    lock_acquire(&trace_lock);
    uintptr_t *addresses = calloc(live_count + 1, sizeof *addresses);
    *count = 0;
    for (size_t i = 0; addresses && i < entries.capacity; i++)
        if (entry_in(&entries.entries[i]) && entry_in(&entries.entries[i])->live)
            addresses[(*count)++] = entries.entries[i].key;
    leave();
    return addresses;
}

void trace_mark(const char *label) {
    trace_reserved_bytes();
    lock_acquire(&trace_lock);
    if (begun) {
        uint32_t call = sites_call(NULL, AS_BEFORE);
        file_add_event((struct record){RECORD_MARK, .c = sites_text(label), .d = call});
    }
    leave();
}

/* ---- Misuse --------------------------------------------------------------------------------- */

static void describe(struct incident incident, struct entry block, uint32_t call) {
    static const char *const names[] = {[MISUSE_REPEATED_FREE] = "repeated free of",
                                        [MISUSE_INTERIOR_FREE] = "free inside a block, at",
                                        [MISUSE_UNKNOWN_FREE] = "free of the unknown address",
                                        [MISUSE_FOREIGN_FREE] = "free of another allocator's",
                                        [MISUSE_OVERRUN] = "overrun at",
                                        [MISUSE_WRITE_AFTER_FREE] = "write after free at"};
    error_set("%s %p%s", names[incident.what], (void *)incident.address,
              incident.by_kernel ? ", by a kernel" : "");
    if (block.origin && (incident.address != incident.block || incident.what >= MISUSE_OVERRUN))
        error_append(", byte %zu", (size_t)(incident.address - incident.block));
    if (block.origin) {
        error_append("\n  a block of %zu bytes, allocated at ", (size_t)block.bytes);
        sites_append_call(sites_call_of(block.origin));
    }
    if (block.freeing_call) {
        error_append("\n  freed at ");
        sites_append_call(block.freeing_call);
    }
    if (!incident.found_late) {
        error_append("\n  freed wrongly at ");
        sites_append_call(call);
    }
}

static void print(struct incident incident, struct entry block, uint32_t call) {
    struct saved_error saved = error_save();
    sites_look_up();
    enter();
    describe(incident, block, call);
    leave();
    (void)fprintf(stderr, "tenure: %s\n", error_message());
    error_set("%s", saved.text);
}

void trace_misuse(struct incident incident) {
    enter();
    uint32_t call = sites_call(NULL, AS_BEFORE);
    const struct entry *entry = find(incident.block);
    /* A repeated free that finds a live block has found a newer one. */
    bool known = entry && !(entry->live && incident.what == MISUSE_REPEATED_FREE);
    struct entry block = known ? *entry : (struct entry){0};
    file_add_clock();
    if (known)
        file_add((struct record){RECORD_BLOCK, 0, block.bytes, incident.block, block.origin,
                                 block.freeing_call});
    file_add((struct record){RECORD_MISUSE, (uint8_t)incident.what, incident.count,
                             incident.address, incident.by_kernel, call});
    uint64_t place = known ? (uint64_t)block.origin << 1 : (uint64_t)call << 1 | 1;
    uint64_t *times = map_add(&told, place << 8 | incident.what);
    bool is_news = !times || !(*times)++;
    leave();
    if (is_news && option_value(OPTION_CHECK))
        print(incident, block, call);
}
