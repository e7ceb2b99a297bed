/* A pool of worker threads. It is native because a hand-off between Python threads costs more
 * than a small layer does, and not OpenMP because libgomp hangs after fork. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "host.h"

/* Calls often come back to back, and waking a sleeping thread takes tens of microseconds. */
static const double SPIN_SECONDS = 200e-6;
/* Yield seldom: a yielding worker is late to see new work. */
static const double YIELD_SECONDS = 20e-6;
static const long WAIT_NANOSECONDS = 50000000;

#define OWN_LINE _Alignas(128) /* CPUs fetch cache lines in pairs. */

/* Moving a cache line between cores can take 250 ns. So each group of fields has its own line, and
 * the last group changes only when a thread sleeps. */
static struct pool {
    OWN_LINE atomic_int unclaimed; /* worker indices that no thread has claimed */
    emu_work work;
    void *context;
    OWN_LINE atomic_int unfinished; /* indices that pool threads claimed and have not finished */
    OWN_LINE pthread_mutex_t owner;
    int workers;
    OWN_LINE atomic_int sleepers;
    pthread_mutex_t sleep;
    pthread_cond_t offered, finished;
} pool;

/* Also runs in a forked child, which has none of the workers and may inherit a held lock. */
static void reset_pool(void) {
    pool = (struct pool){.owner = PTHREAD_MUTEX_INITIALIZER, .sleep = PTHREAD_MUTEX_INITIALIZER,
                         .offered = PTHREAD_COND_INITIALIZER, .finished = PTHREAD_COND_INITIALIZER};
}

__attribute__((constructor)) static void create_pool(void) {
    reset_pool();
    pthread_atfork(NULL, NULL, reset_pool);
}

/* Spin until `counter` is zero (or non-zero, if not `zero`). Returns 0 on timeout. */
static int spin_until(atomic_int *counter, int zero) {
    for (double waited = 0; waited < SPIN_SECONDS; waited += YIELD_SECONDS) {
        for (double end = emu_seconds() + YIELD_SECONDS; emu_seconds() < end; emu_pause())
            if ((atomic_load(counter) == 0) == zero) return 1;
        sched_yield();
    }
    return 0;
}

/* Wake up to `count` sleepers. A thread increments `sleepers` before it last checks its condition,
 * so no wake-up is lost. */
static void wake(pthread_cond_t *condition, int count) {
    if (atomic_load(&pool.sleepers) == 0) return;
    pthread_mutex_lock(&pool.sleep);
    while (count--) pthread_cond_signal(condition);
    pthread_mutex_unlock(&pool.sleep);
}

static void sleep_until_offered(void) {
    pthread_mutex_lock(&pool.sleep);
    atomic_fetch_add(&pool.sleepers, 1);
    if (atomic_load(&pool.unclaimed) == 0) pthread_cond_wait(&pool.offered, &pool.sleep);
    atomic_fetch_sub(&pool.sleepers, 1);
    pthread_mutex_unlock(&pool.sleep);
}

static void sleep_until_finished(void) {
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    end.tv_sec += (end.tv_nsec + WAIT_NANOSECONDS) / 1000000000;
    end.tv_nsec = (end.tv_nsec + WAIT_NANOSECONDS) % 1000000000;
    pthread_mutex_lock(&pool.sleep);
    atomic_fetch_add(&pool.sleepers, 1);
    if (atomic_load(&pool.unfinished)) pthread_cond_timedwait(&pool.finished, &pool.sleep, &end);
    atomic_fetch_sub(&pool.sleepers, 1);
    pthread_mutex_unlock(&pool.sleep);
}

/* Claim a worker index. Returns 0 if none is left. */
static int claim_index(void) {
    int index = atomic_load(&pool.unclaimed);
    while (index && !atomic_compare_exchange_weak(&pool.unclaimed, &index, index - 1)) continue;
    return index;
}

static void *worker(void *unused) {
    for (;;) {
        if (!spin_until(&pool.unclaimed, 0)) sleep_until_offered();
        const int index = claim_index();
        if (!index) continue;
        pool.work(pool.context, index, 0);
        if (atomic_fetch_sub(&pool.unfinished, 1) == 1) wake(&pool.finished, 1);
    }
    return unused;
}

/* Grow the pool. Its threads block signals, so that Ctrl-C reaches a Python thread. */
static void start_workers(int workers) {
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (; pool.workers < workers && !pthread_create(&thread, NULL, worker, NULL); pool.workers++)
        pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void emu_run_parallel(emu_work work, void (*waiting)(void *), void *context, int count) {
    if (count < 2 || pthread_mutex_trylock(&pool.owner)) {
        for (int index = 0; index < count; index++) work(context, index, 1);
        return;
    }
    int delegated = count - 1;
    if (pool.workers < delegated) start_workers(delegated);
    pool.work = work;
    pool.context = context;
    atomic_store(&pool.unclaimed, delegated);
    wake(&pool.offered, delegated);

    work(context, 0, 1);
    for (int index; (index = claim_index()); delegated--) work(context, index, 1);

    atomic_fetch_add(&pool.unfinished, delegated);
    while (!spin_until(&pool.unfinished, 1)) {
        sleep_until_finished();
        waiting(context);
    }
    pthread_mutex_unlock(&pool.owner);
}
