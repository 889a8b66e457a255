/* Gives the core's trace the Python lines that calls come from. */
#ifndef TENURE_EXTENSION_STACK_H
#define TENURE_EXTENSION_STACK_H

#include "error.h"

/* Takes the calling frame, and the folder whose frames are left out. The caller is a nested
 * function, called directly by another. Returns False if this Python's frames cannot be read. */
PyObject *follow_stacks(PyObject *module, PyObject *arguments);

/* Marks the program's end in the trace, and stops reading frames before Python frees them. */
PyObject *end_stacks(PyObject *module, PyObject *arguments);

#endif
