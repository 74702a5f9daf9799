// Calls that an exception leaves, for -finstrument-functions.
#define KEPT extern "C" __attribute__((noinline))

static volatile int sink;

KEPT void thrower()
{
    throw 1;
}

KEPT void between()
{
    thrower();
    sink = 1;
}

KEPT void after_catch()
{
    volatile char room[300];
    room[sink] = 1;
}

int main()
{
    for (int i = 0; i < 5; i++) {
        try {
            between();
        } catch (int) {
            after_catch();
        }
    }
}
