/* The driver refuses overlapping registrations, and copies that cross from one into the next. So a
 * range is either new, or lies within one that is registered; a range that was stitched from
 * several would break the program's own copies. */
#include "outside/registration.h"

#include "backing/host_memory.h"
#include "ledger/ledger.h"
#include "ledger/range_set.h"
#include "order/stream.h"
#include "trace/trace.h"

#include <stdlib.h>

/* One call's range. */
struct entry {
    uintptr_t base;
    size_t bytes;
    struct entry *next; /* by address */
};

/* One registration with the driver. Its entries cover it. */
struct pin {
    struct range range; /* its context is NULL while the driver has none for it */
    bool read_only;
    struct entry *entries;
};

/* A change holds the first throughout. The second guards the set alone, for readers. */
STATIC_LOCK(change_lock, LOCK_REGISTER)
STATIC_LOCK(pins_lock, LOCK_PINS)
static struct range *pins;

static struct pin *first_pin_in(uintptr_t address, size_t bytes) {
    struct range *range = range_set_find(pins, address, bytes);
    return range ? CONTAINER_OF(range, struct pin, range) : NULL;
}

bool registration_touches(uintptr_t address, size_t bytes) {
    lock_acquire(&pins_lock);
    bool touches = first_pin_in(address, bytes);
    lock_release(&pins_lock);
    return touches;
}

size_t registration_run(uintptr_t address, size_t bytes) {
    lock_acquire(&pins_lock);
    const struct pin *pin = first_pin_in(address, bytes);
    if (pin)
        bytes = smaller(bytes, pin->range.base +
                                   (pin->range.base > address ? 0 : pin->range.bytes) - address);
    lock_release(&pins_lock);
    return bytes;
}

static void trace_pins(struct account *account) {
    if (!trace_is_on())
        return;
    tenure_stats stats = account_stats(account);
    trace_totals(TENURE_REGISTERED, NO_DEVICE, &stats);
}

/* The pin, if there is one, joins or leaves the set under the same lock. */
static void count(struct account *account, size_t bytes, bool begins, struct pin *pin) {
    lock_acquire(&account->lock);
    (begins ? account_add : account_remove)(account, &(struct block){.size = bytes});
    (begins ? account_raise : account_lower)(account, COUNT_RESERVED, bytes);
    (begins ? account_raise : account_lower)(account, COUNT_ADOPTED, bytes);
    if (pin) {
        lock_acquire(&pins_lock);
        (begins ? range_set_insert : range_set_remove)(&pins, &pin->range);
        lock_release(&pins_lock);
    }
    lock_release(&account->lock);
    trace_pins(account);
}

static void enter(struct pin *pin) {
    count(pin->range.account, pin->range.bytes, true, pin);
}

static void strike(struct pin *pin) {
    count(pin->range.account, pin->range.bytes, false, pin);
}

bool registration_count(size_t bytes, bool begins) {
    struct account *account;
    if (account_open(TENURE_REGISTERED, NO_DEVICE, &account) != TENURE_OK)
        return false;
    count(account, bytes, begins, NULL);
    return true;
}

static void free_pin(struct pin *pin) {
    for (struct entry *entry; (entry = pin->entries); free(entry))
        pin->entries = entry->next;
    free(pin);
}

static tenure_status explain(CUresult result, const struct pin *pin) {
    if (result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)
        return fail(TENURE_INVALID_ARGUMENT,
                    "cannot register %s at %p: something other than Tenure has pinned part of it",
                    SIZE_TEXT(pin->range.bytes), (void *)pin->range.base);
    tenure_status status = host_fail_to_pin(result, "cuMemHostRegister", pin->range.bytes);
    if (status == TENURE_OUT_OF_MEMORY)
        return status;
    error_append(". All of the range must be mapped. A mapping of a disk file must be read-only, "
                 "and read-only memory needs TENURE_READ_ONLY");
    return result == CUDA_ERROR_INVALID_VALUE ? TENURE_INVALID_ARGUMENT : status;
}

/* Registers it, unless it still is. */
static tenure_status lock_pages(struct pin *pin, struct context *context) {
    if (pin->range.context && !context_is_dead(pin->range.context))
        return TENURE_OK;
    struct context_scope scope;
    if (!context_enter(context, &scope))
        return context_fail(context);
    CUresult result = host_pin(pin->range.base, pin->range.bytes, pin->read_only);
    context_leave(&scope);
    pin->range.context = result ? NULL : context;
    return result ? explain(result, pin) : TENURE_OK;
}

