/* A library whose last freed blocks are lodged on the host, and the link that orders it. */
#ifndef TENURE_TESTS_LODGER_H
#define TENURE_TESTS_LODGER_H

#include "stand_in/control_link.h"
#include "stand_in/unchanged.h"

#define ARRAY (8 * MIB)

extern tenure_owner library;
extern FILE *control;

void set_up(void);

/* These ask through the control socket. */
uint64_t number_in(const char *order, const char *key);
uint64_t trim(void);
uint64_t lodged(void);
void fall_idle(void);
void await_their_end(void);

void *written(void *block, size_t bytes, uint8_t value);
void *array(size_t bytes, uint8_t value);
void *dropped(void *block);

/* An array of OLD bytes that has been dropped, and then taken by a trim. */
void *lodged_array(void);

void check_usable(void *block, size_t bytes, uint8_t value);

#endif
