/* Cases for `-e races`. They keep to what a C library of 2006 has. */
#include "cases.h"

#include <poll.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/socket.h>

int counter, other_counter, flag, ends[2];
char bytes[64] __attribute__((aligned(8))), text[64];
short halves[8] __attribute__((aligned(8)));
long long wide;
struct {
    unsigned low : 4, high : 4;
} bits;
struct {
    char first;
    int straddling;
} __attribute__((packed)) packed[4] __attribute__((aligned(8)));
struct record {
    int fields[20];
} record, other_record;
int *block;
__thread int own;

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, other_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t recursive;
pthread_mutexattr_t attributes;
pthread_rwlock_t table_lock = PTHREAD_RWLOCK_INITIALIZER;
pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
pthread_once_t once = PTHREAD_ONCE_INIT;
pthread_spinlock_t spin;
pthread_barrier_t barrier;
sem_t semaphore, other_semaphore;

#define LOCKED(mutex, action) (pthread_mutex_lock(&(mutex)), action, pthread_mutex_unlock(&(mutex)))
#define RW(how, action) \
    (pthread_rwlock_##how(&table_lock), action, pthread_rwlock_unlock(&table_lock))
#define SPUN(action) (pthread_spin_lock(&spin), action, pthread_spin_unlock(&spin))
#define STORE(order) __atomic_store_n(&flag, 1, __ATOMIC_##order)
#define LOAD(order) use(__atomic_load_n(&flag, __ATOMIC_##order))
#define ADD(order) __atomic_fetch_add(&flag, 1, __ATOMIC_##order)
#define FENCE(order) __atomic_thread_fence(__ATOMIC_##order)
#define NEW_BLOCK(size) (block = (int *)hide(calloc(1, size)))

static void set_counter(void)
{
    counter = 1;
}

static void set_counter_locked(void)
{
    LOCKED(lock, counter = 1);
}

/* clang-format off */
IN_TURN(race, write_write, , counter = 1, counter = 2)
IN_TURN(race, write_read, , counter = 1, use(counter))
IN_TURN(race, read_write, , use(counter), counter = 1)
IN_TURN(race, increments, , counter++, counter++)
IN_TURN(race, one_byte, , bytes[3] = 1, use(bytes[3]))
IN_TURN(race, half_word, , halves[1] = 1, halves[1] = 2)
IN_TURN(race, double_word, , wide = 1, use(wide))
IN_TURN(race, byte_of_word, , counter = 1, use(hide(&counter)[2]))
IN_TURN(race, bit_fields, , bits.low = 1, bits.high = 1)
IN_TURN(race, unaligned, , packed[1].straddling = 1, use(hide(packed)[9]))
IN_TURN(race, structure_copy, , record = other_record, use(record.fields[17]))
IN_TURN(race, in_block, NEW_BLOCK(40), block[7] = 1, block[7] = 2)
IN_TURN(race, in_large_block, NEW_BLOCK(1 << 20), block[200000] = 1, use(block[200000]))
IN_TURN(race, on_stack, int local = 0; block = (int *)hide(&local), *block = 1, *block = 2)
IN_TURN(race, free_after_use, NEW_BLOCK(40), use(block[1]), free(block))
IN_TURN(race, by_memset, , memset(text, 1, NUMBER(40)), use(text[39]))
IN_TURN(race, by_memcpy, , text[20] = 1, memcpy(bytes, text, NUMBER(40)))
IN_TURN(race, by_strlen, strcpy(text, "abcdef"), text[2] = 'x', use(strlen(hide(text))))
IN_TURN(race, by_read, use(pipe(ends) + write(ends[1], "abcd", 4)), text[1] = 1, use(read(ends[0], text, 4)))
IN_TURN(race, one_side_locked, , LOCKED(lock, counter++), counter++)
IN_TURN(race, different_locks, , LOCKED(lock, counter++), LOCKED(other_lock, counter++))
IN_TURN(race, after_unlock, , (LOCKED(lock, flag++), counter++), LOCKED(lock, counter++))
IN_TURN(race, writes_as_readers, , RW(rdlock, counter++), RW(rdlock, counter++))
IN_TURN(race, failed_try, , (counter++, LOCKED(lock, 0), pthread_mutex_lock(&lock)), (use(pthread_mutex_trylock(&lock)), counter++))
IN_TURN(race, after_post, sem_init(&semaphore, 0, 0), (sem_post(&semaphore), counter++), (sem_wait(&semaphore), counter++))
IN_TURN(race, other_semaphores, (sem_init(&semaphore, 0, 0), sem_init(&other_semaphore, 0, 1)), (counter++, sem_post(&semaphore)), (sem_wait(&other_semaphore), counter++))
IN_TURN(race, relaxed_flag, , (counter++, STORE(RELAXED)), (LOAD(RELAXED), counter++))
IN_TURN(race, no_acquire, , (counter++, STORE(RELEASE)), (LOAD(RELAXED), counter++))
IN_TURN(race, no_release, , (counter++, STORE(RELAXED)), (LOAD(ACQUIRE), counter++))
IN_TURN(race, atomic_and_plain, , ADD(SEQ_CST), use(flag))
IN_TURN(race, volatile_flag, , *(volatile int *)&flag = 1, use(*(volatile int *)&flag))
IN_TURN(race, after_once, , (pthread_once(&once, set_counter), other_counter++), (pthread_once(&once, set_counter), other_counter++))
IN_TURN(race, after_sleep, , counter++, (usleep(1000), counter++))
IN_TURN(race, among_neighbours, , (bytes[0] = 1, use(bytes[1]), hide(bytes)[2] = 1, hide(bytes)[4] = 1), bytes[2] = 2)

IN_TURN(clean, both_read, counter = 1, use(counter), use(counter))
IN_TURN(clean, next_bytes, , bytes[2] = 1, bytes[3] = 1)
IN_TURN(clean, next_halves, , halves[0] = 1, halves[1] = 1)
IN_TURN(clean, beside_unaligned, , packed[1].straddling = 1, hide(packed)[10] = 1)
IN_TURN(clean, beside_memset, , memset(text, 1, NUMBER(37)), text[37] = 1)
IN_TURN(clean, thread_local, , *(int *)hide(&own) = 1, *(int *)hide(&own) = 2)
IN_TURN(clean, same_lock, , LOCKED(lock, counter++), LOCKED(lock, counter++))
IN_TURN(clean, before_lock, , (counter++, LOCKED(lock, flag++)), (LOCKED(lock, flag++), counter++))
IN_TURN(clean, tried_lock, , LOCKED(lock, counter++), (use(pthread_mutex_trylock(&lock)), counter++, pthread_mutex_unlock(&lock)))
IN_TURN(clean, recursive_lock, (pthread_mutexattr_init(&attributes), pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE), pthread_mutex_init(&recursive, &attributes)), LOCKED(recursive, LOCKED(recursive, counter++)), LOCKED(recursive, counter++))
IN_TURN(clean, writer_then_reader, , RW(wrlock, counter++), RW(rdlock, use(counter)))
IN_TURN(clean, reader_then_writer, , RW(rdlock, use(counter)), RW(wrlock, counter++))
IN_TURN(clean, spin_lock, pthread_spin_init(&spin, 0), SPUN(counter++), SPUN(counter++))
IN_TURN(clean, posted, sem_init(&semaphore, 0, 0), (counter++, sem_post(&semaphore)), (sem_wait(&semaphore), counter++))
IN_TURN(clean, posted_and_tried, sem_init(&semaphore, 0, 0), (counter++, sem_post(&semaphore)), (sem_trywait(&semaphore), counter++))
IN_TURN(clean, release_acquire, , (counter++, STORE(RELEASE)), (LOAD(ACQUIRE), counter++))
IN_TURN(clean, sequential, , (counter++, STORE(SEQ_CST)), (LOAD(SEQ_CST), counter++))
IN_TURN(clean, counted_references, NEW_BLOCK(8), (use(*block), ADD(ACQ_REL)), (ADD(ACQ_REL), free(block)))
IN_TURN(clean, sync_builtins, , (counter++, __sync_fetch_and_add(&flag, 1)), (use(__sync_bool_compare_and_swap(&flag, 1, 2)), counter++))
IN_TURN(clean, relaxed_counters, , ADD(RELAXED), ADD(RELAXED))
IN_TURN(clean, fences, , (counter++, FENCE(RELEASE), STORE(RELAXED)), (LOAD(RELAXED), FENCE(ACQUIRE), counter++))
IN_TURN(clean, run_once, , (pthread_once(&once, set_counter), use(counter)), (pthread_once(&once, set_counter), use(counter)))
IN_TURN(clean, through_pipe, use(pipe(ends)), (counter++, use(write(ends[1], "a", 1))), (use(read(ends[0], text, 1)), counter++))
IN_TURN(clean, through_socket, socketpair(AF_UNIX, SOCK_STREAM, 0, ends), (counter++, send(ends[1], "a", 1, 0)), (recv(ends[0], text, 1, 0), counter++))
IN_TURN(clean, shared_stream, , fputs("", stderr), fputs("", stderr))
/* clang-format on */