static tenure_status unlock_pages(struct pin *pin) {
    struct context *context = pin->range.context;
    struct context_scope scope;
    if (!context || context_is_dead(context))
        return TENURE_OK;
    if (!context_enter(context, &scope))
        return context_fail(context);
    CUresult result = cuda.host_unregister((void *)pin->range.base);
    context_leave(&scope);
    return result && result != CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED
               ? driver_fail(result, "cuMemHostUnregister")
               : TENURE_OK;
}

static void add_entry(struct pin *pin, struct entry *entry) {
    struct entry **link = &pin->entries;
    while (*link && (*link)->base < entry->base)
        link = &(*link)->next;
    entry->next = *link;
    *link = entry;
}

static tenure_status join(struct pin *pin, struct entry *entry, bool read_only,
                          struct context *context) {
    if (entry->base < pin->range.base ||
        entry->base + entry->bytes > pin->range.base + pin->range.bytes)
        return fail(
            TENURE_INVALID_ARGUMENT,
            "cannot register %zu bytes at %p: they overlap the %zu registered at %p without "
            "lying within them. Register the whole range first, or end that registration",
            entry->bytes, (void *)entry->base, pin->range.bytes, (void *)pin->range.base);
    if (pin->read_only && !read_only)
        return fail(TENURE_INVALID_ARGUMENT,
                    "cannot register %p for writing: it is registered with TENURE_READ_ONLY",
                    (void *)entry->base);
    tenure_status status = lock_pages(pin, context);
    if (!status)
        add_entry(pin, entry);
    return status;
}

static tenure_status start(struct account *account, struct entry *entry, bool read_only,
                           struct context *context) {
    struct pin *pin = malloc(sizeof *pin);
    if (!pin)
        return fail_bookkeeping();
    *pin = (struct pin){.range = {.base = entry->base, .bytes = entry->bytes, .account = account},
                        .read_only = read_only};
    tenure_status status = lock_pages(pin, context);
    if (status) {
        free(pin);
        return status;
    }
    add_entry(pin, entry);
    enter(pin);
    return TENURE_OK;
}

/* An adopted block may be pinned by a registration of Tenure's own, which is counted as ever. */
static bool is_pinned_block(tenure_address_info info, uintptr_t address) {
    return info.state == TENURE_ADDRESS_LIVE && info.kind == TENURE_PINNED &&
           !registration_touches(address, 1);
}

/* A pool could hand its memory out again, or unmap it, while it is still registered. */
static tenure_status validate_range(uintptr_t address, size_t bytes, tenure_address_info info) {
    if (info.state == TENURE_ADDRESS_IDLE)
        return ledger_refuse("register", address, ANY_GENERATION);
    if (info.kind == TENURE_DEVICE || info.kind == TENURE_MANAGED)
        return fail(TENURE_INVALID_ARGUMENT, "cannot register %p: it is %s memory", (void *)address,
                    kind_name(info.kind));
    if (info.state != TENURE_ADDRESS_LIVE)
        return TENURE_OK;
    if (info.kind == TENURE_HOST && !info.adopted)
        return fail(TENURE_INVALID_ARGUMENT,
                    "cannot register %p: it is a TENURE_HOST block. Allocate TENURE_PINNED instead",
                    (void *)address);
    return ledger_check_extent("register", address, bytes, &info);
}

tenure_status registration_add(uintptr_t address, size_t bytes, bool read_only) {
    struct context *context;
    struct account *account;
    tenure_address_info info = ledger_query(address);
    tenure_status status = validate_range(address, bytes, info);
    if (status || (status = stream_choose_context(NULL, NO_DEVICE, &context)) ||
        is_pinned_block(info, address))
        return status;
    if ((status = account_open(TENURE_REGISTERED, NO_DEVICE, &account)))
        return status;
    trace_is_on();
    struct entry *entry = malloc(sizeof *entry);
    if (!entry)
        return fail_bookkeeping();
    *entry = (struct entry){.base = address, .bytes = bytes};

    lock_acquire(&change_lock);
    struct pin *pin = first_pin_in(address, bytes);
    status = pin ? join(pin, entry, read_only, context) : start(account, entry, read_only, context);
    lock_release(&change_lock);
    if (status)
        free(entry);
    return status;
}

/* The last of the entries that overlap their way on from `first`, and where they end. */
static struct entry *end_of_group(struct entry *first, uintptr_t *end) {
    struct entry *last = first;
    for (*end = last->base + last->bytes; last->next && last->next->base < *end; last = last->next)
        *end = larger(*end, last->next->base + last->next->bytes);
    return last;
}

static bool is_still_covered(struct pin *pin) {
    uintptr_t end = 0;
    return pin->entries && pin->entries->base == pin->range.base &&
           !end_of_group(pin->entries, &end)->next && end == pin->range.base + pin->range.bytes;
}

