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
    struct {
        const ElfW(Rela) * first;
        size_t bytes;
    } uses[2]; /* the relocations of calls, and the others */
    const ElfW(Phdr) * segments;
    int segment_count;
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
        else if (entry->d_tag == DT_JMPREL || entry->d_tag == DT_RELA)
            symbols.uses[entry->d_tag == DT_RELA].first = (const ElfW(Rela) *)address;
        else if (entry->d_tag == DT_PLTRELSZ || entry->d_tag == DT_RELASZ)
            symbols.uses[entry->d_tag == DT_RELASZ].bytes = entry->d_un.d_val;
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
        symbols->segments = library->dlpi_phdr;
        symbols->segment_count = library->dlpi_phnum;
        symbols->protection = PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) |
                              (segment->p_flags & PF_X ? PROT_EXEC : 0);
        return 1;
    }
    return 0;
}

static bool read_library(void *library, library_walk *walk, struct symbols *symbols) {
    struct link_map *map;
    if (!library || dlinfo(library, RTLD_DI_LINKMAP, (void *)&map))
        return false;
    *symbols = find_symbols(map);
    return walk(find_segment, symbols) > 0;
}

static int protect(const struct symbols *symbols, int protection) {
    uintptr_t start = (uintptr_t)symbols->first & -(uintptr_t)getpagesize();
    return mprotect((void *)start, (uintptr_t)symbols->end - start, protection);
}

bool symbols_redirect(void *library, library_walk *walk, symbol_choice *choose, void *argument) {
    struct symbols symbols;
    if (!read_library(library, walk, &symbols) ||
        protect(&symbols, symbols.protection | PROT_WRITE))
        return false;
    for (ElfW(Sym) *each = symbols.first; each < symbols.end; each++) {
        if (ELF64_ST_TYPE(each->st_info) != STT_FUNC || each->st_shndx == SHN_UNDEF ||
            each->st_name >= symbols.name_bytes)
            continue;
        void *own = (void *)(symbols.base + each->st_value);
        uintptr_t chosen = (uintptr_t)choose(symbols.names + each->st_name, own, argument);
        if (chosen) /* whoever finds it must also see what `choose` has stored */
            __atomic_store_n(&each->st_value, chosen - symbols.base, __ATOMIC_RELEASE);
    }
    protect(&symbols, symbols.protection);
    return true;
}

/* The loader makes only the whole pages of PT_GNU_RELRO read-only. */
static void write_slot(const struct symbols *symbols, void **slot, void *function) {
    uintptr_t address = (uintptr_t)slot, page_mask = -(uintptr_t)getpagesize();
    bool writable = false, sealed = false;
    for (int i = 0; i < symbols->segment_count; i++) {
        const ElfW(Phdr) *segment = &symbols->segments[i];
        uintptr_t start = symbols->base + segment->p_vaddr, end = start + segment->p_memsz;
        if (segment->p_type == PT_LOAD && address >= start && address < end)
            writable = (segment->p_flags & (PF_W | PF_X)) == PF_W;
        else if (segment->p_type == PT_GNU_RELRO)
            sealed = address >= (start & page_mask) && address < (end & page_mask);
    }
    void *page = (void *)(address & page_mask);
    if (!writable || (sealed && mprotect(page, 1, PROT_READ | PROT_WRITE)))
        return;
    __atomic_store_n(slot, function, __ATOMIC_RELEASE);
    if (sealed)
        mprotect(page, 1, PROT_READ);
}

void symbols_rebind(void *library, library_walk *walk, symbol_choice *choose, void *argument) {
    struct symbols symbols;
    if (!read_library(library, walk, &symbols))
        return;
    for (size_t table = 0; table < 2; table++) {
        for (size_t i = 0; i < symbols.uses[table].bytes / sizeof(ElfW(Rela)); i++) {
            const ElfW(Rela) *use = &symbols.uses[table].first[i];
            const ElfW(Sym) *symbol = &symbols.first[ELF64_R_SYM(use->r_info)];
            void **slot = (void **)(symbols.base + use->r_offset);
            if (!symbol->st_name || symbol->st_shndx != SHN_UNDEF || use->r_offset % sizeof *slot)
                continue;
            void *chosen = choose(symbols.names + symbol->st_name,
                                  __atomic_load_n(slot, __ATOMIC_RELAXED), argument);
            if (chosen)
                write_slot(&symbols, slot, chosen);
        }
    }
}