static void set_counter_in_turn(void)
{
    counter = 1;
    end_turn();
}

CASE(race, before_join)
{
    pthread_t thread = start(set_counter_in_turn);
    await_turn(1);
    use(counter);
    pthread_join(thread, NULL);
}

static void read_counter_in_turn(void)
{
    await_turn(1);
    use(counter);
}

CASE(race, after_create)
{
    pthread_t thread = start(read_counter_in_turn);
    counter = 3;
    end_turn();
    pthread_join(thread, NULL);
}

CASE(race, detached)
{
    pthread_detach(start(set_counter_in_turn));
    await_turn(1);
    usleep(2000);
    counter = 4;
}

CASE(clean, create_and_join)
{
    counter = 2;
    pthread_join(start(set_counter), NULL);
    use(counter);
}

CASE(clean, many_in_a_row)
{
    for (int i = 0; i < 300; i++)
        pthread_join(start(set_counter), NULL);
}

CASE(clean, many_at_once)
{
    pthread_t threads[20];
    for (int i = 0; i < 20; i++)
        threads[i] = start(set_counter_locked);
    for (int i = 0; i < 20; i++)
        pthread_join(threads[i], NULL);
    use(counter);
}

static void produce(void)
{
    counter = 5;
    LOCKED(lock, (flag = 1, pthread_cond_signal(&changed)));
}

