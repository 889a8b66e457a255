/* A trace's file, as docs/trace-format.md has it. The caller holds the trace's lock.
 *
 * Records are stored through a mapping, so that even SIGKILL loses none. */
#ifndef TENURE_TRACE_FILE_H
#define TENURE_TRACE_FILE_H

#include "base/util.h"

enum record_type {
    RECORD_TEXT = 1,
    RECORD_PLACE,
    RECORD_STACK,
    RECORD_CALL,
    RECORD_ORIGIN,
    RECORD_PROCESS,
    RECORD_CLOCK,
    RECORD_ALLOCATE,
    RECORD_FREE,
    RECORD_FAILURE,
    RECORD_LEVEL,
    RECORD_BLOCK,
    RECORD_MISUSE,
    RECORD_MARK,
    RECORD_END
};

struct record {
    uint8_t type, flags;
    uint64_t a; /* 48 bits of it are kept */
    uint64_t b;
    uint32_t c, d;
};

/* The file stays within `limit` bytes. It takes the first of `path`, `path.PID`, `path.PID.1`...
 * that does not exist. With a rank, `path` has `.rankN` added first. If that fails it warns, and
 * the calls below do nothing. */
void file_create(const char *path, const char *rank, uint64_t limit);

/* Where the file cannot grow, this warns and ends it. */
void file_add(struct record record);

/* The same for an event, which has a time. */
void file_add_event(struct record record);

/* Brings the time up to date, for events that must be added with nothing between them. */
void file_add_clock(void);

/* The time of the last event. */
uint64_t file_clock(void);

/* In records: how many the limit allows, and how many more. Without a file, there is no end to the
 * room. */
uint64_t file_capacity(void);
uint64_t file_room(void);

/* From the first of these on, records go to a new and empty file, which the second puts in the old
 * one's place in one step. Where either fails, it warns, and the old file is ended as it is. */
bool file_begin_again(void);
void file_replace_the_old(void);

void file_end(int exit_status);

/* In a forked child: lets go of the parent's file, and leaves it as it is. */
void file_abandon(void);

/* A hint that a record will soon be added. */
void file_prefetch(void);

#endif
