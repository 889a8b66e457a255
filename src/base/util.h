/* Arithmetic and compiler hints that every layer uses. */
#ifndef TENURE_BASE_UTIL_H
#define TENURE_BASE_UTIL_H

#include <assert.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* A fast path inlines everything that it calls, up to the functions marked as second or slow. A
 * second path is still hot, but is kept out of line so that the first needs few registers. */
#define FAST_PATH __attribute__((flatten))
#define SECOND_PATH __attribute__((flatten, noinline))
#define SLOW_PATH __attribute__((noinline))

#define CACHE_LINE 64
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define CONTAINER_OF(pointer, type, field) ((type *)((char *)(pointer)-offsetof(type, field)))

#define load_relaxed(object) atomic_load_explicit(object, memory_order_relaxed)
#define load_acquire(object) atomic_load_explicit(object, memory_order_acquire)
#define store_relaxed(object, value) atomic_store_explicit(object, value, memory_order_relaxed)
#define store_release(object, value) atomic_store_explicit(object, value, memory_order_release)

static inline uint64_t smaller(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t larger(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

/* How far `a` lies above `b`, or zero. */
static inline uint64_t excess(uint64_t a, uint64_t b) {
    return a > b ? a - b : 0;
}

/* `step` is a power of two. */
static inline uint64_t round_down(uint64_t value, uint64_t step) {
    return value & ~(step - 1);
}

static inline uint64_t round_up(uint64_t value, uint64_t step) {
    return round_down(value + step - 1, step);
}

/* `value` is not zero. */
static inline unsigned log2_floor(uint64_t value) {
    return 63 - (unsigned)__builtin_clzll(value);
}

static inline bool is_power_of_two(uint64_t value) {
    return value && !(value & (value - 1));
}

/* 2^64 over the golden ratio. */
#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

/* Fibonacci hashing: scatters values that differ by a constant step, as addresses and sizes do. */
static inline uint32_t scatter(uint64_t value) {
    return (uint32_t)(value * GOLDEN_RATIO >> 32);
}

/* The hash of a sequence of words, which starts at zero. */
static inline uint64_t hash_add(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * GOLDEN_RATIO;
    return hash ^ hash >> 29;
}

#endif
