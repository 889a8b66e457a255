/* The program's description of its types, checked and copied for the length of one call. */
#ifndef TENURE_CLONE_SCHEMA_H
#define TENURE_CLONE_SCHEMA_H

#include "base/error.h"

/* Stands for any type without pointers. */
#define PLAIN_SHAPE 0

struct link {
    tenure_field field; /* with its defaults filled in; its `target` is the program's */
    size_t bytes;       /* that each pointer leads to, or zero if that must be measured */
    uint16_t target;    /* the shape */
};

struct shape {
    tenure_type type;
    size_t bytes;
    struct link *links, *links_end;
};

/* The root's shape is number 1, whether or not it has pointers. */
struct schema {
    struct shape *shapes;
    size_t count;
};

/* The schema starts zeroed, and must be cleared in the end. */
tenure_status schema_read(struct schema *schema, const tenure_type *root);
void schema_clear(struct schema *schema);

#endif
