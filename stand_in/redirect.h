/* Leading libraries that open the real driver by its path to the stand-in all the same. */
#ifndef TENURE_STAND_IN_REDIRECT_H
#define TENURE_STAND_IN_REDIRECT_H

/* Rewrites this process's copy of the driver's symbol table, so that the loader answers with the
 * stand-in's function for each name that both have. No code changes, and neither does what the
 * driver's cuGetProcAddress answers. Whoever needs the driver's own must have asked before.
 * Fails if the system forbids the writing. */
_Bool redirect_symbols(void *driver, void *stand_in);

#endif
