/* Searches for an installed NCCL. */
#include "tools/validate/baseline.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

/* A shell command that prints candidate paths, one on each line. */
static const char search[] =
    "/sbin/ldconfig -p | sed -n 's/.*libnccl.so.2 .*=> //p'; "
    "cd / && python3 -c \"import nvidia.nccl as n; print(n.__path__[0] + '/lib/libnccl.so.2')\"";

static bool try_library(const char *name, char *path)
{
    void *library = dlopen(name, RTLD_LAZY | RTLD_LOCAL);
    struct link_map *map;
    if (library == NULL || dlsym(library, "tutti_version") != NULL ||
        dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) != 0) {
        return false;
    }
    snprintf(path, PATH_MAX, "%s", map->l_name);
    return true;
}

/* The loader may pick Tutti's own libnccl.so.2, which try_library rejects. */
void baseline_find(char *path)
{
    char name[PATH_MAX];
    bool is_found = try_library("libnccl.so.2", path);
    FILE *candidates = is_found ? NULL : popen(search, "r");
    if (candidates == NULL) {
        return;
    }
    while (!is_found && fgets(name, sizeof name, candidates) != NULL) {
        name[strcspn(name, "\n")] = '\0';
        is_found = try_library(name, path);
    }
    pclose(candidates);
}
