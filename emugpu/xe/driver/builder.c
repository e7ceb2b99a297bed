/* The child process that compiles and decodes programs: builder.py, started by the first build.
 *
 * A message is a 64-bit count of parts, then each part's 64-bit size and its bytes.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driver.h"

static int channel = -1;
static ino_t channel_inode;

/* A host that closes all its descriptors may have given this number to a file of its own. */
static bool has_channel(void) {
    struct stat now;
    return channel >= 0 && !fstat(channel, &now) && S_ISSOCK(now.st_mode) &&
           now.st_ino == channel_inode;
}

/* The builder ends when its socket closes. */
void forget_builder(void) {
    if (has_channel()) close(channel);
    channel = -1;
}

/* A list of the texts in `packed`, each of which ends in a zero, with room for `more`. */
static char **unpack(const bytes *packed, size_t more) {
    char **list = calloc(packed->size + more + 1, sizeof *list), **next = list;
    for (size_t at = 0; list && at < packed->size; at += strlen(*next++) + 1)
        *next = packed->data + at;
    return list;
}

/* The host's environment, with emugpu's own settings for Python and the dynamic linker. */
static char **builder_environment(void) {
    size_t count = 0;
    while (environ && environ[count]) count++;
    char **list = unpack(setting(BUILDER_ENVIRONMENT), count), **next = list;
    if (!list) return NULL;
    while (*next) next++;
    for (size_t i = 0; i < count; i++)
        if (strncmp(environ[i], "PYTHON", 6) && strncmp(environ[i], "LD_", 3)) *next++ = environ[i];
    return list;
}

static int spawn(char **command, char **environment, int socket) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);
    /* In a process group of its own, it does not get the terminal's Ctrl-C. */
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK |
                                              POSIX_SPAWN_SETPGROUP);
    pid_t child;
    int error = posix_spawn(&child, command[0], &actions, &attributes, command, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    /* It forks and exits at once, so that the host is left with no child to wait for. */
    while (!error && waitpid(child, NULL, 0) < 0 && errno == EINTR) continue;
    return error;
}

static bool start_builder(void) {
    char **command = unpack(setting(BUILDER_COMMAND), 0), **environment = builder_environment();
    int ends[2], error = ENOMEM;
    if (command && *command && environment)
        error = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) ? errno : 0;
    if (!error) {
        struct stat own;
        fstat(ends[0], &own);
        channel_inode = own.st_ino;
        /* A host that has closed a standard stream would write its text into the socket. */
        channel = fcntl(ends[0], F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        if ((error = channel < 0 ? errno : spawn(command, environment, ends[1]))) forget_builder();
        close(ends[0]);
        close(ends[1]);
    }
    if (error) say("cannot start %s: %s", setting(BUILDER_COMMAND)->data, strerror(error));
    free(command);
    free(environment);
    return !error;
}

static bool move(bool sends, void *data, size_t size) {
    for (char *next = data; size;) {
        ssize_t moved =
            sends ? send(channel, next, size, MSG_NOSIGNAL) : recv(channel, next, size, 0);
        if (moved < 0 && errno == EINTR) continue;
        if (moved <= 0) return false;
        next += moved;
        size -= moved;
    }
    return true;
}

static bool send_part(const char *data, uint64_t size) {
    return move(true, &size, sizeof size) && move(true, (void *)data, size);
}

static bool receive_part(bytes *part) {
    uint64_t size;
    if (!move(false, &size, sizeof size) || !(part->data = calloc(size + 1, 1))) return false;
    return move(false, part->data, part->size = size);
}

static bool exchange(const char *action, const char *options, const bytes *inputs, size_t count,
                     bytes parts[BUILD_PARTS]) {
    char *folder = getcwd(NULL, 0);
    const char *texts[] = {action, folder ? folder : "/", options};
    uint64_t total = 3 + count;
    bool works = move(true, &total, sizeof total);
    for (size_t i = 0; works && i < 3; i++) works = send_part(texts[i], strlen(texts[i]));
    free(folder);
    for (size_t i = 0; works && i < count; i++) works = send_part(inputs[i].data, inputs[i].size);
    works = works && move(false, &total, sizeof total) && total == BUILD_PARTS;
    memset(parts, 0, BUILD_PARTS * sizeof *parts);
    for (size_t i = 0; works && i < BUILD_PARTS; i++) works = receive_part(&parts[i]);
    if (works) return true;
    for (size_t i = 0; i < BUILD_PARTS; i++) free(parts[i].data);
    forget_builder();
    return false;
}

bool ask_builder(const char *action, const char *options, const bytes *inputs, size_t count,
                 bytes parts[BUILD_PARTS]) {
    /* One that died since the last build is replaced. */
    if (has_channel() && exchange(action, options, inputs, count, parts)) return true;
    if (!start_builder()) return false;
    if (exchange(action, options, inputs, count, parts)) return true;
    say("the process that builds programs ended without an answer");
    return false;
}
