/* Block: one of Tenure's blocks, which is freed when its last reference goes. */
#ifndef TENURE_EXTENSION_BLOCK_H
#define TENURE_EXTENSION_BLOCK_H

#include "error.h"

/* Adds the type, and the functions that make one. Returns -1 with an exception set if it fails. */
int block_add_to(PyObject *module);

#endif
