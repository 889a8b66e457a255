#include "trace/sites.h"

#include "base/call_stack.h"
#include "base/map.h"
#include "base/thread.h"
#include "trace/file.h"
#include "trace/machine_code.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_FRAMES = 256, TEXT_PIECE = 16, LONGEST_TEXT = 4096, LONGEST_SHOWN = 120 };
enum { FRAMES_OUTLINED = 3, SHALLOW_FRAMES = 6 };
enum place_flags { IN_A_LIBRARY = 1, NOT_LOOKED_UP = 2 };

/* What a number stands for. Each sort is numbered on its own. */
union site {
    char *text;
    struct place {
        uint64_t line; /* or the offset in its binary */
        uint32_t file, function;
        uint8_t flags;
        bool tried; /* to look it up */
    } place;
    struct {
        uint32_t place, caller;
    } stack;
};

enum sort { TEXT, PLACE, STACK, SORTS, WHOLE_STACK };

DEFINE_LOCK(trace_lock, LOCK_TRACE)

static struct {
    union site *sites;
    uint32_t count, capacity;
} lists[SORTS];

/* Numbers by a hash of what they stand for. */
static struct map numbers;
static uint64_t text_records;

static tenure_stack_walker walk_interpreter;
static tenure_frame_reader read_interpreter;
static uint32_t last_interpreted;

static _Thread_local pid_t thread_id;
static _Thread_local bool is_programs_thread;

void sites_set_source(tenure_stack_walker walk, tenure_frame_reader read) {
    walk_interpreter = walk;
    read_interpreter = read;
}

static union site *site_at(enum sort sort, uint32_t number) {
    static union site none;
    return number ? &lists[sort].sites[number - 1] : &none;
}

static const char *text_at(uint32_t number) {
    return number ? site_at(TEXT, number)->text : "";
}

static uint64_t key_for(enum sort sort) {
    return sites_mix(sort + 1, 0);
}

static bool recall(uint64_t key, uint32_t *number) {
    const uint64_t *known = map_find(&numbers, key | 1);
    *number = known ? (uint32_t)*known : 0;
    return known;
}

static uint32_t remember(uint64_t key, uint32_t number) {
    uint64_t *entry = map_add(&numbers, key | 1);
    if (entry)
        *entry = number;
    return number;
}

static uint32_t add(enum sort sort, uint64_t key, union site site) {
    if (lists[sort].count == lists[sort].capacity) {
        uint32_t capacity = 2 * lists[sort].capacity + 63; /* so that it ends on the last number */
        union site *sites = capacity > lists[sort].count
                                ? realloc(lists[sort].sites, capacity * sizeof site)
                                : NULL;
        if (!sites)
            return 0;
        lists[sort].sites = sites;
        lists[sort].capacity = capacity;
    }
    lists[sort].sites[lists[sort].count++] = site;
    return remember(key, lists[sort].count);
}

static void write_text(const char *text) {
    size_t length = strlen(text);
    for (size_t done = 0; done <= length; done += TEXT_PIECE) {
        uint64_t piece[2] = {0};
        size_t used = smaller(length - done, TEXT_PIECE);
        memcpy(piece, text + done, used);
        file_add((struct record){RECORD_TEXT, 0, used, piece[0], (uint32_t)piece[1],
                                 (uint32_t)(piece[1] >> 32)});
    }
}

uint32_t sites_text(const char *text) {
    size_t length = text ? strnlen(text, LONGEST_TEXT) : 0;
    uint64_t key = key_for(TEXT);
    for (size_t i = 0; i < length; i++)
        key = sites_mix(key, (unsigned char)text[i]);
    uint32_t number = 0;
    if (!length || recall(key, &number))
        return number;
    char *copy = strndup(text, length);
    if (!copy || !(number = add(TEXT, key, (union site){.text = copy}))) {
        free(copy);
        return 0;
    }
    write_text(copy);
    text_records += length / TEXT_PIECE + 1;
    return number;
}

/* ---- Places and stacks ---------------------------------------------------------------------- */

static struct place make_place(const char *file, const char *function, uint64_t line) {
    struct place place = {line, sites_text(file), .flags = path_is_a_librarys(file)};
    place.function = sites_text(function);
    return place;
}

static void write_place(uint32_t number) {
    struct place place = site_at(PLACE, number)->place;
    file_add(
        (struct record){RECORD_PLACE, place.flags, number, place.line, place.file, place.function});
}

static uint32_t add_place(uint64_t key, struct place place) {
    uint32_t number = add(PLACE, key, (union site){.place = place});
    if (number)
        write_place(number);
    return number;
}

