/* Libraries allocate without the GIL and under locks of their own, so taking it here could
 * deadlock, and would cost more than the allocation. But a thread's own frames stand still while it
 * is in C, and can simply be read. Their layout is no part of any ABI, so it is not assumed: each
 * field is found by looking for a value that Python has given for a known frame. */
#include "stack.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

enum { WORDS_SEARCHED = 12, CODE_WORDS = 24, LARGEST_CODE_HEADING = 512, TEXT_BYTES = 1024 };
/* A reference in a frame can have flags in its low bits. */
#define ADDRESS_BITS (~(uintptr_t)7)

typedef const uintptr_t *words;

/* Places in words, except the last. */
static struct {
    int in_thread, in_link; /* the innermost frame; `in_link` is -1 if the thread has it directly */
    int code, caller, instruction;
    int file, function;
    uintptr_t first_instruction;
} at;

static PyTypeObject *code_type;
static int (*line_at)(PyObject *code, int offset);
static char own_folder[TEXT_BYTES];

/* ---- Reading frames ------------------------------------------------------------------------- */

static PyObject *code_of(words frame) {
    PyObject *code = (PyObject *)(frame[at.code] & ADDRESS_BITS);
    return code && Py_IS_TYPE(code, code_type) ? code : NULL;
}

/* The interpreter puts frames of its own, with no code, between the others. */
static words skip_to_code(words frame) {
    while (frame && !code_of(frame))
        frame = (words)frame[at.caller];
    return frame;
}

static words first_frame(void) {
    words thread = (words)PyGILState_GetThisThreadState();
    words found = thread ? (words)thread[at.in_thread] : NULL;
    return found && at.in_link >= 0 ? (words)found[at.in_link] : found;
}

/* The outer frames' code has mostly left the cache. Asked for at once, the misses overlap. */
static void prefetch_code(words frame, size_t most) {
    for (; frame && most; most--, frame = (words)frame[at.caller]) {
        uintptr_t code = frame[at.code] & ADDRESS_BITS;
        __builtin_prefetch((void *)(code + sizeof(uintptr_t)));
        __builtin_prefetch((void *)(code + sizeof(uintptr_t) * (size_t)at.function));
    }
}

/* Code can be freed, and other code take its address, so its file and name count too. */
static size_t walk(uint64_t *restrict frames, size_t most) {
    size_t count = 0;
    words first = first_frame();
    prefetch_code(first, most);
    for (words frame = first; frame && count < most; frame = (words)frame[at.caller]) {
        words code = (words)code_of(frame);
        if (!code)
            continue;
        frames[count++] = frame[at.instruction] + code[at.file] * UINT64_C(0x9e3779b97f4a7c15) +
                          code[at.function] * UINT64_C(0xd6e8feb86659fd93);
    }
    return count;
}

/* As UTF-8, with the bytes of an undecodable path restored. Python's own encoder allocates. */
static const char *encode(PyObject *text, char *buffer) {
    unsigned char *end = (unsigned char *)buffer;
    Py_ssize_t length = PyUnicode_GetLength(text);
    for (Py_ssize_t i = 0; i < length && (char *)end + 4 < buffer + TEXT_BYTES; i++) {
        Py_UCS4 letter = PyUnicode_ReadChar(text, i);
        bool is_byte = letter < 0x80 || (letter >= 0xdc80 && letter <= 0xdcff);
        int more = is_byte ? 0 : 1 + (letter >= 0x800) + (letter >= 0x10000);
        *end++ = (unsigned char)(more ? 0xff80 >> more | letter >> 6 * more : letter);
        while (more--)
            *end++ = (unsigned char)(0x80 | (letter >> 6 * more & 0x3f));
    }
    *end = '\0';
    return buffer;
}

static void read_frame(size_t depth, tenure_frame *about) {
    static char file[TEXT_BYTES];
    static char function[TEXT_BYTES];
    words frame = skip_to_code(first_frame());
    for (size_t passed = 0; passed < depth; passed++)
        frame = skip_to_code((words)frame[at.caller]);
    PyObject *code = code_of(frame);
    encode((PyObject *)((words)code)[at.file], file);
    bool is_own = strncmp(file, own_folder, strlen(own_folder)) == 0;
    if ((is_own && depth > 0) || strcmp(file, "<shim>") == 0)
        return;
    /* One frame stands for the package, so that a report can tell a Buffer, which Python frees,
     * from a block that the script has asked the C API for. */
    if (is_own) {
        about->file = "<tenure>";
        return;
    }
    int line = line_at(code, (int)(frame[at.instruction] - (uintptr_t)code - at.first_instruction));
    about->file = file;
    about->function = encode((PyObject *)((words)code)[at.function], function);
    about->line = line > 0 ? (uint64_t)line : 0;
}

