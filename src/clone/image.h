/* From a walk to the bytes of its clone.
 *
 * Edges that overlap are joined into one piece, which is copied once. So shared children stay
 * shared, and a pointer into an array still points into that array. Pieces are found afresh for
 * each pass, which costs less than the memory to list them would. */
#ifndef TENURE_CLONE_IMAGE_H
#define TENURE_CLONE_IMAGE_H

#include "clone/walk.h"
#include "heap/plant.h"

struct image {
    struct walk *walk;
    struct edge *edges; /* its own */
    uint32_t *order;    /* the edges that have bytes, by address */
    size_t count;
    size_t rest; /* where the pieces after the root's start, in one block */
};

struct piece {
    size_t first, end; /* its edges, as places in the order */
    uintptr_t address;
    size_t bytes, alignment;
    size_t skew; /* how far its start lies past a multiple of that */
    bool root;
};

/* The image starts zeroed, and must be cleared in the end. */
tenure_status image_plan(struct image *image, struct walk *walk);
void image_clear(struct image *image);

/* Steps to the next piece in order of address, or from a zeroed one to the first. */
bool image_next(const struct image *image, struct piece *piece);

/* Lays the pieces in one block with the root's first, and returns its bytes. */
size_t image_pack(struct image *image);

/* Write the pieces with every pointer changed: to the block that was packed, or each to its own
 * seed, after its skew. The walk's edges then describe the clone. */
tenure_status image_write_block(const struct image *image, uintptr_t address, char *bytes);
tenure_status image_write_seeds(const struct image *image, const struct seed *seeds);

#endif
