/* What a series of calls must have left in Tenure, and the arguments that the next can choose from.
 *
 * Each block has a stamp in its first and last byte, which shows if anything else is given those.
 * The CPU writes them, as it can on the CPU driver, and no work on a block outlasts its step. */
#ifndef TENURE_TESTS_SHADOW_H
#define TENURE_TESTS_SHADOW_H

#include "fuzz/input.h"

enum { DEVICES = 2, SLOTS = 24, OWNERS = 3, REGISTRATIONS = 6, ARENA_BYTES = 1 << 16 };
enum { NULL_STREAM, LEGACY, PER_THREAD, CREATED, PLAIN, OTHER_DEVICE, UNKNOWN, STREAMS };

struct shadow_block {
    uint8_t *address; /* NULL if the slot is empty */
    size_t bytes;
    tenure_kind kind;
    int device; /* zero for every kind but device memory */
    tenure_owner owner;
    uint64_t generation;
    uint32_t flags;
    bool adopted, imported;
    uint8_t stamp;
};

struct registration {
    size_t offset, bytes; /* in the arena; no bytes if it is unused */
};

extern struct shadow {
    struct shadow_block blocks[SLOTS];
    struct shadow_block freed; /* the last one */
    tenure_owner owners[OWNERS], ended_owner;
    struct registration registrations[REGISTRATIONS];
    tenure_stats counts[TENURE_SHARED + 1][DEVICES];
    CUcontext contexts[DEVICES];
    tenure_stream streams[STREAMS];
    unsigned promises[STREAMS];
    unsigned postponements, handlers;
    unsigned callbacks_due; /* deleters and releases */
    bool limited;           /* a limit has been set, so that any allocation may fail */
    bool maps_pages;
    uint8_t *arena; /* ordinary memory of the program's */
    void *foreign;  /* device memory that is not Tenure's */
} shadow;

/* The argument of a call, at times a wrong one. */
tenure_stream pick_stream(void);
tenure_stream pick_real_stream(void);
int pick_device(void);
size_t pick_size(void);
tenure_owner pick_owner(void);
bool is_device(int device);
bool is_owner(tenure_owner owner);

/* NULL if the chosen slot, and those after it, are not so. */
struct shadow_block *pick_live_block(void);
struct shadow_block *pick_empty_slot(void);

/* The block that holds the address, or NULL. */
struct shadow_block *shadow_find(const void *address);
/* Checks that the block overlaps no other, stamps it, and counts it. */
void shadow_add(struct shadow_block *slot, struct shadow_block block);
/* Call it before the free. */
void shadow_remove(struct shadow_block *block);
void shadow_stamp(struct shadow_block *block);
void shadow_check_stamp(const struct shadow_block *block);

/* After a call that allocates for itself, which moves the peaks and the totals. */
void shadow_accept_history(void);
void shadow_check_counts(void);

/* Passes a success, and running out of memory if that has an excuse. */
bool got_memory(tenure_status status, bool excused);
/* For a call with several wrong arguments, any of which may be named. */
#define CHECK_FAILS(call) CHECK((call) != TENURE_OK && *tenure_last_error())

#endif
