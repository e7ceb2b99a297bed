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
static const long WAIT_NANOSECONDS = 50000000;

static struct pool {
    pthread_mutex_t owner, sleep;
    pthread_cond_t offered, finished;
    atomic_int seats; /* that workers may still take */
    atomic_int owed;  /* seats neither withdrawn nor finished */
    int workers;
    emu_work work;
    void *context;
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
    for (double end = emu_seconds() + SPIN_SECONDS; emu_seconds() < end; sched_yield())
        for (int spin = 0; spin < 2000; spin++)
            if ((atomic_load(counter) == 0) == zero) return 1;
    return 0;
}

static void *worker(void *unused) {
    for (;;) {
        if (!spin_until(&pool.seats, 0)) {
            pthread_mutex_lock(&pool.sleep);
            if (atomic_load(&pool.seats) == 0) pthread_cond_wait(&pool.offered, &pool.sleep);
            pthread_mutex_unlock(&pool.sleep);
        }
        int seats = atomic_load(&pool.seats);
        if (seats == 0 || !atomic_compare_exchange_strong(&pool.seats, &seats, seats - 1)) continue;
        pool.work(pool.context, 0);
        if (atomic_fetch_sub(&pool.owed, 1) == 1) {
            pthread_mutex_lock(&pool.sleep);
            pthread_cond_signal(&pool.finished);
            pthread_mutex_unlock(&pool.sleep);
        }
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

static void sleep_until_finished(void) {
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    end.tv_sec += (end.tv_nsec + WAIT_NANOSECONDS) / 1000000000;
    end.tv_nsec = (end.tv_nsec + WAIT_NANOSECONDS) % 1000000000;
    pthread_mutex_lock(&pool.sleep);
    if (atomic_load(&pool.owed)) pthread_cond_timedwait(&pool.finished, &pool.sleep, &end);
    pthread_mutex_unlock(&pool.sleep);
}

void emu_run_together(emu_work work, void (*waiting)(void *), void *context, int threads) {
    if (threads < 2 || pthread_mutex_trylock(&pool.owner)) {
        work(context, 1);
        return;
    }
    if (pool.workers < threads - 1) hire(threads - 1);
    pool.work = work;
    pool.context = context;
    atomic_store(&pool.owed, threads - 1);
    atomic_store(&pool.seats, threads - 1);
    pthread_mutex_lock(&pool.sleep);
    for (int seat = 1; seat < threads; seat++) pthread_cond_signal(&pool.offered);
    pthread_mutex_unlock(&pool.sleep);

    work(context, 1);

    atomic_fetch_sub(&pool.owed, atomic_exchange(&pool.seats, 0));
    while (!spin_until(&pool.owed, 1)) {
        sleep_until_finished();
        waiting(context);
    }
    pthread_mutex_unlock(&pool.owner);
}
