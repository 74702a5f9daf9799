// Cases for `-e races`, in C++.
#include "cases.h"

#include <atomic>
#include <condition_variable>
#include <future>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <thread>
#include <vector>

struct Base {
    virtual ~Base()
    {
        hide(this);
    }
    virtual int size()
    {
        return 1;
    }
};

struct Derived : Base {
    int size() override
    {
        return 2;
    }
};

int counter;
std::mutex mutex;
std::shared_mutex table_mutex;
std::once_flag once;
std::atomic<bool> is_ready;
std::atomic<int *> published;
std::atomic_flag spin;
std::vector<int> numbers;
std::shared_ptr<std::string> one_owner, other_owner;
std::promise<int> promise;
std::future<int> future;
Base *object;

static int lazy_value()
{
    static std::vector<int> table(NUMBER(10), 7);
    return table[3];
}

static void count_under_spin()
{
    while (spin.test_and_set(std::memory_order_acquire))
        ;
    counter++;
    spin.clear(std::memory_order_release);
}

// clang-format off
IN_TURN(race, vector_grows, numbers.reserve(8), numbers.push_back(1), numbers.push_back(2))
IN_TURN(race, unnamed_guard, , counter++, std::lock_guard<std::mutex> guard(mutex); counter++)
IN_TURN(race, shared_writers, , { std::shared_lock guard(table_mutex); counter++; }, { std::shared_lock guard(table_mutex); counter++; })
IN_TURN(race, relaxed_pointer, , published.store(new int(1), std::memory_order_relaxed), use(*published.load(std::memory_order_relaxed)))
IN_TURN(race, deleted_in_use, object = new Derived, use(object->size()), delete object)
IN_TURN(race, one_shared_pointer, one_owner = std::make_shared<std::string>("a"), use(!one_owner), one_owner.reset())

IN_TURN(clean, guarded, , { std::lock_guard guard(mutex); counter++; }, { std::scoped_lock guard(mutex); counter++; })
IN_TURN(clean, static_initialiser, , use(lazy_value()), use(lazy_value()))
IN_TURN(clean, called_once, , std::call_once(once, [] { counter = 1; }), (std::call_once(once, [] { counter = 2; }), use(counter)))
IN_TURN(clean, published_pointer, , published.store(new int(1), std::memory_order_release), use(*published.load(std::memory_order_acquire)))
IN_TURN(clean, atomic_bool, , (counter++, is_ready = true), (use(is_ready), counter++))
IN_TURN(clean, own_spin_lock, , count_under_spin(), count_under_spin())
IN_TURN(clean, two_shared_pointers, other_owner = one_owner = std::make_shared<std::string>(100, 'a'), (use(one_owner->at(50)), one_owner.reset()), other_owner.reset())
IN_TURN(clean, promised, future = promise.get_future(), (counter++, promise.set_value(1)), (use(future.get()), counter++))
// clang-format on

CASE(clean, asynchronous)
{
    counter++;
    use(std::async(std::launch::async, [] { return counter++; }).get());
    counter++;
}

CASE(clean, condition_variable)
{
    std::condition_variable changed;
    std::unique_lock guard(mutex);
    std::thread producer([&] {
        std::lock_guard own_guard(mutex);
        numbers.push_back(1);
        changed.notify_one();
    });
    changed.wait_for(guard, std::chrono::hours(1), [] { return !numbers.empty(); });
    guard.unlock();
    use(numbers[0]);
    producer.join();
}
