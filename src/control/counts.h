/* The process's counts, as a line of JSON. Writing one changes nothing and calls no driver. */
#ifndef TENURE_CONTROL_COUNTS_H
#define TENURE_CONTROL_COUNTS_H

#include "residency/neighbours.h"

#include <stdio.h>

/* The line of the summary file. */
void counts_print_summary(FILE *line);

/* The same with the process's state, its cards and its libraries. */
void counts_print_all(FILE *line);

/* Asks the driver for what that needs to know of a device. */
void counts_note_device(int device);

/* The device that has been noted with that name, or NO_DEVICE. */
int counts_find_device(const char *card_name);

/* In quotes. Bytes that are no UTF-8 are left for the reader to replace. */
void counts_print_text(FILE *line, const char *text);

/* Returns the text that `print` writes, for the caller to free; NULL for lack of memory. */
char *counts_capture(void (*print)(FILE *));

#endif
