/* The program's description of its types, checked and copied for the length of one call. */
#ifndef TENURE_CLONE_SCHEMA_H
#define TENURE_CLONE_SCHEMA_H

#include "base/error.h"

/* Stands for any type without pointers. */
#define PLAIN_SHAPE 0

struct link {
    tenure_field field; /* with its defaults filled in */
    size_t bytes;       /* that each pointer leads to, or zero if that must be measured */
    uint16_t target;    /* the shape */
};

struct shape {
    const tenure_type *type;
    size_t bytes;
    struct link *links, *links_end;
};

/* The root's shape is number 1, whether or not it has pointers. */
struct schema {
    struct shape *shapes;
    size_t count;
};

/* Refuses a struct of the caller's whose size is wrong. */
typedef tenure_status (*struct_check)(const void *theirs, size_t size, const char *type);

/* The schema starts zeroed, and must be cleared in the end. */
tenure_status schema_read(struct schema *schema, const tenure_type *root, struct_check check);
void schema_clear(struct schema *schema);

#endif
