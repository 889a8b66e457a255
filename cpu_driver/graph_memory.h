/* The blocks that graphs allocate and free.
 *
 * A block gets its address at capture, and is charged to the device at its graph's first launch or
 * upload. It is live from a launch until it is freed, by that graph, another one or a call. It ends
 * once it is not live and no graph names it, and its capacity then waits for a trim or a new graph.
 * Launches and frees take effect here in the order of the calls. */
#ifndef TENURE_CPU_DRIVER_GRAPH_MEMORY_H
#define TENURE_CPU_DRIVER_GRAPH_MEMORY_H

#include "entry.h"

struct graph_block;

/* A graph's allocations and frees. */
struct graph_memory {
    struct graph_step *steps;
    size_t count;
};

/* The pool gives only the block's device and who may touch it. */
CUresult graph_memory_add(struct graph_memory *memory, char **start, size_t bytes,
                          CUmemoryPool pool);
CUresult graph_memory_add_free(struct graph_memory *memory, struct graph_block *block);
CUresult graph_memory_upload(const struct graph_memory *memory);
/* `auto_free` allows a launch while the blocks of the one before are live. */
CUresult graph_memory_launch(const struct graph_memory *memory, bool auto_free);
void graph_memory_clear(struct graph_memory *memory);

/* A free outside any graph. The block's memory lasts at least until the second of these. */
CUresult graph_block_begin_free(struct graph_block *block);
void graph_block_end_free(struct graph_block *block);

#endif
