#include "fuzz/calls.h"

#include <stdio.h>
#include <string.h>

enum { LONGEST_NAME = 63, LIMITS = 3 };

/* The limits come first. */
static const char *const numeric_options[] = {
    "device_limit",  "host_limit",     "pinned_limit",   "pinned_cache_limit",
    "waiting_limit", "deferred_count", "deferred_limit", "copy_threads"};

/* ---- Owners --------------------------------------------------------------------------------- */

static void create_owner(tenure_owner *owner) {
    char name[LONGEST_NAME + 3] = "";
    size_t length = pick(sizeof name);
    memset(name, 1 + (int)pick(255), length);
    tenure_owner made = 0;
    CHECK_STATUS(tenure_owner_create(&made, name),
                 length && length <= LONGEST_NAME ? TENURE_OK : TENURE_INVALID_ARGUMENT);
    CHECK(!is_owner(made));
    *owner = made;
}

static void empty_owner(tenure_owner *owner, bool destroy, tenure_stream stream) {
    for (struct shadow_block *each = shadow.blocks; each < shadow.blocks + SLOTS; each++)
        if (each->address && each->owner == *owner)
            shadow_remove(each);
    CHECK_OK(destroy ? tenure_owner_destroy(*owner, stream) : tenure_owner_release(*owner, stream));
    if (destroy) {
        shadow.ended_owner = *owner;
        *owner = 0;
    }
}

void step_owner(void) {
    tenure_owner *owner = &PICK_FROM(shadow.owners);
    tenure_stream stream = pick_stream();
    if (!*owner)
        create_owner(owner);
    else if (one_in(2))
        empty_owner(owner, one_in(2), stream);
    tenure_owner other = pick_owner();
    if (!is_owner(other))
        CHECK_FAILS(tenure_owner_release(other, stream));
}

/* ---- Registrations -------------------------------------------------------------------------- */

/* Few enough steps that ranges often meet, nest and repeat, and not on the edges of pages. */
enum { STEPS = 12, STEP = ARENA_BYTES / STEPS };

static struct registration pick_range(void) {
    size_t first = pick(STEPS);
    return (struct registration){first * STEP, (1 + pick(STEPS - first)) * STEP};
}

/* A bit for each step. */
static unsigned steps_of(struct registration range) {
    return ((1U << range.bytes / STEP) - 1) << range.offset / STEP;
}

static void add_registration(struct registration *slot) {
    struct registration range = pick_range();
    unsigned wanted = steps_of(range);
    unsigned taken = 0;
    bool inside = false;
    for (size_t i = 0; i < REGISTRATIONS; i++) {
        inside |= !(wanted & ~steps_of(shadow.registrations[i]));
        taken |= steps_of(shadow.registrations[i]);
    }
    /* One that is to end later may still be there, to lie in or to be in the way. */
    bool foreseeable = !shadow.callbacks_due;
    tenure_status status = tenure_register(shadow.arena + range.offset, range.bytes, 0);
    /* A range across several is taken if those were pinned as one when their outer one ended. */
    if (foreseeable && (inside || !(wanted & taken)))
        CHECK_OK(status);
    else if (foreseeable && wanted & ~taken)
        CHECK_STATUS(status, TENURE_INVALID_ARGUMENT);
    if (!status)
        *slot = range;
}

static void end_registration(struct registration *slot, bool later) {
    void *address = shadow.arena + slot->offset;
    shadow.callbacks_due += later;
    CHECK_OK(later ? tenure_unregister_later(address, slot->bytes, count_callback, NULL)
                   : tenure_unregister(address, slot->bytes));
    slot->bytes = 0;
}

void step_register(void) {
    struct registration *slot = &PICK_FROM(shadow.registrations);
    if (one_in(8)) {
        CHECK_FAILS(tenure_register(shadow.arena, pick_edge(48) | UINT64_C(1) << 47, 0));
        CHECK_FAILS(tenure_register(shadow.arena, 1, 2U << pick(31)));
        CHECK_FAILS(tenure_unregister(shadow.arena + 1, 1 + pick(ARENA_BYTES)));
    } else if (slot->bytes) {
        end_registration(slot, one_in(3));
    } else {
        add_registration(slot);
    }
    for (size_t i = 0; i < REGISTRATIONS; i++)
        if (shadow.registrations[i].bytes)
            CHECK(info_of(shadow.arena + shadow.registrations[i].offset).pinned);
}

/* ---- Streams and contexts ------------------------------------------------------------------- */

static void withdraw_promises(size_t stream) {
    for (; shadow.promises[stream]; shadow.promises[stream]--)
        CHECK_OK(tenure_stream_withdraw(shadow.streams[stream]));
}

/* Its work may be pending, and its handle may well come back. */
static void replace_stream(size_t stream) {
    CUcontext context;
    withdraw_promises(stream);
    CHECK_CUDA(cuda.context_push(shadow.contexts[stream == OTHER_DEVICE]));
    if (stream == CREATED) {
        CHECK_OK(tenure_stream_destroy(shadow.streams[stream]));
        CHECK_OK(tenure_stream_create(&shadow.streams[stream]));
    } else {
        CHECK_CUDA(cuda.stream_destroy(shadow.streams[stream]));
        shadow.streams[stream] = new_stream();
    }
    CHECK_CUDA(cuda.context_pop(&context));
}

