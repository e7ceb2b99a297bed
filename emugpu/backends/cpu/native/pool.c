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
static const double YIELD_SECONDS = 20e-6; /* News goes unseen while a thread yields. */
static const long WAIT_NANOSECONDS = 50000000;

#define OWN_LINE _Alignas(128) /* CPUs fetch cache lines in pairs. */

/* A cache line can take a quarter of a microsecond to reach another core. So each group of fields
 * has its own line, and the last changes only when a thread sleeps. */
static struct pool {
    OWN_LINE atomic_int seats; /* that nobody has taken yet */
    emu_work work;
    void *context;
    OWN_LINE atomic_int owed; /* seats given away, less those finished */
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

/* Whether `counter` became zero, or non-zero, within the time allowed for spinning. */
static int spin_until(atomic_int *counter, int zero) {
    for (double waited = 0; waited < SPIN_SECONDS; waited += YIELD_SECONDS) {
        for (double end = emu_seconds() + YIELD_SECONDS; emu_seconds() < end; emu_pause())
            if ((atomic_load(counter) == 0) == zero) return 1;
        sched_yield();
    }
    return 0;
}

/* A sleeper counts itself before its last look, so either it sees the news or this sees it. */
static void wake(pthread_cond_t *condition, int count) {
    if (atomic_load(&pool.sleepers) == 0) return;
    pthread_mutex_lock(&pool.sleep);
    while (count--) pthread_cond_signal(condition);
    pthread_mutex_unlock(&pool.sleep);
}

static void sleep_until_offered(void) {
    pthread_mutex_lock(&pool.sleep);
    atomic_fetch_add(&pool.sleepers, 1);
    if (atomic_load(&pool.seats) == 0) pthread_cond_wait(&pool.offered, &pool.sleep);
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
    if (atomic_load(&pool.owed)) pthread_cond_timedwait(&pool.finished, &pool.sleep, &end);
    atomic_fetch_sub(&pool.sleepers, 1);
    pthread_mutex_unlock(&pool.sleep);
}

/* 0 if none is left. */
static int take_seat(void) {
    int seat = atomic_load(&pool.seats);
    while (seat && !atomic_compare_exchange_weak(&pool.seats, &seat, seat - 1)) continue;
    return seat;
}

static void *worker(void *unused) {
    for (;;) {
        if (!spin_until(&pool.seats, 0)) sleep_until_offered();
        const int seat = take_seat();
        if (!seat) continue;
        pool.work(pool.context, seat, 0);
        if (atomic_fetch_sub(&pool.owed, 1) == 1) wake(&pool.finished, 1);
    }
    return unused;
}

/* Workers block signals, so that Ctrl-C reaches a thread that Python knows. */
static void hire(int workers) {
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (; pool.workers < workers && !pthread_create(&thread, NULL, worker, NULL); pool.workers++)
        pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void emu_run_together(emu_work work, void (*waiting)(void *), void *context, int seats) {
    if (seats < 2 || pthread_mutex_trylock(&pool.owner)) {
        for (int seat = 0; seat < seats; seat++) work(context, seat, 1);
        return;
    }
    int given_away = seats - 1;
    if (pool.workers < given_away) hire(given_away);
    pool.work = work;
    pool.context = context;
    atomic_store(&pool.seats, given_away);
    wake(&pool.offered, given_away);

    work(context, 0, 1);
    for (int seat; (seat = take_seat()); given_away--) work(context, seat, 1);

    atomic_fetch_add(&pool.owed, given_away);
    while (!spin_until(&pool.owed, 1)) {
        sleep_until_finished();
        waiting(context);
    }
    pthread_mutex_unlock(&pool.owner);
}
