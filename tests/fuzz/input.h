/* A fuzz target's input, read as a series of choices. Past its end every choice is zero.
 *
 * Make one choice in a statement: compilers order the arguments of a call differently, and an input
 * must mean the same to all of them. */
#ifndef TENURE_TESTS_INPUT_H
#define TENURE_TESTS_INPUT_H

#include "scenarios/scenario.h"

/* Each target defines this. It starts with input_begin(), and leaves nothing allocated. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

void input_begin(const uint8_t *data, size_t size);
bool input_is_over(void);

/* Below `bound`, from as few bytes as that takes. */
uint64_t pick(uint64_t bound);
uint64_t pick_any(void);
/* False once the input is over, so make it the rare case. */
bool one_in(unsigned odds);
/* At or near a power of two, where arithmetic overflows; 2^64 stands for zero. */
uint64_t pick_edge(unsigned lowest_power);
#define PICK_FROM(array) ((array)[pick(COUNT_OF(array))])

/* Replaces, removes or inserts a few bytes, or cuts the text. `room` includes the zero. */
void damage(char *text, size_t room);

/* Runs the target on `count` random inputs of up to `longest` bytes. The test's argument may name
 * another seed, or a file that libFuzzer has saved, which is then the only input. */
void run_seeded(unsigned count, size_t longest);

#endif