void step_stream(void) {
    size_t own = CREATED + pick(UNKNOWN - CREATED);
    tenure_stream any = pick_stream();
    switch (pick(6)) {
    case 0:
        CHECK_OK(tenure_stream_promise(shadow.streams[own]));
        shadow.promises[own]++;
        break;
    case 1:
        withdraw_promises(own);
        if (own != CREATED)
            CHECK_FAILS(tenure_stream_withdraw(shadow.streams[own]));
        break;
    case 2:
        replace_stream(own);
        break;
    case 3:
        CHECK_STATUS(tenure_stream_wait(any, shadow.streams[own]),
                     any == TENURE_STREAM_UNKNOWN ? TENURE_INVALID_ARGUMENT : TENURE_OK);
        break;
    case 4:
        CHECK_OK(tenure_synchronize(any));
        break;
    default:
        /* The next few frees find their fences unfinished. */
        if (any != TENURE_STREAM_UNKNOWN && current_context())
            gate_close(any, 1);
    }
}

void step_context(void) {
    size_t which = pick(DEVICES + 1);
    CHECK_CUDA(cuda.context_set_current(which < DEVICES ? shadow.contexts[which] : NULL));
    int device = pick_device();
    int peer = pick_device();
    if (one_in(8))
        CHECK_STATUS(tenure_enable_peer_access(device, peer),
                     is_device(device) && (is_device(peer) || peer == TENURE_ALL_DEVICES)
                         ? TENURE_OK
                         : TENURE_NO_DEVICE);
}

/* ---- Limits and clean-ups ------------------------------------------------------------------- */

void step_option(void) {
    size_t option = pick(COUNT_OF(numeric_options));
    char value[24];
    snprintf(value, sizeof value, "%llu",
             (unsigned long long)(one_in(2) ? pick_edge(0) : pick(64) * MIB));
    CHECK_OK(tenure_set_option(numeric_options[option], value));
    shadow.limited |= option < LIMITS;
}

static void relieve_pressure(tenure_kind kind, int device, size_t bytes, void *argument) {
    CHECK(bytes && !argument && (kind == TENURE_DEVICE ? is_device(device) : device == -1));
    for (struct shadow_block *each = shadow.blocks; each < shadow.blocks + SLOTS; each++) {
        if (each->address && each->kind == kind) {
            free_block(each, NULL);
            return;
        }
    }
}

void step_clean_up(void) {
    switch (pick(5)) {
    case 0:
        CHECK_OK(tenure_trim());
        break;
    case 1:
        CHECK_OK(tenure_defer_begin());
        shadow.postponements++;
        break;
    case 2:
    case 3:
        CHECK_STATUS(tenure_defer_end(),
                     shadow.postponements ? TENURE_OK : TENURE_INVALID_ARGUMENT);
        shadow.postponements -= shadow.postponements > 0;
        break;
    default:
        CHECK_OK(shadow.handlers ? tenure_remove_pressure_handler(relieve_pressure, NULL)
                                 : tenure_add_pressure_handler(relieve_pressure, NULL));
        shadow.handlers = !shadow.handlers;
    }
}

/* ---- The ledger ----------------------------------------------------------------------------- */

static void check_owner(tenure_owner owner, tenure_kind kind, int device) {
    tenure_stats found = {.size = sizeof found};
    tenure_status status = tenure_get_owner_stats(owner, kind, device, &found);
    bool heeds_device = kind == TENURE_DEVICE || kind == TENURE_KERNEL;
    CHECK_EQUAL(status == TENURE_OK, is_owner(owner) && kind >= TENURE_DEVICE &&
                                         kind <= TENURE_KERNEL &&
                                         (!heeds_device || is_device(device)));
    uint64_t bytes = 0;
    for (const struct shadow_block *each = shadow.blocks; each < shadow.blocks + SLOTS; each++)
        if (!status && each->address && each->owner == owner && each->kind == kind &&
            (!heeds_device || each->device == device))
            bytes += each->bytes;
    CHECK_EQUAL(found.live_bytes, bytes);
}

void step_inspect(void) {
    tenure_owner owner = pick_owner();
    int device = pick_device();
    check_owner(owner, (tenure_kind)pick(TENURE_KERNEL + 2), device);
    tenure_device_info info = {.size = sizeof info};
    CHECK_STATUS(tenure_get_device_info(device, &info),
                 is_device(device) ? TENURE_OK : TENURE_NO_DEVICE);
    CHECK_OK(tenure_check());
    if (!one_in(4))
        return;
    CHECK_OK(tenure_reset_peaks());
    for (tenure_kind kind = TENURE_DEVICE; kind <= TENURE_SHARED; kind++)
        for (device = 0; device < DEVICES; device++)
            shadow.counts[kind][device].peak_live_bytes = shadow.counts[kind][device].live_bytes;
}

void undo_controls(void) {
    for (size_t i = 0; i < OWNERS; i++)
        if (shadow.owners[i])
            empty_owner(&shadow.owners[i], true, NULL);
    for (size_t i = 0; i < REGISTRATIONS; i++)
        if (shadow.registrations[i].bytes)
            end_registration(&shadow.registrations[i], false);
    for (size_t i = 0; i < STREAMS; i++)
        withdraw_promises(i);
    for (; shadow.postponements; shadow.postponements--)
        CHECK_OK(tenure_defer_end());
    if (shadow.handlers)
        CHECK_OK(tenure_remove_pressure_handler(relieve_pressure, NULL));
    shadow.handlers = 0;

    for (size_t i = 0; i < tenure_option_count(); i++) {
        tenure_option_info info = {.size = sizeof info};
        CHECK_OK(tenure_get_option(i, &info));
        for (size_t j = 0; j < COUNT_OF(numeric_options); j++)
            if (strcmp(info.name, numeric_options[j]) == 0)
                CHECK_OK(tenure_set_option(info.name, info.default_value));
    }
    shadow.limited = false;
}
