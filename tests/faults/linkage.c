#include "faults/linkage.h"

#include "support/harness.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const struct link_map *library(void) {
    Dl_info info;
    struct link_map *map = NULL;
    CHECK(dladdr1(tenure_version(), &info, (void **)&map, RTLD_DL_LINKMAP));
    return map;
}

/* The loader has made addresses absolute. Zero if there is no such entry. */
static uintptr_t dynamic_entry(Elf64_Sxword tag) {
    const Elf64_Dyn *entry = library()->l_ld;
    while (entry->d_tag != DT_NULL && entry->d_tag != tag)
        entry++;
    return entry->d_un.d_val;
}

static void redirect_in(Elf64_Sxword table, Elf64_Sxword size, const char *name,
                        void *replacement) {
    const Elf64_Sym *symbols = (const Elf64_Sym *)dynamic_entry(DT_SYMTAB);
    const char *names = (const char *)dynamic_entry(DT_STRTAB);
    const Elf64_Rela *each = (const Elf64_Rela *)dynamic_entry(table);
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    for (size_t left = dynamic_entry(size) / sizeof *each; left; left--, each++) {
        if (strcmp(names + symbols[ELF64_R_SYM(each->r_info)].st_name, name) != 0)
            continue;
        uintptr_t slot = library()->l_addr + each->r_offset;
        CHECK_EQUAL(mprotect((void *)(slot - slot % page), page, PROT_READ | PROT_WRITE), 0);
        *(void **)slot = replacement;
    }
}

void redirect_import(const char *name, void *replacement) {
    redirect_in(DT_JMPREL, DT_PLTRELSZ, name, replacement);
    redirect_in(DT_RELA, DT_RELASZ, name, replacement); /* under -fno-plt */
}

/* Only the hash table knows where the symbols end: with the chain that starts last. */
static size_t symbol_count(void) {
    const uint32_t *header = (const uint32_t *)dynamic_entry(DT_GNU_HASH);
    CHECK(header);
    uint32_t bucket_count = header[0], first_hashed = header[1], filter_words = header[2];
    const uint32_t *buckets = (const uint32_t *)((const Elf64_Addr *)(header + 4) + filter_words);
    uint32_t last = first_hashed;
    for (uint32_t i = 0; i < bucket_count; i++)
        last = buckets[i] > last ? buckets[i] : last;
    while (!(buckets[bucket_count + last - first_hashed] & 1))
        last++;
    return (size_t)last + 1;
}

const char *export_at(size_t index) {
    const Elf64_Sym *symbols = (const Elf64_Sym *)dynamic_entry(DT_SYMTAB);
    for (const Elf64_Sym *each = symbols, *end = each + symbol_count(); each < end; each++)
        if (each->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(each->st_info) == STT_FUNC && !index--)
            return (const char *)dynamic_entry(DT_STRTAB) + each->st_name;
    return NULL;
}
