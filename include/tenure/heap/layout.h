/* The in-kernel heap as it lies in device memory, which kernels and the library both read. Nothing
 * in this folder is public: include <tenure/device.h>.
 *
 * The heap is a root and some segments. A segment is its books, then slabs. A slab holds slots of
 * one size class, or is part of a run that holds one large block. No bookkeeping lies in a slab.
 *
 * The GPU and the CPU share no atomics, so every word has one writing side. The host writes a
 * kernel's word only while no kernel can reach it. */
#ifndef TENURE_HEAP_LAYOUT_H
#define TENURE_HEAP_LAYOUT_H

/* A kernel is charged for the registers of its costliest path, and real calls cost it the most. */
#ifdef __CUDACC__
#define TNR_INLINE static __device__ __forceinline__
#else
#define TNR_INLINE static inline
#endif

/* NVRTC has no <stdint.h>. */
typedef unsigned tnr_u32;
typedef unsigned long long tnr_u64;

enum {
    TNR_GRAIN = 16, /* the smallest slot, and every block's alignment */
    TNR_SLAB_BYTES = 1 << 16,
    TNR_WORD_SLOTS = 32,
    TNR_SLAB_WORDS = TNR_SLAB_BYTES / TNR_GRAIN / TNR_WORD_SLOTS,
    TNR_GROUP_SLABS = 32, /* searched together; a segment is whole groups */
    TNR_SEGMENT_GROUPS = 64,
    TNR_SEGMENT_SLABS = TNR_SEGMENT_GROUPS * TNR_GROUP_SLABS, /* at most: 128 MiB */
    TNR_ROW_SLABS = 64, /* those whose bits share a word of `reopened` */
    TNR_SEGMENT_ROWS = TNR_SEGMENT_SLABS / TNR_ROW_SLABS,
    TNR_SEGMENTS = 1024,
    TNR_TALLIES = 128, /* about one for each multiprocessor */
    TNR_STRIPES = 512,
    TNR_LOCATOR_SHIFT = 21,
    TNR_LOCATORS = 1 << 15,
    TNR_TABLES = 10,
    TNR_BUCKET_OFFERS = 8,
    TNR_FIRST_BUCKETS = 512
};

/* ---- Size classes --------------------------------------------------------------------------- */

/* A slab's kind is its size class, from 1 to 63, or its place in a run. Classes step by the grain
 * up to 128 bytes and by an eighth of a doubling up to 4 KiB. Above that, each has one slot fewer.
 */
enum {
    TNR_EVEN_CLASSES = 8,
    TNR_CLASS_OF_2_KIB = 40,
    TNR_CLASS_OF_4_KIB = 48,
    TNR_CLASSES = 64,
    TNR_HEAD = TNR_CLASSES,
    TNR_TAIL,
    TNR_COARSE_GRAIN = 256
};

TNR_INLINE tnr_u32 tnr_min(tnr_u32 a, tnr_u32 b) {
    return a < b ? a : b;
}

/* For 1 byte or more. */
TNR_INLINE tnr_u32 tnr_kind_for(tnr_u64 bytes) {
    if (bytes > TNR_SLAB_BYTES)
        return TNR_HEAD;
    tnr_u32 last = (tnr_u32)bytes - 1;
    if (last >= 4096)
        return TNR_CLASSES - (TNR_SLAB_BYTES / TNR_COARSE_GRAIN) / (last / TNR_COARSE_GRAIN + 1);
    tnr_u32 doublings = (last >= 256) + (last >= 512) + (last >= 1024) + (last >= 2048);
    return doublings * TNR_EVEN_CLASSES + (last / TNR_GRAIN >> doublings) + 1;
}

/* A slab of a run counts as one slot. */
TNR_INLINE tnr_u32 tnr_slot_bytes(tnr_u32 kind) {
    if (kind >= TNR_CLASSES || !kind)
        return TNR_SLAB_BYTES;
    if (kind > TNR_CLASS_OF_4_KIB)
        return (TNR_SLAB_BYTES / TNR_COARSE_GRAIN) / (TNR_CLASSES - kind) * TNR_COARSE_GRAIN;
    tnr_u32 doublings = kind > TNR_EVEN_CLASSES ? (kind - 1) / TNR_EVEN_CLASSES - 1 : 0;
    return (kind - doublings * TNR_EVEN_CLASSES) * TNR_GRAIN << doublings;
}

TNR_INLINE tnr_u32 tnr_slots(tnr_u32 kind) {
    return TNR_SLAB_BYTES / tnr_slot_bytes(kind);
}

