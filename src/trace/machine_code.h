/* Where an address in machine code comes from. */
#ifndef TENURE_TRACE_MACHINE_CODE_H
#define TENURE_TRACE_MACHINE_CODE_H

#include "base/util.h"

#include <limits.h>

struct binary {
    char path[PATH_MAX];
    char stamp[48];   /* "SIZE:TIME" */
    uintptr_t offset; /* of the address, as addr2line takes it */
};

/* False if the address is in no binary, or in Tenure's own. */
bool machine_code_locate(uintptr_t address, struct binary *binary);

/* An address in the stand-in, which is Tenure's own too. */
void machine_code_note_stand_in(uintptr_t address);

struct loaded_file {
    uintptr_t start, end;
    char name[64]; /* without its folder; empty for the program itself */
};

/* False if the address is in no binary. */
bool machine_code_find_file(uintptr_t address, struct loaded_file *file);

/* It allocates only for its callers. So does UCX's hook, which goes by the same name. */
#define CUDA_RUNTIME "CUDA runtime"

/* What people call the library with this path or file name, as "cuBLAS"; NULL if it is not known.
 */
const char *library_known_as(const char *path);

/* Whether the library of that name allocates for itself, and not for its caller's arrays. */
bool library_keeps_state(const char *name);

/* Whether a function that has no source line belongs to a CUDA runtime that was linked in. */
bool function_is_the_runtimes(const char *name);

/* Whether a binary or a source file is the system's or an installed package's. */
bool path_is_a_librarys(const char *path);

enum { MOST_LOOKED_UP = 256 };

/* `file` is NULL if the binary has no lines. */
typedef void source_found(size_t index, const char *function, const char *file, uint64_t line,
                          void *argument);

/* Runs addr2line, if there is one, on up to MOST_LOOKED_UP offsets. No lock is held. */
void machine_code_look_up(const char *path, const uint64_t *offsets, size_t count,
                          source_found *found, void *argument);

#endif