CASE(clean, condition)
{
    pthread_mutex_lock(&lock);
    pthread_t thread = start(produce);
    while (!flag)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
    counter++;
    pthread_join(thread, NULL);
}

static void meet(void)
{
    counter = 1;
    pthread_barrier_wait(&barrier);
    use(other_counter);
}

CASE(clean, at_barrier)
{
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_t thread = start(meet);
    other_counter = 1;
    pthread_barrier_wait(&barrier);
    use(counter);
    pthread_join(thread, NULL);
}

static void meet_and_write(void)
{
    pthread_barrier_wait(&barrier);
    counter = 1;
    end_turn();
}

CASE(race, after_barrier)
{
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_t thread = start(meet_and_write);
    pthread_barrier_wait(&barrier);
    await_turn(1);
    use(counter);
    pthread_join(thread, NULL);
}

static void use_own_memory(void)
{
    int local[50];
    char *small = hide(malloc(100));
    char *large = hide(malloc(300000));
    char *mapped = (char *)mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    hide(local)[8] = *hide(&own) = small[8] = large[8] = mapped[8] = 1;
    munmap(mapped, 8192);
    free(hide(large));
    free(hide(small));
    end_turn();
}

/* Each thread is given the stack and the blocks of one that has ended. */
CASE(clean, reused_memory)
{
    for (int i = 1; i <= 4; i++) {
        pthread_detach(start(use_own_memory));
        await_turn(i);
        usleep(2000);
    }
}

static void unlock_after_counting(void *mutex)
{
    counter++;
    pthread_mutex_unlock((pthread_mutex_t *)mutex);
}

static void wait_for_ever(void)
{
    pthread_mutex_lock(&lock);
    pthread_cleanup_push(unlock_after_counting, &lock);
    end_turn();
    while (!flag)
        pthread_cond_wait(&changed, &lock);
    pthread_cleanup_pop(1);
}

CASE(clean, cancelled_wait)
{
    pthread_t thread = start(wait_for_ever);
    await_turn(1);
    LOCKED(lock, counter++);
    pthread_cancel(thread);
    pthread_join(thread, NULL);
    counter++;
}

CASE(clean, forked)
{
    pthread_join(start(set_counter), NULL);
    if (fork() == 0) {
        counter++;
        _exit(0);
    }
    counter++;
    wait(NULL);
}
