/* The state and the steps that operations of several topics share. */
#ifndef TENURE_TESTS_FIXTURE_H
#define TENURE_TESTS_FIXTURE_H

#include "faults/host_calls.h"
#include "faults/operation.h"

#define BLOCK (64 * KIB)

/* What the call makes or takes, and the blocks that lie around it. */
extern void *block, *others[8];
/* Non-blocking, and not promised. */
extern CUstream first, second;

/* Set-ups. Each makes device 0 current and creates both streams. */
void a_new_context(void);
void a_context(void);      /* that Tenure knows, so that its first use is not swept again */
void a_device_block(void); /* on `first`, filled with OLD */
void a_capture(void);      /* on `first`, after a_device_block(), which it puts in `others` */

/* Allocates `block`, which must be NULL after a failure. */
tenure_status allocate(size_t bytes, tenure_kind kind, uint32_t flags, tenure_stream stream);

/* Clean-ups. */
void free_all(void);
void use_and_free_all(void); /* the whole of `block` is written and read first */
void end_graph_and_free_all(void);

#endif
