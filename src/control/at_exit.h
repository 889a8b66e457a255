/* What "at exit" means for the summary: the moment when the program's own work has ended.
 *
 * For C that is the end of the process. An interpreter marks it earlier, before it frees what its
 * variables hold. The trace has the same mark, so the summary and the report agree. */
#ifndef TENURE_CONTROL_AT_EXIT_H
#define TENURE_CONTROL_AT_EXIT_H

#include "heap/heap.h"

/* Notes the counts of this moment. No lock is held. */
void at_exit_note(void);

/* `last` with what was live and reserved at that moment, if it has been noted. */
tenure_stats at_exit_of_account(const struct account *account, tenure_stats last);
tenure_stats at_exit_of_heap(const struct heap *heap, tenure_stats last);

#endif
