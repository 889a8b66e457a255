/* How these tests see that memory was handed on too early.
 *
 * A write to a block is queued behind a gate, and the block is freed. A rival stream then takes
 * memory and fills it, and only then does the gate open. If the rival was given the block, or
 * another mapping of its pages, the late write destroys the rival's data. */
#ifndef TENURE_TESTS_LATE_WRITE_H
#define TENURE_TESTS_LATE_WRITE_H

#include "scenarios/scenario.h"

/* A small block is freed into its stream's cache, and a large one straight to the idle blocks. */
#define SMALL (256 * KIB)
#define LARGE (4 * MIB)

/* Makes device 0 current, under a limit that gives 2 MiB pages on any card. No test comes near the
 * limit, so Tenure grows the pool and never has a reason to make the rival wait. */
void use_roomy_pool(void);

char *device_block(size_t bytes, CUstream stream);
uint64_t reserved_bytes(void);

struct gate write_late(void *block, size_t bytes, CUstream stream);
/* Does that, and frees the block on the same stream. */
struct gate free_behind_late_write(void *block, size_t bytes, CUstream stream);

/* Checks that the write behind the gate misses a block that `rival` has got. Opens the gate. */
void check_write_misses(struct gate gate, void *block, size_t bytes, CUstream rival);
/* The same for all the blocks of that size that `rival` can get before the pool has to grow. */
void check_write_misses_all(struct gate gate, size_t bytes, CUstream rival);

/* Shows Tenure the stream, and then as many others as it keeps track of. The next new stream takes
 * over this one's timeline, if that is idle and not promised by then. No other stream that the
 * program created may have been passed to Tenure before. */
void make_next_to_be_rebound(CUstream stream);

#endif
