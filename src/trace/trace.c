#include "trace/trace.h"

#include "base/options.h"
#include "base/thread.h"
#include "trace/file.h"
#include "trace/holders.h"
#include "trace/misuses.h"
#include "trace/shorten.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

_Atomic bool trace_is_wanted = true;
_Thread_local unsigned trace_calls_under_way;
static _Atomic bool on;

/* Under the trace's lock. */
static bool begun, exit_is_marked;
static struct record process_record;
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

SLOW_PATH static void begin_file(void) {
    PUT_OFF_CANCELLING();
    uint64_t limit = option_value(OPTION_TRACE_LIMIT);
    option_fix(OPTION_TRACE_LIMIT, limit);
    file_create(option_text(OPTION_TRACE_FILE), find_rank(), limit);
    uint32_t driver = sites_text(driver_name());
    uint32_t command = define_command();
    process_record = (struct record){RECORD_PROCESS, 0,       (uint64_t)getpid(),
                                     driver,         command, sites_text(find_rank())};
    file_add(process_record);
}

/* The file is made for the first event, so that a launcher leaves none. */
static void enter(void) {
    lock_acquire(&trace_lock);
    if (LIKELY(begun))
        return;
    begun = true;
    if (option_value(OPTION_TRACE_FILE))
        begin_file();
}

static void leave(void) {
    lock_release(&trace_lock);
}

