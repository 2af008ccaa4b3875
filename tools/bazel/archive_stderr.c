/* Stands for stderr in an archive that was compiled for programs only. Such code expects the
 * variable to be in its own binary, which the C library's is not. */
#include <stdio.h>

__attribute__((visibility("hidden"))) FILE *tutti_archive_stderr;

__attribute__((constructor)) static void copy_stderr(void)
{
    tutti_archive_stderr = stderr;
}
