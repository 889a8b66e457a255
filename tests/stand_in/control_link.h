/* A link to a process's control socket. */
#ifndef TENURE_TESTS_CONTROL_LINK_H
#define TENURE_TESTS_CONTROL_LINK_H

#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

/* Has processes lend to each other on one simulated card. It comes before any is started. */
void share_a_card(const char *size);

FILE *connect_to(pid_t process);

/* The answer lasts until the next call. */
const char *ask(FILE *link, const char *order);

bool is_paused(FILE *link);

#endif