/* Bytes that no entry covers may be unmapped next, and a registration left over them would make
 * copies read the old pages. So what is still in use is registered anew, group by group. */
static tenure_status shrink(struct pin *pin, bool *renewed) {
    struct range *parts = NULL; /* linked through `lower` */
    uintptr_t end;
    tenure_status status = TENURE_OK;
    for (struct entry *entry = pin->entries; entry && !status;
         entry = end_of_group(entry, &end)->next) {
        struct pin *part = malloc(sizeof *part);
        if (part) {
            *part = (struct pin){.range = {.account = pin->range.account, .lower = parts},
                                 .read_only = pin->read_only,
                                 .entries = entry};
            parts = &part->range;
        } else {
            status = fail_bookkeeping();
        }
    }
    if (!status && !(status = unlock_pages(pin)))
        strike(pin);

    while (parts) {
        struct pin *part = CONTAINER_OF(parts, struct pin, range);
        parts = parts->lower;
        if (status) {
            free(part);
            continue;
        }
        end_of_group(part->entries, &end)->next = NULL;
        part->range.base = part->entries->base;
        part->range.bytes = end - part->entries->base;
        if (pin->range.context && !context_is_dead(pin->range.context) &&
            lock_pages(part, pin->range.context))
            *renewed = false;
        enter(part);
    }
    if (!status)
        free(pin);
    return status;
}

static struct entry **find_entry(struct pin *pin, uintptr_t address, size_t bytes) {
    struct entry **link = pin ? &pin->entries : NULL;
    while (link && *link && ((*link)->base != address || (*link)->bytes != bytes))
        link = &(*link)->next;
    return link && *link ? link : NULL;
}

static bool is_needed(uintptr_t address, size_t bytes, size_t (*pending)(uintptr_t, size_t)) {
    struct pin *pin = first_pin_in(address, 1);
    struct entry **link = find_entry(pin, address, bytes);
    if (!link)
        return false;
    struct entry *entry = *link;
    *link = entry->next;
    bool covered = is_still_covered(pin);
    *link = entry;
    size_t entries = 0;
    for (const struct entry *each = pin->entries; each; each = each->next)
        entries++;
    return !covered && entries > pending(pin->range.base, pin->range.bytes);
}

static tenure_status remove_entry(uintptr_t address, size_t bytes) {
    struct pin *pin = first_pin_in(address, 1);
    struct entry **link = find_entry(pin, address, bytes);
    if (!link)
        return fail(TENURE_INVALID_ARGUMENT,
                    "cannot unregister %zu bytes at %p: tenure_register() has %s", bytes,
                    (void *)address,
                    pin ? "another range there; pass exactly the same one" : "nothing there");
    struct entry *entry = *link;
    *link = entry->next;
    bool renewed = true;
    tenure_status status = is_still_covered(pin) ? TENURE_OK : shrink(pin, &renewed);
    if (status)
        add_entry(pin, entry);
    else
        free(entry);
    return renewed ? status
                   : fail(TENURE_DRIVER_ERROR,
                          "the registration at %p has ended, but one within it could not be pinned "
                          "again. Register that one once more before a kernel uses it",
                          (void *)address);
}

tenure_status registration_remove_unless_needed(uintptr_t address, size_t bytes,
                                                size_t (*pending)(uintptr_t, size_t)) {
    if (is_pinned_block(ledger_query(address), address))
        return TENURE_OK;
    /* A forked child has inherited no registration, and may have inherited half a change. */
    if (driver_was_forked())
        return TENURE_OK;
    lock_acquire(&change_lock);
    bool needed = pending && is_needed(address, bytes, pending);
    tenure_status status = needed ? TENURE_UNSUPPORTED : remove_entry(address, bytes);
    lock_release(&change_lock);
    return status;
}

tenure_status registration_remove(uintptr_t address, size_t bytes) {
    return registration_remove_unless_needed(address, bytes, NULL);
}

bool registration_remove_within(uintptr_t address, size_t bytes) {
    if (!driver_is_ready() || !registration_touches(address, bytes))
        return true;
    uintptr_t end = address + bytes;
    bool removed = true;
    lock_acquire(&change_lock);
    struct pin *pin;
    for (uintptr_t next = address;
         removed && next < end && (pin = first_pin_in(next, end - next));) {
        next = pin->range.base + pin->range.bytes;
        bool within = pin->range.base >= address && next <= end;
        if (within && (removed = unlock_pages(pin) == TENURE_OK)) {
            strike(pin);
            free_pin(pin);
        }
    }
    lock_release(&change_lock);
    return removed;
}
