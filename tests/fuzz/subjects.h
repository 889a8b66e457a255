/* Blocks of this process, some of them exported, and tokens that name them rightly or nearly so.
 * Include the core's other headers after this one. */
#ifndef TENURE_TESTS_SUBJECTS_H
#define TENURE_TESTS_SUBJECTS_H

#include "fuzz/input.h"

/* The core has its own of these. */
#undef KIB
#undef MIB
#undef GIB
#undef COUNT_OF
#include "share/token.h"

/* run_seeded(), after a tenth as many to warm up, and fails if descriptors pile up. */
void run_and_count_descriptors(unsigned count, size_t longest);

/* Names this process's socket. The first call makes the blocks. */
uint64_t own_server(void);

/* It names this process's socket. */
struct token pick_token(void);

/* The kind of the live, exported block that holds all of the token's bytes, or zero. */
tenure_kind granted_kind(struct token token);

#endif
