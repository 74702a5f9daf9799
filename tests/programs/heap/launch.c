/* Becomes a program that is not instrumented, and that takes half a second. */
#include <unistd.h>

__attribute__((noinline)) static int launch(void)
{
    return execlp("sleep", "sleep", "0.5", (char *)NULL);
}

int main(void)
{
    return launch();
}
