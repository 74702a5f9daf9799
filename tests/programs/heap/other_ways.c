/* Correct programs whose blocks come one way and leave by another. */
#include <dlfcn.h>
#include <stdlib.h>

#ifdef PLUGIN
void *make(void)
{
    return malloc(1000);
}

void drop(void *block)
{
    free(block);
}
#elif defined(JEMALLOC)
#include <jemalloc/jemalloc.h>

int main(void)
{
    for (int i = 0; i < 100; i++) {
        void *volatile block = malloc(5000);
        sdallocx(block, 5000, 0);
        free(mallocx(1000, 0));
        dallocx(rallocx(mallocx(10, 0), 20, 0), 0);
    }
    return 0;
}
#elif defined(TCMALLOC)
void *tc_malloc(size_t size);

int main(void)
{
    free(tc_malloc(1000));
    return 0;
}
#else
int main(int argc, char **argv)
{
    void *plugin = dlopen(argv[argc - 1], RTLD_NOW | RTLD_DEEPBIND);
    for (int i = 0; i < 100; i++) {
        free(((void *(*)(void))dlsym(plugin, "make"))());
        ((void (*)(void *))dlsym(plugin, "drop"))(malloc(5000));
    }
    return 0;
}
#endif