/* ---- Finding the layout --------------------------------------------------------------------- */

/* Any word may be tried as a pointer: the system refuses to put unreadable bytes into a pipe. */
static int probe[2];

static uintptr_t word_at(uintptr_t address, int place) {
    uintptr_t word = 0;
    bool readable = address && write(probe[1], (words)address + place, sizeof word) == sizeof word;
    return readable && read(probe[0], &word, sizeof word) == sizeof word ? word : 0;
}

static int find(uintptr_t address, int count, uintptr_t value) {
    for (int place = 0; value && place < count; place++)
        if ((word_at(address, place) & ADDRESS_BITS) == value)
            return place;
    return -1;
}

/* The object keeps the attribute alive. */
static uintptr_t attribute(uintptr_t object, const char *name) {
    PyObject *value = object ? PyObject_GetAttrString((PyObject *)object, name) : NULL;
    Py_XDECREF(value);
    return (uintptr_t)value;
}

struct sample {
    uintptr_t frame, code;
    uintptr_t offset; /* of its present instruction */
};

static struct sample take_sample(uintptr_t object) {
    struct sample sample = {.code = attribute(object, "f_code")};
    PyObject *offset = sample.code ? PyObject_GetAttrString((PyObject *)object, "f_lasti") : NULL;
    sample.offset = offset ? PyLong_AsSize_t(offset) : 0;
    Py_XDECREF(offset);
    /* After the object's heading and its caller. */
    for (int place = 3; offset && !sample.frame && place < WORDS_SEARCHED; place++)
        if ((at.code = find(word_at(object, place), WORDS_SEARCHED, sample.code)) >= 0)
            sample.frame = word_at(object, place);
    return sample;
}

static bool find_instruction(struct sample inner, struct sample outer) {
    for (at.instruction = 0; at.instruction < WORDS_SEARCHED; at.instruction++) {
        at.first_instruction = word_at(inner.frame, at.instruction) - inner.code - inner.offset;
        if (at.first_instruction < LARGEST_CODE_HEADING &&
            word_at(outer.frame, at.instruction) ==
                outer.code + at.first_instruction + outer.offset)
            return true;
    }
    return false;
}

static bool find_innermost(uintptr_t frame) {
    uintptr_t thread = (uintptr_t)PyGILState_GetThisThreadState();
    at.in_link = -1;
    if ((at.in_thread = find(thread, WORDS_SEARCHED, frame)) >= 0)
        return true;
    for (at.in_thread = 0; at.in_thread < WORDS_SEARCHED; at.in_thread++)
        if ((at.in_link = find(word_at(thread, at.in_thread), 2, frame)) >= 0)
            return true;
    return false;
}

static bool find_layout(PyObject *frame) {
    uintptr_t caller = attribute((uintptr_t)frame, "f_back");
    struct sample outer = take_sample(caller == (uintptr_t)Py_None ? 0 : caller);
    struct sample inner = take_sample((uintptr_t)frame);
    if (!inner.frame || !outer.frame)
        return false;
    code_type = Py_TYPE((PyObject *)inner.code);
    line_at = (int (*)(PyObject *, int))dlsym(RTLD_DEFAULT, "PyCode_Addr2Line");
    at.caller = find(inner.frame, WORDS_SEARCHED, outer.frame);
    at.file = find(inner.code, CODE_WORDS, attribute(inner.code, "co_filename"));
    at.function = find(inner.code, CODE_WORDS, attribute(inner.code, "co_qualname"));
    return line_at && at.caller >= 0 && at.file >= 0 && at.function >= 0 &&
           find_instruction(inner, outer) && find_innermost(inner.frame);
}

PyObject *follow_stacks(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *frame;
    PyObject *folder;
    if (!PyArg_ParseTuple(arguments, "OU", &frame, &folder))
        return NULL;
    if (pipe2(probe, O_CLOEXEC))
        return PyErr_SetFromErrno(PyExc_OSError);
    encode(folder, own_folder);
    bool found = find_layout(frame);
    close(probe[0]);
    close(probe[1]);
    if (found)
        tenure_trace_set_stack_source(walk, read_frame);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(found);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the type is the core's */
static size_t walk_nowhere(uint64_t *frames, size_t most) {
    (void)frames, (void)most;
    return 0;
}

PyObject *end_stacks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    WITHOUT_GIL(tenure_trace_mark("exit"));
    return none_or_raise(tenure_trace_set_stack_source(walk_nowhere, read_frame));
}
