/* usage: load_by_path LIBRARY CASE
 * Loads a second NCCL by its path, as ctypes does, and exits with the status of that case's call.
 */
#include <dlfcn.h>
#include <string.h>

typedef int (*call)(void *first, void *second);

int main(int argc, char **argv)
{
    void *library = argc == 3 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
    void *comm = NULL;
    char answer[128];
    if (library == NULL) {
        return 100;
    }
    ((call)dlsym(library, "ncclCommInitRank"))((void *)&comm, NULL);
    if (strcmp(argv[2], "only-mapped") == 0) {
        return ((call)dlsym(RTLD_DEFAULT, "ncclGetUniqueId"))(answer, NULL);
    }
    if (strcmp(argv[2], "handle-to-tutti") == 0) {
        return ((call)dlsym(RTLD_DEFAULT, "ncclCommUserRank"))(comm, answer);
    }
    if (strcmp(argv[2], "ncclCommInitAll") == 0) {
        return ((call)dlsym(library, argv[2]))((void *)&comm, NULL);
    }
    return ((call)dlsym(library, argv[2]))(comm, answer);
}
