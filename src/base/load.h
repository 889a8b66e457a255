/* Setting the library up: its tables, its lists of locks, its fork handlers and its hooks.
 *
 * That is done when it is loaded, or at its first use if that comes sooner, as it does from the
 * constructor of a library that the loader has put first. */
#ifndef TENURE_BASE_LOAD_H
#define TENURE_BASE_LOAD_H

#include <stdlib.h>

/* Defines a step of the set-up. Steps run in no certain order. None may wait for the loader, as
 * dlopen() and dladdr() do, since the loader may be waiting for the step. */
#define AT_LOAD(name)                                                                              \
    static void name(void);                                                                        \
    __attribute__((used, section("tenure_at_load"))) static void (*name##_step)(void) = name;      \
    static void name(void)

/* Runs the steps, unless that has been done. The options call it before they are first read, so
 * only code that can run before any option is read needs to. */
void load_ensure(void);

/* Defines a function that runs as the process exits, after every library's destructor, and so sees
 * their frees. The loader runs destructors from an exit handler, and a handler that is added
 * meanwhile runs next. `status` is the process's. */
#define AT_THE_END(name)                                                                           \
    static void name(int status, void *unused);                                                    \
    __attribute__((destructor)) static void name##_later(void) {                                   \
        if (on_exit(name, NULL))                                                                   \
            name(0, NULL);                                                                         \
    }                                                                                              \
    static void name(__attribute__((unused)) int status, __attribute__((unused)) void *unused)

#endif
