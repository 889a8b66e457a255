/* The steps of a series. Each chooses its arguments from the input, makes a call or a few, checks
 * their results, and brings the shadow up to date. */
#ifndef TENURE_TESTS_CALLS_H
#define TENURE_TESTS_CALLS_H

#include "fuzz/shadow.h"

/* block_calls.c */
void step_allocate(void);
void step_allocate_wrongly(void);
void step_adopt(void);
void step_share(void);
void step_free(void);
void step_free_wrongly(void);
void step_record_use(void);
void step_copy(void);
void step_query(void);
void free_block(struct shadow_block *block, tenure_stream stream);
void count_callback(void *block, size_t bytes, void *argument);

/* control_calls.c */
void step_owner(void);
void step_register(void);
void step_stream(void);
void step_context(void);
void step_option(void);
void step_clean_up(void);
void step_inspect(void);
/* Takes back all that these steps have set, registered and promised. */
void undo_controls(void);

/* structure_calls.c */
void step_heap(void);
void step_clone(void);
void step_pipeline(void);
void step_capture(void);

#endif
