#include "tools/proof/rival.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>

static const char ask_python[] = "python3 -I -c \"import nvidia.nccl as n; print(*n.__path__, "
                                 "end='/lib/libnccl.so.2')\" 2>/dev/null";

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

void rival_find(char *path)
{
    char name[PATH_MAX];
    FILE *python = try_library("libnccl.so.2", path) ? NULL : popen(ask_python, "r");
    if (python == NULL) {
        return;
    }
    if (fgets(name, sizeof name, python) != NULL) {
        try_library(name, path);
    }
    pclose(python);
}
