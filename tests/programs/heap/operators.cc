// Every form of new and delete, rightly and wrongly paired. With OWN_NEW it has operators of its
// own.
#include <cstdint>
#include <cstdlib>
#include <new>
#include <vector>

#define KEPT extern "C" __attribute__((noinline))

struct alignas(128) Wide {
    char bytes[128];
};

static char *volatile text;
static Wide *volatile wide;
static volatile size_t too_much = SIZE_MAX / 4;

#ifdef OWN_NEW
static char pool[1 << 16];
static size_t used;

void *operator new(size_t size)
{
    if (size > sizeof pool - used)
        throw std::bad_alloc();
    return pool + (used += (size + 15) / 16 * 16) - (size + 15) / 16 * 16;
}

void operator delete(void *) noexcept
{
}

void operator delete(void *, size_t) noexcept
{
}
#endif

KEPT void pair_rightly()
{
    delete (text = new char);
    delete[](text = new char[10]);
    delete (text = new (std::nothrow) char);
    delete (wide = new Wide);
    delete[](wide = new Wide[2]);
    std::vector<int> numbers(100);
    text = reinterpret_cast<char *>(numbers.data());
}

KEPT int run_out()
{
    try {
        text = new char[too_much];
    } catch (const std::bad_alloc &) {
        text = new (std::nothrow) char[too_much];
        return text != nullptr;
    }
    return 1;
}

KEPT void pair_wrongly()
{
    text = new char[10];
    delete text;
    text = new char;
    free(text);
    text = static_cast<char *>(malloc(3));
    delete[] text;
    text = new char[77];
}

KEPT int run(int wrongly)
{
    pair_rightly();
    if (!wrongly)
        return run_out();
    pair_wrongly();
    return 0;
}

int main(int argc, char **)
{
    return run(argc > 1);
}
