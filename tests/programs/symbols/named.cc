// Things to be named: inlined and static functions, C++ names, variables and members.
namespace shapes
{
struct Named {
    char name[16];
};

struct Base {
    long first;
};

struct Circle : Base, Named {
    union {
        int radius;
        const char *label;
    };
    __attribute__((noinline)) int area(int scale) const;
};

static inline __attribute__((always_inline)) int square(int value)
{
    __asm__ volatile(".globl in_square\nin_square: nop");
    return value * value;
}

int Circle::area(int scale) const
{
    return square(radius) * scale;
}
} // namespace shapes

typedef struct {
    short before;
    char *text;
} task_t;

task_t current;
int pool[64];
shapes::Circle circle;

extern "C" __attribute__((noinline)) int exported(int value)
{
    return value + pool[value];
}

extern "C" {
static __attribute__((noinline)) int hidden(int value)
{
    return exported(value) * circle.area(value);
}
}

int main(int argc, char **)
{
    return hidden(argc) + 1;
}
