/* Exceptions through traced functions, and C++ names. It must print the same traced or not. */
#include "counted.h"

#include <stdexcept>

#define FUNCTIONS(F) F(area) F(scale) F(thrower) F(rethrower) F(catcher) F(after_catch) F(largest)
FUNCTIONS(COUNT_OF_CALLS)

static volatile int one = 1;

namespace geometry
{
struct Square {
    int side;
    KEPT int area() const;
    KEPT void scale(int by);
    KEPT void scale(double by, int times);
};

int Square::area() const
{
    COUNT(area);
    return side * side;
}

void Square::scale(int by)
{
    COUNT(scale);
    side *= by;
}

void Square::scale(double by, int times)
{
    COUNT(scale);
    side = (int)(side * by * times);
}

template <typename Number> KEPT Number largest(Number a, Number b)
{
    COUNT(largest);
    return a > b ? a : b;
}
} // namespace geometry

struct Guard {
    ~Guard()
    {
        puts("unwound");
    }
};

KEPT int thrower(int depth)
{
    Guard guard;
    COUNT(thrower);
    if (depth == 0)
        throw std::runtime_error("thrown");
    return thrower(depth - 1) + 1;
}

KEPT void rethrower(int depth)
{
    COUNT(rethrower);
    try {
        thrower(depth);
    } catch (...) {
        throw;
    }
}

KEPT void after_catch()
{
    COUNT(after_catch);
}

KEPT void catcher(int depth)
{
    COUNT(catcher);
    try {
        rethrower(depth);
    } catch (const std::exception &error) {
        puts(error.what());
    }
    after_catch();
    one = 1;
}

int main()
{
    geometry::Square square = {one};
    for (int depth = 0; depth < 3; depth++)
        catcher(depth * one);
    square.scale(3 * one);
    square.scale(1.5 * one, 2);
    printf("%d %g\n", geometry::largest(square.area(), 2 * one),
           geometry::largest(0.5 * one, 0.25));
    FUNCTIONS(PRINT_CALLS)
}
