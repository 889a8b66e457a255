#include "trace/machine_code.h"

#include "base/libraries.h"
#include "base/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* Keeps forks out while the pipe's writing end is open. A child that inherited it would keep the
 * answers from ending for as long as it lived. */
STATIC_LOCK(writing_end_lock, LOCK_PIPE)

static _Atomic uintptr_t in_stand_in;

void machine_code_note_stand_in(uintptr_t address) {
    store_relaxed(&in_stand_in, address);
}

struct search {
    uintptr_t address;
    struct binary *binary;
    bool found;
};

static bool holds(const struct dl_phdr_info *info, uintptr_t address) {
    for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum;
         part++)
        if (part->p_type == PT_LOAD && address - info->dlpi_addr - part->p_vaddr < part->p_memsz)
            return true;
    return false;
}

static int try_binary(struct dl_phdr_info *info, size_t size, void *argument) {
    (void)size;
    struct search *search = argument;
    if (!holds(info, search->address))
        return 0;
    search->binary->offset = search->address - info->dlpi_addr;
    search->found =
        !holds(info, (uintptr_t)try_binary) && !holds(info, load_relaxed(&in_stand_in)) &&
        realpath(*info->dlpi_name ? info->dlpi_name : "/proc/self/exe", search->binary->path);
    return 1;
}

bool machine_code_locate(uintptr_t address, struct binary *binary) {
    struct search search = {address, binary, false};
    struct stat about;
    libraries_walk(try_binary, &search);
    if (!search.found || stat(binary->path, &about))
        return false;
    (void)snprintf(binary->stamp, sizeof binary->stamp, "%jd:%jd", (intmax_t)about.st_size,
                   (intmax_t)about.st_mtime);
    return true;
}

struct extent_search {
    uintptr_t address;
    struct loaded_file *file;
};

static int try_extent(struct dl_phdr_info *info, size_t size, void *argument) {
    (void)size;
    struct extent_search *search = argument;
    struct loaded_file *file = search->file;
    if (!holds(info, search->address))
        return 0;
    *file = (struct loaded_file){.start = UINTPTR_MAX};
    for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum;
         part++) {
        if (part->p_type != PT_LOAD)
            continue;
        file->start = smaller(file->start, info->dlpi_addr + part->p_vaddr);
        file->end = larger(file->end, info->dlpi_addr + part->p_vaddr + part->p_memsz);
    }
    (void)snprintf(file->name, sizeof file->name, "%s", basename(info->dlpi_name));
    return 1;
}

bool machine_code_find_file(uintptr_t address, struct loaded_file *file) {
    return libraries_walk(try_extent, &(struct extent_search){address, file}) > 0;
}

static const struct {
    const char *start, *name;
} known[] = {{"libcudart", CUDA_RUNTIME}, {"libucm", CUDA_RUNTIME},   {"libcublas", "cuBLAS"},
             {"libcudnn", "cuDNN"},       {"libcufft", "cuFFT"},      {"libcusolver", "cuSOLVER"},
             {"libcusparse", "cuSPARSE"}, {"libcurand", "cuRAND"},    {"libcutensor", "cuTENSOR"},
             {"libnccl", "NCCL"},         {"libnpp", "NPP"},          {"libnvjpeg", "nvJPEG"},
             {"libnvinfer", "TensorRT"},  {"xla_cuda_plugin", "XLA"}, {"libc10_cuda", "libtorch"},
             {"libtorch", "libtorch"}};

const char *library_known_as(const char *path) {
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (strncmp(basename(path), known[i].start, strlen(known[i].start)) == 0)
            return known[i].name;
    return NULL;
}

bool library_keeps_state(const char *name) {
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (strcmp(name, known[i].name) == 0)
            return strcmp(name, "XLA") != 0;
    return false;
}

/* Its inner functions have made-up names, and its public ones are "cuda" and a capital. */
bool function_is_the_runtimes(const char *name) {
    return strncmp(name, "libcudart_static_", strlen("libcudart_static_")) == 0 ||
           strncmp(name, "__cudart", strlen("__cudart")) == 0 ||
           (strncmp(name, "cuda", strlen("cuda")) == 0 && name[4] >= 'A' && name[4] <= 'Z');
}

bool path_is_a_librarys(const char *path) {
    if (strstr(basename(path), ".so") && library_known_as(path))
        return true;
    static const char *const starts[] = {"/lib/",         "/lib64/",         "/usr/lib",
                                         "/usr/include/", "/usr/local/cuda", "/usr/local/lib",
                                         "<frozen ",      "<tenure>"};
    static const char *const parts[] = {"/site-packages/", "/dist-packages/", "/lib/python3"};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (strncmp(path, starts[i], strlen(starts[i])) == 0)
            return true;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (strstr(path, parts[i]))
            return true;
    return false;
}

/* With no environment, so that it neither preloads the program's libraries nor asks a server. */
static pid_t start_addr2line(const char *path, const uint64_t *offsets, size_t count, int output) {
    enum { OPTIONS = 3 };
    char numbers[MOST_LOOKED_UP][sizeof "ffffffffffffffff"];
    char *arguments[OPTIONS + MOST_LOOKED_UP + 1] = {"addr2line", "-aCfie", (char *)path};
    for (size_t i = 0; i < count; i++)
        (void)snprintf(arguments[OPTIONS + i] = numbers[i], sizeof *numbers, "%" PRIx64,
                       offsets[i]);
    posix_spawn_file_actions_t actions;
    if (posix_spawn_file_actions_init(&actions))
        return 0;
    pid_t child;
    if (posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO) ||
        posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0) ||
        posix_spawnp(&child, *arguments, &actions, NULL, arguments, (char *[]){NULL}))
        child = 0;
    posix_spawn_file_actions_destroy(&actions);
    return child;
}

struct line {
    char *text;
    size_t capacity;
};

static bool read_line(FILE *output, struct line *line) {
    ssize_t length = getline(&line->text, &line->capacity, output);
    if (length > 0)
        line->text[length - 1] = '\0';
    return length > 0;
}

/* Each address is followed by a function and a FILE:LINE, and again for each function that it was
 * inlined into. The answer is the first that is not in a library's header. */
static void read_answers(FILE *output, size_t count, source_found *found, void *argument) {
    struct line function = {0};
    struct line source = {0};
    size_t seen = 0;
    for (bool answered = true; read_line(output, &function);) {
        if (strncmp(function.text, "0x", 2) == 0) {
            answered = ++seen > count;
            continue;
        }
        if (!read_line(output, &source))
            break;
        char *colon = strrchr(source.text, ':');
        if (answered || !colon || *function.text == '?')
            continue;
        *colon = '\0';
        uint64_t line = strtoull(colon + 1, NULL, 10);
        found(seen - 1, function.text, line ? source.text : NULL, line, argument);
        answered = !path_is_a_librarys(source.text);
    }
    free(function.text);
    free(source.text);
}

void machine_code_look_up(const char *path, const uint64_t *offsets, size_t count,
                          source_found *found, void *argument) {
    int ends[2];
    lock_acquire(&writing_end_lock);
    bool piped = pipe2(ends, O_CLOEXEC) == 0;
    pid_t child = piped ? start_addr2line(path, offsets, count, ends[1]) : 0;
    if (piped)
        close(ends[1]);
    lock_release(&writing_end_lock);
    if (!piped)
        return;
    FILE *output = child ? fdopen(ends[0], "r") : NULL;
    if (output) {
        read_answers(output, count, found, argument);
        (void)fclose(output);
    } else {
        close(ends[0]);
    }
    while (child && waitpid(child, NULL, 0) < 0 && errno == EINTR) {
    }
}