/* ---- A slab's state ------------------------------------------------------------------------- */

/* One word: how many slots are reserved, the kind, and the span. The span is the length of the run
 * in a head, the distance to the head in a tail, and otherwise 1. With nothing reserved a slab is
 * empty, whatever the rest says. The count can overshoot for a moment, so it has room to spare. */
TNR_INLINE tnr_u64 tnr_state(tnr_u32 kind, tnr_u32 span, tnr_u32 count) {
    return (tnr_u64)(span << 8 | kind) << 32 | count;
}

TNR_INLINE tnr_u32 tnr_count(tnr_u64 state) {
    return (tnr_u32)state;
}

TNR_INLINE tnr_u32 tnr_kind(tnr_u64 state) {
    return (tnr_u32)(state >> 32) & 0xff;
}

TNR_INLINE tnr_u32 tnr_span(tnr_u64 state) {
    return (tnr_u32)(state >> 40);
}

/* Of a block that starts in the slab. */
TNR_INLINE tnr_u64 tnr_block_bytes(tnr_u64 state) {
    return (tnr_u64)tnr_slot_bytes(tnr_kind(state)) * tnr_span(state);
}

/* ---- Slots ---------------------------------------------------------------------------------- */

/* The low half of a slot word says which of 32 slots are taken. The host frees a slot by flipping
 * its bit in a `posted` word, and the high half is a copy of that word as a kernel last collected
 * it. So the mail has a place for every slot, and cannot overflow. */
TNR_INLINE tnr_u32 tnr_in_the_mail(tnr_u64 word, tnr_u32 posted) {
    return (tnr_u32)(word >> 32) ^ posted;
}

TNR_INLINE tnr_u32 tnr_live_slots(tnr_u64 word, tnr_u32 posted) {
    return (tnr_u32)word & ~tnr_in_the_mail(word, posted);
}

/* ---- Segments ------------------------------------------------------------------------------- */

/* A segment is described by one word, so that it appears and changes at once: its address, which is
 * a multiple of 256, these flags, and its number of groups. Zero is no segment. */
enum {
    TNR_CLOSED = 1 << 8, /* nothing more may be allocated in it */
    TNR_PLANTED = 1 << 9 /* the host made it with blocks in it; it is no part of `groups` */
};

/* The start of a segment. Its slot words follow, then its posted words, then its slabs. */
struct tnr_books {
    /* The host writes these. They seldom change, and are apart from all that does. */
    tnr_u64 notices; /* their address */
    tnr_u32 watched; /* not zero while they may show a free that has not been posted */
    tnr_u32 margin[61];

    /* Kernels write these. */
    tnr_u64 changes;     /* rises whenever a slab gets room that it did not have */
    tnr_u64 busy;        /* how often a run was begun (high half), and how many are under way */
    tnr_u64 spacing[30]; /* every refill reads the next word, and frees keep changing those above */
    tnr_u64 delivered;   /* the `deliveries` that all slabs have caught up with */
    tnr_u64 more_spacing[15];
    /* Hints: a bit for each slab that was full and has got room, and for each row that has one. */
    tnr_u64 reopened[TNR_CLASSES][TNR_SEGMENT_ROWS];
    tnr_u64 reopened_rows[TNR_CLASSES];
    tnr_u64 barren[TNR_CLASSES]; /* when a search last found nothing; see tnr_verdict */
    tnr_u64 states[TNR_SEGMENT_SLABS];
    tnr_u64
        collected[TNR_SEGMENT_SLABS]; /* the serial that a slab's slot words have caught up with */

    /* The host writes these, after the posted words and in this order. */
    tnr_u32 serials[TNR_SEGMENT_SLABS]; /* rises with each delivery to a slab */
    tnr_u64 deliveries;
    tnr_u64 padding[15];
};

TNR_INLINE struct tnr_books *tnr_books_of(tnr_u64 segment) {
    return (struct tnr_books *)(segment >> 16 << 8);
}

TNR_INLINE tnr_u32 tnr_slabs_in(tnr_u64 segment) {
    return (tnr_u32)(segment & 0xff) * TNR_GROUP_SLABS;
}

TNR_INLINE tnr_u64 *tnr_words_of(tnr_u64 segment, tnr_u32 slab) {
    return (tnr_u64 *)(tnr_books_of(segment) + 1) + slab * TNR_SLAB_WORDS;
}

TNR_INLINE tnr_u32 *tnr_posted_of(tnr_u64 segment, tnr_u32 slab) {
    return (tnr_u32 *)tnr_words_of(segment, tnr_slabs_in(segment)) + slab * TNR_SLAB_WORDS;
}

