/* Per-thread scratch memory for packed panels and sums, which is kept between calls. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "host.h"

/* The header holds the size, and keeps what follows it on a cache line of its own. */
enum { HEADER = 64, HUGE_PAGE = 2 << 20 };

static pthread_key_t kept;

__attribute__((constructor)) static void create_key(void) { pthread_key_create(&kept, free); }

/* The thread's slot is emptied while the memory is in use, since a Python signal handler may start
 * another matmul on the same thread. */
void *emu_borrow_scratch(size_t size) {
    void *memory = pthread_getspecific(kept);
    pthread_setspecific(kept, NULL);
    size += HEADER;
    if (memory == NULL || *(size_t *)memory < size) {
        free(memory);
        if (posix_memalign(&memory, size >= HUGE_PAGE ? HUGE_PAGE : HEADER, size)) return NULL;
#ifdef MADV_HUGEPAGE
        /* Physically contiguous panels do not collide in the cache. */
        if (size >= HUGE_PAGE) madvise(memory, size, MADV_HUGEPAGE);
#endif
        *(size_t *)memory = size;
    }
    return (char *)memory + HEADER;
}

void emu_return_scratch(void *scratch) {
    free(pthread_getspecific(kept));
    pthread_setspecific(kept, (char *)scratch - HEADER);
}
