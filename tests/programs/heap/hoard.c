/* hoard BLOCKS kept|lost: makes a list of small blocks, and exits with or without a pointer to it.
 */
#include <stdlib.h>
#include <string.h>

static void *volatile list;

int main(int argc, char **argv)
{
    for (long left = argc == 3 ? strtol(argv[1], NULL, 10) : 0; left > 0; left--) {
        void **block = malloc(sizeof *block * (size_t)(1 + left % 3));
        *block = list;
        list = block;
    }
    if (argc == 3 && strcmp(argv[2], "lost") == 0)
        list = NULL;
    return 0;
}
