/* Plays an allocation log through the allocator, in a loop that holds nothing but its calls. */
#ifndef TENURE_EXTENSION_REPLAY_H
#define TENURE_EXTENSION_REPLAY_H

#include <Python.h>

/* replay(sizes, slots, streams, slot_count, stream_count) returns the loop's nanoseconds. The
 * arguments are the fields of tenure._trace.rmm_log.Log. The peaks are reset before the first
 * event, and every block is freed after the last. */
PyObject *replay(PyObject *module, PyObject *arguments);

#endif
