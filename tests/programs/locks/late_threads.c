/* late_threads LIBRARY: a program without threads calls `enter` in a library that may bring them.
 */
#include <dlfcn.h>
#include <stddef.h>

int main(int argc, char **argv)
{
    void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
    if (!library)
        return 1;
    ((void (*)(void))dlsym(library, "enter_in_thread"))();
    return 0;
}
