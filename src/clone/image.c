#include "clone/image.h"

#include "clone/scratch.h"
#include "clone/sort.h"
#include "placement/block.h"

#include <string.h>

tenure_status image_plan(struct image *image, struct walk *walk) {
    image->walk = walk;
    image->edges = walk->edges;
    image->order = scratch_alloc(walk->count * sizeof *image->order);
    return image->order ? sort_edges(walk, image->order, &image->count) : fail_bookkeeping();
}

void image_clear(struct image *image) {
    if (image->walk)
        scratch_free(image->order, image->walk->count * sizeof *image->order);
}

/* Vector loads need more of an array than its type does, so it keeps what its address has. One that
 * lies within a piece gets no say: by chance alone it would push the piece off its block's start.
 */
static size_t alignment_in(const struct piece *piece, const struct edge *edge) {
    uintptr_t all = edge->address | BLOCK_GRAIN;
    return edge->array && edge->address == piece->address ? all & -all : edge->alignment;
}

bool image_next(const struct image *image, struct piece *piece) {
    if (piece->end == image->count)
        return false;
    const struct edge *edges = image->edges;
    const uint32_t *order = image->order;
    size_t first = piece->end;
    *piece = (struct piece){.first = first, .end = first, .address = edges[order[first]].address};
    for (; piece->end < image->count; piece->end++) {
        const struct edge *edge = &edges[order[piece->end]];
        size_t offset = edge->address - piece->address;
        if (offset && offset >= piece->bytes)
            break;
        __builtin_prefetch(&edges[order[smaller(piece->end + LOOK_AHEAD, image->count - 1)]]);
        piece->bytes = larger(piece->bytes, offset + edge->bytes);
        piece->alignment = larger(piece->alignment, alignment_in(piece, edge));
        piece->root |= edge == edges;
    }
    piece->skew = piece->address & (piece->alignment - 1);
    return true;
}

/* Returns the piece's offset, and moves `end` past it. */
static size_t append(size_t *end, const struct piece *piece) {
    size_t offset = round_up(*end, piece->alignment) + piece->skew;
    *end = offset + piece->bytes;
    return offset;
}

FAST_PATH size_t image_pack(struct image *image) {
    size_t root_bytes = 0;
    size_t rest_bytes = 0;
    size_t alignment = 1;
    for (struct piece piece = {0}; image_next(image, &piece);) {
        if (piece.root) {
            append(&root_bytes, &piece);
        } else {
            append(&rest_bytes, &piece);
            alignment = larger(alignment, piece.alignment);
        }
    }
    image->rest = round_up(root_bytes, alignment);
    return image->rest + rest_bytes;
}

static tenure_status move(const struct image *image, const struct piece *piece, uintptr_t address,
                          char *bytes) {
    for (size_t place = piece->first; place < piece->end; place++) {
        struct edge *edge = &image->edges[image->order[place]];
        size_t offset = edge->address - piece->address;
        edge->address = address + offset;
        edge->copy = bytes + offset;
    }
    return reader_copy(&image->walk->reader, bytes, piece->address, piece->bytes);
}

static void relink(const struct walk *walk) {
    const struct edge *next_parent = walk->edges;
    const struct edge *parent = walk->edges;
    const struct edge *end = walk->edges + walk->count;
    for (const struct edge *edge = walk->edges + 1; edge < end; edge++) {
        if (edge->eldest) {
            do
                parent = next_parent++;
            while (!parent->has_children);
        }
        memcpy(parent->copy + edge->offset, &edge->address, sizeof edge->address);
    }
}

FAST_PATH tenure_status image_write_block(const struct image *image, uintptr_t address,
                                          char *bytes) {
    size_t end = image->rest;
    for (struct piece piece = {0}; image_next(image, &piece);) {
        size_t offset = piece.root ? piece.skew : append(&end, &piece);
        tenure_status status = move(image, &piece, address + offset, bytes + offset);
        if (status)
            return status;
    }
    relink(image->walk);
    return TENURE_OK;
}

FAST_PATH tenure_status image_write_seeds(const struct image *image, const struct seed *seeds) {
    const struct seed *seed = seeds;
    for (struct piece piece = {0}; image_next(image, &piece); seed++) {
        tenure_status status =
            move(image, &piece, seed->address + piece.skew, seed->image + piece.skew);
        if (status)
            return status;
    }
    relink(image->walk);
    return TENURE_OK;
}
