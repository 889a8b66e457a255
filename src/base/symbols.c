#include "base/symbols.h"

#include <dlfcn.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

struct symbols {
    uintptr_t base;
    ElfW(Sym) * first, *end;
    const char *names;
    size_t name_bytes;
    int protection; /* of the segment that holds them */
};

/* Linkers put the names after the symbols. What else lies between is no symbol that the loader
 * knows, and is passed over for that. */
static struct symbols find_symbols(const struct link_map *map) {
    struct symbols symbols = {.base = map->l_addr};
    for (const ElfW(Dyn) *entry = map->l_ld; entry->d_tag != DT_NULL; entry++) {
        /* The loader relocates these only if it can write to them. */
        uintptr_t address = entry->d_un.d_ptr + (entry->d_un.d_ptr < map->l_addr ? map->l_addr : 0);
        if (entry->d_tag == DT_SYMTAB)
            symbols.first = (ElfW(Sym) *)address;
        else if (entry->d_tag == DT_STRTAB)
            symbols.names = (const char *)address;
        else if (entry->d_tag == DT_STRSZ)
            symbols.name_bytes = entry->d_un.d_val;
    }
    return symbols;
}

static int find_segment(struct dl_phdr_info *library, size_t size, void *argument) {
    (void)size;
    struct symbols *symbols = argument;
    uintptr_t first = (uintptr_t)symbols->first, names = (uintptr_t)symbols->names;
    for (int i = 0; library->dlpi_addr == symbols->base && i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        uintptr_t start = symbols->base + segment->p_vaddr, end = start + segment->p_filesz;
        if (segment->p_type != PT_LOAD || first < start || first >= end)
            continue;
        size_t count = ((first < names && names < end ? names : end) - first) / sizeof(ElfW(Sym));
        symbols->end = &symbols->first[count];
        symbols->protection = PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) |
                              (segment->p_flags & PF_X ? PROT_EXEC : 0);
        return 1;
    }
    return 0;
}

static int protect(const struct symbols *symbols, int protection) {
    uintptr_t start = (uintptr_t)symbols->first & -(uintptr_t)getpagesize();
    return mprotect((void *)start, (uintptr_t)symbols->end - start, protection);
}

bool symbols_redirect(void *library, library_walk *walk, symbol_choice *choose, void *argument) {
    struct link_map *map;
    if (!library || dlinfo(library, RTLD_DI_LINKMAP, (void *)&map))
        return false;
    struct symbols symbols = find_symbols(map);
    if (!walk(find_segment, &symbols) || protect(&symbols, symbols.protection | PROT_WRITE))
        return false;
    for (ElfW(Sym) *each = symbols.first; each < symbols.end; each++) {
        if (ELF64_ST_TYPE(each->st_info) != STT_FUNC || each->st_shndx == SHN_UNDEF ||
            each->st_name >= symbols.name_bytes)
            continue;
        void *own = (void *)(symbols.base + each->st_value);
        uintptr_t chosen = (uintptr_t)choose(symbols.names + each->st_name, own, argument);
        if (chosen)
            each->st_value = chosen - symbols.base;
    }
    protect(&symbols, symbols.protection);
    return true;
}
