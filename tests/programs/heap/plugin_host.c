/* A C program that loads and unloads C++ plug-ins, so that operator new comes and goes. */
#include <dlfcn.h>

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        void *plugin = dlopen(argv[i], RTLD_NOW | RTLD_LOCAL);
        int (*run)(int) = plugin ? (int (*)(int))dlsym(plugin, "run") : 0;
        if (!run || run(0) != 0 || dlclose(plugin) != 0)
            return 1;
    }
    return 0;
}
