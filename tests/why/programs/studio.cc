// studio SCENE: a frame loop on the C++ standard library's threads and futures.
#include <chrono>
#include <future>
#include <string>
#include <thread>

#include "unseen.h"

using namespace std::chrono;

// Nobody keeps the promise.
NAMED void await_licence()
{
    std::promise<bool> answer;
    answer.get_future().wait_for(milliseconds(120));
}

NAMED void write_thumbnail()
{
    name_thread("thumbnailer");
    spin_us(140000);
}

int main(int argc, char **argv)
{
    std::string scene = argc == 2 ? argv[1] : "";
    int faults = 0;
    start_ns = now_ns();
    for (int64_t due_ns = start_ns; running(); due_ns = next_period(due_ns, 16)) {
        std::this_thread::sleep_until(steady_clock::time_point(nanoseconds(due_ns)));
        spin_us(1500);
        if (!trouble_due(&faults))
            continue;
        if (scene == "wait-for")
            await_licence();
        // The destructor of a future from std::async waits for its thread.
        if (scene == "dropped-future")
            auto dropped = std::async(std::launch::async, write_thumbnail);
    }
}
