/* A kernel for either driver, which adds to one word in every 4 KiB of a block. */
#ifndef TENURE_TESTS_ADDER_H
#define TENURE_TESTS_ADDER_H

#include "stand_in/unchanged.h"

/* An array whose words should all have one value. */
struct sum {
    CUdeviceptr block;
    size_t bytes;
    uint64_t value;
};

/* What the CPU driver's events say that it loses on the host: next to nothing, or a great deal. */
enum appetite { STREAMING, REREADING };

/* The launch names the block, one by one or in a buffer, or names only a word that points to it. */
enum naming { IN_ARGUMENTS, IN_A_BUFFER, THROUGH_MEMORY };

/* On a GPU this loads the kernel into the current context. It comes before the others. */
void adder_load(void);

struct sum sum_in(CUdeviceptr block, size_t bytes);
void sum_add(struct sum *sum, enum appetite appetite, enum naming naming, CUstream stream);

/* Waits for the context first. */
void check_sum(struct sum sum);

/* By the word of the driver behind the stand-in. */
size_t bytes_on_host(CUdeviceptr address, size_t bytes);

#endif