/* Zero for a frame that is left out. */
static uint32_t place_of(uint64_t frame, size_t depth, bool interpreted) {
    uint64_t key = sites_mix(key_for(PLACE), frame);
    uint32_t number;
    if (recall(key, &number))
        return number;
    if (interpreted) {
        tenure_frame about = {.size = sizeof about};
        read_interpreter(depth, &about);
        return about.file ? add_place(key, make_place(about.file, about.function, about.line))
                          : remember(key, 0);
    }
    static struct binary binary;
    if (!machine_code_locate(frame - 1, &binary)) /* in the call, and not after it */
        return remember(key, 0);
    struct place place = make_place(binary.path, binary.stamp, binary.offset);
    place.flags |= NOT_LOOKED_UP;
    return add_place(key, place);
}

static void write_stack(uint32_t number) {
    const union site *site = site_at(STACK, number);
    file_add((struct record){RECORD_STACK, .c = site->stack.place, .d = site->stack.caller});
}

static uint32_t push(uint32_t caller, uint32_t place) {
    uint64_t key = sites_mix(key_for(STACK), (uint64_t)caller << 32 | place);
    uint32_t number = caller;
    if (!place || recall(key, &number))
        return number;
    if ((number = add(STACK, key, (union site){.stack = {place, caller}})))
        write_stack(number);
    return number;
}

/* Each step of a hash waits for the last, so the even and the odd frames have one each. */
static uint64_t key_of_frames(const uint64_t *frames, size_t count) {
    uint64_t even = key_for(WHOLE_STACK);
    uint64_t odd = sites_mix(even, count);
    for (size_t depth = 0; depth + 1 < count; depth += 2) {
        even = sites_mix(even, frames[depth]);
        odd = sites_mix(odd, frames[depth + 1]);
    }
    return sites_mix(count % 2 ? sites_mix(even, frames[count - 1]) : even, odd);
}

static uint32_t stack_of(const uint64_t *frames, size_t count, bool interpreted) {
    uint64_t key = key_of_frames(frames, count);
    uint32_t stack;
    if (recall(key, &stack))
        return stack;
    for (size_t depth = count; depth--;)
        stack = push(stack, place_of(frames[depth], depth, interpreted));
    return remember(key, stack);
}

/* A library's own thread, as in a backward pass, works for the line that was seen last. */
static uint32_t borrow_stack(void) {
    uint32_t place;
    if (!recall(key_for(PLACE), &place))
        place = add_place(key_for(PLACE), (struct place){.function = sites_text("(another thread)"),
                                                         .flags = IN_A_LIBRARY});
    return last_interpreted ? push(last_interpreted, place) : 0;
}

void sites_load_unwinder(void) {
    void *address;
    call_stack(&address, 1);
}

static uint32_t present_stack(void) {
    uint64_t frames[MOST_FRAMES];
    size_t count = walk_interpreter ? walk_interpreter(frames, MOST_FRAMES) : 0;
    if (count)
        return last_interpreted = stack_of(frames, smaller(count, MOST_FRAMES), true);
    if (walk_interpreter && !is_programs_thread)
        return borrow_stack();

    /* Unwinding is slow. */
    void *addresses[MOST_FRAMES];
    lock_release(&trace_lock);
    count = (size_t)call_stack(addresses, MOST_FRAMES);
    for (size_t depth = 0; depth < count; depth++)
        frames[depth] = (uintptr_t)addresses[depth];
    lock_acquire(&trace_lock);
    return stack_of(frames, count, false);
}

struct call sites_call(CUstream stream, enum errand errand) {
    if (errand != AS_BEFORE)
        is_programs_thread = errand == FOR_THE_PROGRAM;
    if (!thread_id)
        thread_id = thread_own_id();
    return (struct call){(uintptr_t)stream, (uint32_t)thread_id, present_stack()};
}

struct call sites_call_if_shallow(CUstream stream) {
    uint64_t frames[SHALLOW_FRAMES];
    if (!thread_id || !walk_interpreter ||
        walk_interpreter(frames, SHALLOW_FRAMES) < SHALLOW_FRAMES)
        return sites_call(stream, AS_BEFORE);
    return (struct call){(uintptr_t)stream, (uint32_t)thread_id, 0};
}

uint32_t sites_stack_count(void) {
    return lists[STACK].count;
}

/* ---- Beginning again ------------------------------------------------------------------------ */

void sites_restate(void) {
    for (uint32_t number = 1; number <= lists[TEXT].count; number++)
        write_text(text_at(number));
    for (uint32_t number = 1; number <= lists[PLACE].count; number++)
        write_place(number);
    for (uint32_t number = 1; number <= lists[STACK].count; number++)
        write_stack(number);
}

uint64_t sites_records(void) {
    return text_records + lists[PLACE].count + lists[STACK].count;
}

void sites_forget(void) {
    for (uint32_t number = 1; number <= lists[TEXT].count; number++)
        free(site_at(TEXT, number)->text);
    for (int sort = 0; sort < SORTS; sort++)
        lists[sort].count = 0;
    map_clear(&numbers);
    text_records = 0;
    last_interpreted = 0;
    thread_id = 0;
}

/* ---- Lines for people ----------------------------------------------------------------------- */