static void after_fork_in_child(void) {
    if (!begun)
        return;
    begun = exit_is_marked = false;
    file_abandon();
    sites_forget();
    origins_forget();
    blocks_forget();
    misuses_forget();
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

AT_THE_END(end_trace) {
    if (!load_acquire(&on) || trace_calls_under_way || !option_value(OPTION_TRACE_FILE) ||
        !locks_come_free(FIRST_INNER_LOCK) || !has_begun())
        return;
    sites_look_up();
    trace_reserved_bytes();
    enter();
    file_end(status);
    leave();
}

/* ---- Levels --------------------------------------------------------------------------------- */

static void write_level(int kind, int device, int level) {
    file_add_event((struct record){RECORD_LEVEL, (uint8_t)kind, (uint64_t)(device + 1),
                                   levels[kind][device + 1][level], .c = (uint32_t)level});
}

static void set_level(tenure_kind kind, int device, enum level level, uint64_t value) {
    uint64_t *last = &levels[kind][device + 1][level];
    if (*last == value)
        return;
    *last = value;
    write_level((int)kind, device, (int)level);
}

static void restate_process_and_levels(void) {
    file_add(process_record);
    for (int kind = 0; kind <= TENURE_KERNEL; kind++)
        for (int device = NO_DEVICE; device < MAX_DEVICES; device++)
            for (int level = 0; level < LEVEL_END; level++)
                if (levels[kind][device + 1][level])
                    write_level(kind, device, level);
}

/* For the events that a program can have without end, before they look up any number. What follows
 * the exit mark is only the clean-up, which must not push out the mark. */
static void enter_with_room(void) {
    enter();
    if (UNLIKELY(shorten_is_due()) && !exit_is_marked)
        shorten_file(restate_process_and_levels);
}

static void follow_reserved(struct account *account) {
    lock_acquire(&account->lock);
    uint64_t reserved = account->counts[COUNT_RESERVED], spilled = account->counts[COUNT_SPILLED];
    uint64_t moved = account->spill.moved_bytes, nanoseconds = account->spill.nanoseconds;
    bool has_spilled = account->spill.peak || account->spill.earlier_peak;
    lock_release(&account->lock);
    set_level(account->kind, account->device, LEVEL_RESERVED, reserved);
    if (LIKELY(!has_spilled))
        return;
    set_level(account->kind, account->device, LEVEL_SPILLED, spilled);
    set_level(account->kind, account->device, LEVEL_SPILL_MOVED, moved);
    set_level(account->kind, account->device, LEVEL_SPILL_MILLISECONDS, nanoseconds / 1000000);
}

void trace_level(tenure_kind kind, int device, enum level level, uint64_t value) {
    enter_with_room();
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
    enter_with_room();
    set_level(kind, device, LEVEL_RESERVED, stats->reserved_bytes);
    set_level(kind, device, LEVEL_LIVE, stats->live_bytes);
    set_level(kind, device, LEVEL_BLOCKS, stats->live_blocks);
    set_level(kind, device, LEVEL_ALLOCATIONS, stats->allocations);
    leave();
}

/* ---- Blocks --------------------------------------------------------------------------------- */

static void end_block(struct traced_block *block, struct call call) {
    uint32_t call_number = call.thread ? origins_call_number(call) : 0;
    blocks_end(block, call);
    file_add_event((struct record){RECORD_FREE, 0, block->bytes, block->address,
                                   block->origin_number, call_number});
}

/* The lock may be let go meanwhile. */
static struct origin origin_for(struct account *account, CUstream stream,
                                const struct request *request, bool only_counted) {
    struct call call = sites_call(stream, request->owner ? FOR_A_LIBRARY : FOR_THE_PROGRAM);
    follow_reserved(account);
    return origins_describe(call, account, request, only_counted);
}

void trace_allocation(struct account *account, CUstream stream, const struct request *request,
                      bool only_counted) {
    enter_with_room();
    blocks_prefetch(request->address);
    file_prefetch();
    struct traced_block block = {request->address, request->bytes, request->generation,
                                 .origin = origin_for(account, stream, request, only_counted),
                                 .is_tenants = request->as_tenant};
    struct traced_block *earlier = blocks_find(request->address);
    if (earlier && earlier->live) /* it died with its context */
        end_block(earlier, (struct call){0});
    block.origin_number = origins_number(block.origin);
    file_add_clock();
    block.time = file_clock();
    if (block.origin_number && blocks_add(block))
        file_add((struct record){RECORD_ALLOCATE, 0, block.bytes, block.address,
                                 .c = block.origin_number});
    leave();
}

void trace_failure(struct account *account, CUstream stream, const struct request *request,
                   struct bound bound) {
    sites_look_up();
    enter_with_room();
    uint32_t origin = origins_number(origin_for(account, stream, request, false));
    if (origin)
        file_add_event((struct record){RECORD_FAILURE, bound.is_limit, request->bytes, bound.bytes,
                                       .c = origin});
    holders_append(account);
    leave();
}

/* A library frees its blocks once and by itself, so the line says little, and finding it would be
 * half of the cost of recording. A shallow one shows what a script's `main` has let go. */
static struct call freeing_call(uintptr_t address, CUstream stream) {
    const struct traced_block *block = blocks_find(address);
    return block && block->is_tenants && !option_value(OPTION_CHECK)
               ? sites_call_if_shallow(stream)
               : sites_call(stream, AS_BEFORE);
}

void trace_free(uintptr_t address, uint64_t generation, CUstream stream) {
    lock_acquire(&trace_lock);
    file_prefetch();
    struct call call = begun ? freeing_call(address, stream) : (struct call){0};
    struct traced_block *block = blocks_find(address);
    if (block && block->live && (generation == ANY_GENERATION || generation == block->generation))
        end_block(block, call);
    leave();
}

uintptr_t *trace_list_blocks(size_t *count) {
    lock_acquire(&trace_lock);
    uintptr_t *addresses = calloc(blocks_live_count() + 1, sizeof *addresses);
    size_t cursor = 0;
    *count = 0;
    for (const struct traced_block *block; addresses && (block = blocks_next_live(&cursor));)
        addresses[(*count)++] = block->address;
    leave();
    return addresses;
}

void trace_mark(const char *label) {
    trace_reserved_bytes();
    if (!has_begun())
        return;
    bool is_exit = strcmp(label, EXIT_MARK) == 0;
    /* The exit mark must not push out the failure that the program has died of. */
    if (is_exit)
        enter();
    else
        enter_with_room();
    uint32_t call = origins_call_number(sites_call(NULL, AS_BEFORE));
    file_add_event((struct record){RECORD_MARK, .c = sites_text(label), .d = call});
    exit_is_marked |= is_exit;
    leave();
}

/* ---- Misuse --------------------------------------------------------------------------------- */

static void print(const struct noted_misuse *misuse) {
    struct saved_error saved = error_save();
    sites_look_up();
    enter();
    misuses_describe(misuse);
    leave();
    (void)fprintf(stderr, "tenure: %s\n", error_message());
    error_set("%s", saved.text);
}

void trace_misuse(struct incident incident) {
    enter_with_room();
    struct noted_misuse misuse = misuses_note(incident);
    leave();
    if (misuse.is_news && option_value(OPTION_CHECK))
        print(&misuse);
}
