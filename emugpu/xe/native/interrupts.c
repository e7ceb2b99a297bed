/* Ctrl-C during a launch. By default it ends the process. But a handler such as Python's only notes
 * the signal, and would wait for an endless kernel forever. So launches watch for it too. */
#include <signal.h>

#include "host.h"
#include "machine.h"

/* Most kernels end by themselves in this time, which spares the program a failed launch. */
static const double GRACE_SECONDS = 1;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int launches, is_installed;
static struct sigaction previous; /* the program's own handler */
static _Atomic double deadline; /* 0 until a signal comes */

static void note_interrupt(int signal, siginfo_t *information, void *context) {
    if (atomic_load(&deadline) == 0) atomic_store(&deadline, emu_seconds() + GRACE_SECONDS);
    if (previous.sa_flags & SA_SIGINFO) previous.sa_sigaction(signal, information, context);
    else previous.sa_handler(signal);
}

void xe_watch_interrupts(void) {
    pthread_mutex_lock(&lock);
    if (!launches++) {
        atomic_store(&deadline, 0);
        sigaction(SIGINT, NULL, &previous);
        is_installed = previous.sa_handler != SIG_DFL && previous.sa_handler != SIG_IGN;
        struct sigaction own = previous;
        own.sa_flags |= SA_SIGINFO, own.sa_sigaction = note_interrupt;
        if (is_installed) sigaction(SIGINT, &own, NULL);
    }
    pthread_mutex_unlock(&lock);
}

void xe_unwatch_interrupts(void) {
    pthread_mutex_lock(&lock);
    struct sigaction current;
    /* The program may have set another handler meanwhile. */
    if (!--launches && is_installed && !sigaction(SIGINT, NULL, &current) &&
        current.sa_sigaction == note_interrupt)
        sigaction(SIGINT, &previous, NULL);
    pthread_mutex_unlock(&lock);
}

int xe_interrupted(void) {
    const double end = atomic_load(&deadline);
    return end != 0 && emu_seconds() > end;
}