struct batch {
    uint32_t binary; /* its path, as a text */
    size_t count;
    uint32_t places[MOST_LOOKED_UP];
    uint64_t offsets[MOST_LOOKED_UP];
};

static void refine(size_t index, const char *function, const char *file, uint64_t line,
                   void *argument) {
    const struct batch *batch = argument;
    lock_acquire(&trace_lock);
    struct place place = make_place(file ? file : text_at(batch->binary), function, line);
    if (!file && function_is_the_runtimes(function))
        place.flags |= IN_A_LIBRARY;
    site_at(PLACE, batch->places[index])->place = place;
    write_place(batch->places[index]);
    lock_release(&trace_lock);
}

/* Returns the binary's path, or NULL if nothing is left. */
static const char *gather(struct batch *batch) {
    lock_acquire(&trace_lock);
    batch->count = 0;
    for (uint32_t number = 1; number <= lists[PLACE].count; number++) {
        struct place *place = &site_at(PLACE, number)->place;
        if (place->flags != NOT_LOOKED_UP || place->tried || batch->count == MOST_LOOKED_UP ||
            (batch->count && place->file != batch->binary))
            continue;
        place->tried = true;
        batch->binary = place->file;
        batch->places[batch->count] = number;
        batch->offsets[batch->count++] = place->line;
    }
    const char *path = batch->count ? text_at(batch->binary) : NULL;
    lock_release(&trace_lock);
    return path;
}

void sites_look_up(void) {
    PUT_OFF_CANCELLING();
    struct batch batch;
    for (const char *path; (path = gather(&batch));)
        machine_code_look_up(path, batch.offsets, batch.count, refine, &batch);
}

static struct place place_in(uint32_t stack) {
    return site_at(PLACE, site_at(STACK, stack)->stack.place)->place;
}

static uint32_t caller_of(uint32_t stack) {
    return site_at(STACK, stack)->stack.caller;
}

uint64_t sites_lines_key(uint32_t stack) {
    uint64_t key = 0;
    for (; stack; stack = caller_of(stack))
        key = sites_mix(sites_mix(key, place_in(stack).file), place_in(stack).line);
    return key | 1;
}

/* The stack up to its innermost frame that is in no library, or else all of it. */
static uint32_t users_part(uint32_t innermost) {
    uint32_t stack = innermost;
    while (stack && place_in(stack).flags & IN_A_LIBRARY)
        stack = caller_of(stack);
    return stack ? stack : innermost;
}

/* Its end is what tells a long path from others. Nothing in it may steer a terminal. */
static void append_text(const char *text) {
    size_t cut = excess(strlen(text), LONGEST_SHOWN);
    error_append("%s", cut ? "..." : "");
    for (const unsigned char *each = (const unsigned char *)text + cut; *each; each++) {
        bool control = *each < ' ' || *each == 0x7f || (*each == 0xc2 && each[1] < 0xa0);
        error_append("%c", control ? '?' : *each);
    }
}

static void append_place(struct place place, bool with_folder) {
    append_text(with_folder ? text_at(place.file) : basename(text_at(place.file)));
    if (!place.file) {
        error_append("an unknown line");
    } else if (place.flags & NOT_LOOKED_UP) {
        error_append("+%#" PRIx64, place.line);
    } else {
        if (place.line)
            error_append(":%" PRIu64, place.line);
        error_append(" in ");
        append_text(text_at(place.function));
    }
}

void sites_append_line(uint32_t stack) {
    append_place(place_in(users_part(stack)), true);
}

static bool has_a_line(struct place place) {
    return place.line && !(place.flags & NOT_LOOKED_UP);
}

/* Functions such as `Module._call_impl`, and decorators' wrappers, only pass a call on. */
static bool is_plumbing(struct place place) {
    const char *name = text_at(place.function);
    return *name == '_' || strstr(name, "._") || strstr(name, "<locals>");
}

void sites_append_outline(uint32_t stack) {
    /* From the inside out: the library's frames that say most, the user's line, and its callers. */
    struct place shown[FRAMES_OUTLINED];
    size_t count = 0;
    uint32_t users = users_part(stack);
    for (; stack != users && count < FRAMES_OUTLINED - 1; stack = caller_of(stack))
        if (has_a_line(place_in(stack)) && !(count && is_plumbing(place_in(stack))))
            shown[count++] = place_in(stack);
    size_t users_index = count;
    shown[count++] = place_in(users);
    for (stack = caller_of(users); stack && count < FRAMES_OUTLINED; stack = caller_of(stack)) {
        struct place place = place_in(stack);
        bool repeats = place.file == shown[count - 1].file && place.line == shown[count - 1].line;
        if (has_a_line(place) && !(place.flags & IN_A_LIBRARY) && !repeats)
            shown[count++] = place;
    }
    while (count--) {
        append_place(shown[count], count == users_index);
        error_append("%s", count ? " > " : "");
    }
}
