// C++'s threads and locks, used correctly.
#include "planted.h"
#include "stint.h"

#include <condition_variable>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <thread>

namespace bank
{
std::mutex ledger_lock;
std::shared_mutex rates_lock;
std::condition_variable opened;

struct Account {
    std::mutex lock;
    int balance = 0;
};

FRAME void post_entry()
{
    std::lock_guard<std::mutex> guard(ledger_lock);
    KEEP_FRAME();
}

FRAME void transfer(Account &from, Account &to)
{
    std::scoped_lock both(from.lock, to.lock);
    from.balance--;
    to.balance++;
}
} // namespace bank

int main()
{
    using namespace bank;
    helper clerk = {};
    stint_mark("opening");
    ledger_lock.lock();
    std::thread thread([&] {
        clerk.tid = (int)syscall(SYS_gettid);
        post_entry();
    });
    await_blocked(&clerk);
    ledger_lock.unlock();
    thread.join();

    std::unique_lock<std::mutex> guard(ledger_lock);
    opened.wait_for(guard, std::chrono::milliseconds(1));
    guard.unlock();
    std::shared_lock<std::shared_mutex> reading(rates_lock);
    for (int turn = 0; turn < 2; turn++) {
        auto one = std::make_unique<Account>();
        auto other = std::make_unique<Account>();
        transfer(*one, *other);
        transfer(*other, *one);
        // The next turn's accounts have the same addresses, and are nested the other way round.
        std::lock_guard<std::mutex> outer(turn ? one->lock : other->lock);
        std::lock_guard<std::mutex> inner(turn ? other->lock : one->lock);
    }
}
