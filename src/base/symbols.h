/* Changing what the loader answers for a library's functions. The stand-in has this file too.
 *
 * It rewrites this process's copy of the library's symbol table. No code changes, and whoever has
 * looked a function up before keeps the library's own. */
#ifndef TENURE_BASE_SYMBOLS_H
#define TENURE_BASE_SYMBOLS_H

#include <link.h>
#include <stdbool.h>

/* Gives the function that is to stand for the library's `own`, or NULL to leave that. It may also
 * be asked about a few names that are no symbols, after all that are. */
typedef void *symbol_choice(const char *name, void *own, void *argument);

/* dl_iterate_phdr(), or a function that calls it. */
typedef int library_walk(int (*visit)(struct dl_phdr_info *, size_t, void *), void *argument);

/* `library` is from dlopen(). Fails if the system forbids the writing. One thread calls it at a
 * time. */
bool symbols_redirect(void *library, library_walk *walk, symbol_choice *choose, void *argument);

/* Changes where the calls go that `library` makes to other libraries. `choose` gets what each name
 * is bound to now. One thread calls it at a time. */
void symbols_rebind(void *library, library_walk *walk, symbol_choice *choose, void *argument);

#endif