TNR_INLINE tnr_u64 tnr_slab_address(tnr_u64 segment, tnr_u32 slab) {
    return (tnr_u64)tnr_posted_of(segment, tnr_slabs_in(segment)) + (tnr_u64)slab * TNR_SLAB_BYTES;
}

TNR_INLINE int tnr_holds(tnr_u64 segment, tnr_u64 address) {
    return address - tnr_slab_address(segment, 0) < (tnr_u64)tnr_slabs_in(segment) * TNR_SLAB_BYTES;
}

/* A segment's notices are two rows of this many words in pinned memory, which the host writes. The
 * first has a mark for each grain at which it has freed a block. It removes the mark once the
 * second, its own copy of the posted words, has the free. So one of them always shows it. */
TNR_INLINE tnr_u32 tnr_notice_words(tnr_u64 segment) {
    return tnr_slabs_in(segment) * TNR_SLAB_WORDS;
}

/* ---- Offers --------------------------------------------------------------------------------- */

/* A block that the host lets kernels free is an offer: one word in a table in pinned memory, with
 * the block's address and a serial. A kernel takes it up by copying that word to the table's second
 * half. So each offer has a place for its answer, and an old answer fits no later offer. */
TNR_INLINE tnr_u64 tnr_offered_address(tnr_u64 offer) {
    return offer >> 16 << 8;
}

/* Tables never move, so each is four times as large as the one before. */
TNR_INLINE tnr_u32 tnr_table_offers(tnr_u32 table) {
    return (tnr_u32)TNR_FIRST_BUCKETS * TNR_BUCKET_OFFERS << 2 * table;
}

TNR_INLINE tnr_u32 tnr_scatter(tnr_u64 value) {
    value *= 0x9e3779b97f4a7c15ULL;
    return (tnr_u32)((value ^ value >> 32) * 0x9e3779b97f4a7c15ULL >> 32);
}

/* The first of the places in which the address can be. */
TNR_INLINE tnr_u32 tnr_bucket(tnr_u32 table, tnr_u64 address) {
    return tnr_scatter(address + table) * TNR_BUCKET_OFFERS & (tnr_table_offers(table) - 1);
}

/* ---- The root ------------------------------------------------------------------------------- */

/* Why a free was refused. It is kept in the low byte of `last_wrong`, under the address. */
enum { TNR_FREED, TNR_NOT_LIVE, TNR_INTERIOR, TNR_NOT_OURS, TNR_HOST_WAS_SECOND };

/* A share of the counts, on a cache line of its own. */
struct tnr_tally {
    tnr_u64 allocations, allocated_bytes;
    tnr_u64 frees, freed_bytes;
    tnr_u64 failures;
    tnr_u64 answers; /* to offers */
    tnr_u64 padding[10];
};

/* Kernels write this, and the host reads it to settle. */
struct tnr_report {
    struct tnr_tally tallies[TNR_TALLIES];
    tnr_u64 wrong_frees, last_wrong;
    tnr_u64 padding[14];
};

/* Kernels write this. It only steers them: no value in it can make an allocation wrong. */
struct tnr_hints {
    tnr_u64 used_slabs; /* outside planted segments */
    tnr_u64 padding[15];
    /* The segment to look in for mail and reopened slabs. Most refills read and write one, so each
     * multiprocessor has its own. */
    tnr_u64 rovers[TNR_TALLIES][TNR_CLASSES];
    tnr_u64 cursors[TNR_STRIPES][TNR_CLASSES]; /* the slab that is being filled */
};

/* The host writes this. Only `segments`, its count and `tables` are more than hints. */
struct tnr_chart {
    tnr_u32 segment_count; /* all from here on are zero */
    tnr_u32 group_count;
    tnr_u32 departed_slabs; /* those in `used_slabs` whose segments are gone */
    tnr_u32 padding;
    tnr_u64 tables[TNR_TABLES];
    tnr_u64 segments[TNR_SEGMENTS];
    tnr_u32 locators[TNR_LOCATORS]; /* the number of the segment at an address */
    /* The groups in one row, each as the id of its first slab: the segment's number times
     * TNR_SEGMENT_SLABS, plus the slab's. */
    tnr_u32 groups[TNR_SEGMENTS * TNR_SEGMENT_GROUPS];
};

struct tenure_heap_root {
    struct tnr_report report;
    struct tnr_hints hints;
    struct tnr_chart chart;
};

#endif
