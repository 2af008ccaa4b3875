/* Opens a library with dlopen, and looks up its symbols. */
#include "base/library.h"

#include <dlfcn.h>

#include "base/phrases.h"

tutti_status tutti_library_load(const char *file, const struct tutti_symbol *symbols, size_t count,
                                struct tutti_error *error)
{
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (library == NULL) {
        return TUTTI_FAIL(error, TUTTI_ERROR_SYSTEM, "%s", dlerror());
    }
    for (size_t index = 0; index < count; index++) {
        void *address = dlsym(library, symbols[index].name);
        if (address == NULL) {
            return TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "%s " TUTTI_TOO_OLD ": it has no %s", file,
                              symbols[index].name);
        }
        memcpy(symbols[index].pointer, (const void *)&address, sizeof address);
    }
    return TUTTI_OK;
}
