/*
 * Detects calls that come from a real NCCL in this process.
 *
 * NCCL calls some of its own exported functions. If a program loads NCCL by its path while Tutti is
 * preloaded, those calls arrive here, with ids and handles that only NCCL understands. It is not
 * enough to see whether NCCL is mapped, since PyTorch maps its own copy and never calls it.
 */
#include "runtime/nccl/caller.h"

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>

#include "runtime/nccl/abi.h"

enum {
    CALL_SITE_LIMIT = 256
};

/* Call sites that were found harmless. Once it is full, no more are examined. */
static const void *_Atomic harmless[CALL_SITE_LIMIT];

/* The value of an entry in the dynamic section, or 0. The loader has relocated the addresses. */
static uintptr_t dynamic_entry(const struct link_map *object, Elf64_Sxword tag)
{
    const Elf64_Dyn *entry = object->l_ld;
    while (entry != NULL && entry->d_tag != DT_NULL && entry->d_tag != tag) {
        entry++;
    }
    return entry != NULL && entry->d_tag == tag ? entry->d_un.d_val : 0;
}

/* Whether a relocation in the table has bound a function that the object defines to `function`. */
static bool binds_own_symbol(const struct link_map *object, Elf64_Sxword table_tag,
                             Elf64_Sxword size_tag, size_t first, uintptr_t function)
{
    const Elf64_Sym *symbols = (const Elf64_Sym *)dynamic_entry(object, DT_SYMTAB);
    const Elf64_Rela *table = (const Elf64_Rela *)dynamic_entry(object, table_tag);
    size_t count = dynamic_entry(object, size_tag) / sizeof *table;
    for (size_t index = first; index < count && table != NULL && symbols != NULL; index++) {
        const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(table[index].r_info)];
        if (symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
            *(const uintptr_t *)(object->l_addr + table[index].r_offset) == function) {
            return true;
        }
    }
    return false;
}

/* Returns the path of the library that holds the call site if that library defines the function
 * too, and else NULL. It skips the relative relocations, which come first and name no symbol. */
static const char *find_second_library(uintptr_t function, const void *call_site)
{
    struct link_map *object = NULL;
    Dl_info info;
    if (dladdr1(call_site, &info, (void **)&object, RTLD_DL_LINKMAP) == 0 || object == NULL) {
        return NULL;
    }
    size_t relative = dynamic_entry(object, DT_RELACOUNT);
    return binds_own_symbol(object, DT_JMPREL, DT_PLTRELSZ, 0, function) ||
                   binds_own_symbol(object, DT_RELA, DT_RELASZ, relative, function)
               ? info.dli_fname
               : NULL;
}

tutti_status nccl_guard_caller(const char *name, void (*function)(void), const void *call_site)
{
    size_t free_slot = 0;
    for (; free_slot < CALL_SITE_LIMIT && harmless[free_slot] != NULL; free_slot++) {
        if (harmless[free_slot] == call_site) {
            return TUTTI_OK;
        }
    }
    if (free_slot == CALL_SITE_LIMIT) {
        return TUTTI_OK;
    }
    const char *path = find_second_library((uintptr_t)function, call_site);
    if (path != NULL) {
        return nccl_reject(TUTTI_ERROR_USAGE,
                           "a second NCCL is in use, and its call of its own %s has reached Tutti. "
                           "The two cannot share handles: load NCCL by the name libnccl.so.2, and "
                           "not by the path %s",
                           name, path);
    }
    /* If two threads take one slot, the loser's call site is examined again. */
    harmless[free_slot] = call_site;
    return TUTTI_OK;
}
