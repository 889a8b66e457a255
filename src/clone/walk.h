/* Finding all that a structure reaches, breadth first and with no recursion. */
#ifndef TENURE_CLONE_WALK_H
#define TENURE_CLONE_WALK_H

#include "clone/reader.h"
#include "clone/schema.h"

/* How many edges ahead a pass asks for memory, so that scattered nodes' cache misses overlap. */
enum { LOOK_AHEAD = 16 };

/* What one pointer leads to. Several may overlap.
 *
 * Its children are the edges whose pointers were found in it. Families follow each other in the
 * order of their parents, so two bits do for the number of a parent. */
struct edge {
    uintptr_t address; /* zero, like its bytes, if its count is */
    union {
        struct {
            uint64_t bytes : 48;
            uint64_t shape : 16;
        };
        char *copy; /* where its bytes are, once the image is written */
    };
    uint64_t offset : 48;    /* of its pointer in its parent */
    uint64_t alignment : 13; /* that its type may need */
    uint64_t array : 1;
    uint64_t has_children : 1;
    uint64_t eldest : 1;
};

/* The first edge is the root, and has no pointer. */
struct walk {
    struct schema schema;
    struct reader reader;
    struct edge *edges;
    size_t count, capacity;
};

/* The schema has been read and the reader set up. `count` is not zero. */
tenure_status walk_from(struct walk *walk, uintptr_t root, size_t count);

/* Clears all of it. */
void walk_clear(struct walk *walk);

#endif
