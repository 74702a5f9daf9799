/* A control loop in C++ that hands its work to a pool:  pool future|shared|healthy */
#include "log.h"

#include <condition_variable>
#include <functional>
#include <future>
#include <queue>
#include <shared_mutex>
#include <string>
#include <thread>

using namespace std::chrono_literals;

namespace
{

std::mutex jobs_lock;
std::condition_variable jobs_came;
std::queue<std::packaged_task<void()>> jobs;
std::shared_mutex table;

NAMED void compress_logs()
{
    work_us(90000);
}

NAMED void rebuild_index()
{
    work_us(91000);
}

std::future<void> submit(const std::function<void()> &job)
{
    const std::lock_guard<std::mutex> guard(jobs_lock);
    jobs_came.notify_one();
    return jobs.emplace(job).get_future();
}

void work()
{
    name_thread("worker");
    for (;;) {
        std::unique_lock<std::mutex> guard(jobs_lock);
        jobs_came.wait(guard, [] { return !jobs.empty(); });
        auto job = std::move(jobs.front());
        jobs.pop();
        guard.unlock();
        job();
    }
}

void keep_house(const std::string &scene)
{
    name_thread("housekeeper");
    for (;;) {
        std::this_thread::sleep_for(703ms);
        if (scene == "future")
            submit(compress_logs);
        if (scene == "shared") {
            const std::unique_lock<std::shared_mutex> guard(table);
            rebuild_index();
        }
    }
}

} // namespace

int main(int argc, char **argv)
{
    std::thread(work).detach();
    std::thread(keep_house, argv[argc - 1]).detach();
    auto due = std::chrono::steady_clock::now();
    for (int turn = 0; turn < 180; turn++) {
        std::this_thread::sleep_until(due += 10ms);
        const int64_t begin_ns = now_ns();
        std::shared_lock<std::shared_mutex>(table).unlock();
        submit([] { work_us(500); }).get();
        if (log_if_late(begin_ns))
            due = std::chrono::steady_clock::now();
    }
    _Exit(0);
}
