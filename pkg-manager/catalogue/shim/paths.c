/* Leads a program from the paths that were compiled into it to the files of its package.
 *
 * It is the first library of every packaged program, so its functions stand in front of glibc's. Unlike a
 * launcher it leaves the environment and /proc/self/exe alone, and other programs inherit nothing.
 * It includes no header of the C library, because those rename the functions that it defines. */

#include <asm/fcntl.h>
#include <stdarg.h>
#include <stddef.h>

#define PATH_MAX 4096
#define RTLD_NEXT ((void *)-1)
#define AT_FDCWD (-100)
#define ENOENT 2
#define errno (*__errno_location())

extern char **__environ;
int *__errno_location(void);
void *dlsym(void *, const char *);
void *malloc(size_t);
void *memcpy(void *, const void *, size_t);
int memcmp(const void *, const void *, size_t);
int strncmp(const char *, const char *, size_t);
char *strchr(const char *, int);
size_t strlen(const char *);
int sched_yield(void);
void *iconv_open(const char *, const char *);
int iconv_close(void *);
int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *);

/* Filled in by src/shim.rs, which explains the kinds. An entry is KIND KEY NUL VALUE NUL. */
__attribute__((visibility("hidden"))) char table[32768] = "\0aio-pkg's table of paths";
enum { PACKAGE_FIRST = 'p', IMAGE_FIRST = 'i', STREAMS = 's', PROGRAMS = 'x', VARIABLE = 'v', GLIBC = 'g' };
#define KEY(entry) ((entry) + 1)
#define VALUE(entry) ((entry) + strlen(entry) + 1)
#define EACH(entry) for (const char *entry = table; *entry; entry = VALUE(entry), entry = VALUE(entry))

#define FUNCTIONS(F) \
    F(open) F(open64) F(__open_2) F(__open64_2) F(openat) F(openat64) F(fopen) F(fopen64) F(opendir) \
    F(stat) F(stat64) F(lstat) F(lstat64) F(fstatat) F(fstatat64) F(statx) F(access) F(eaccess) \
    F(faccessat) F(readlink) F(execv) F(execve) F(execvp) F(posix_spawn) F(posix_spawnp) F(dlopen) \
    F(getenv) F(scandir) F(scandir64) F(secure_getenv) F(setlocale) F(newlocale) F(__newlocale) F(__realpath_chk)
#define DECLARE(name) static void *next_##name;
FUNCTIONS(DECLARE)

/* Another library's constructor may call before ours has run. */
static void *find(void **known, const char *name) {
    if (!*known) *known = dlsym(RTLD_NEXT, name);
    return *known;
}
#define FIND(name) find(&next_##name, #name)
#define NEXT(name) ((__typeof__(&name))FIND(name))

int faccessat(int, const char *, int, int);

static int exists(const char *path) {
    int before = errno, found = NEXT(faccessat)(AT_FDCWD, path, 0, 0) == 0;
    errno = before;
    return found;
}

/* Whether FOLDER followed by REST exists. It is left in `room`. */
static int joined(char *room, const char *folder, const char *rest) {
    size_t first = strlen(folder), second = strlen(rest);
    if (first + second >= PATH_MAX) return 0;
    memcpy(room, folder, first);
    memcpy(room + first, rest, second + 1);
    return exists(room);
}

/* The entry that `path` falls under. `extra` is STREAMS or PROGRAMS for the calls that those apply to. */
static const char *entry_for(const char *path, char extra) {
    if (!path || *path != '/') return NULL;
    EACH(entry) {
        if (*entry != PACKAGE_FIRST && *entry != IMAGE_FIRST && *entry != extra) continue;
        size_t length = strlen(KEY(entry));
        if (!strncmp(path, KEY(entry), length) && (!path[length] || path[length] == '/')) return entry;
    }
    return NULL;
}

static const char *moved(const char *entry, const char *path, char *room) {
    if (!entry || (*entry != PACKAGE_FIRST && exists(path))) return path;
    return joined(room, VALUE(entry), path + strlen(KEY(entry))) ? room : path;
}

/* A folder's descriptor can be written through, so it is the image's wherever the image has the folder. */
static int only_reads(const char *path, int flags) {
    if (flags & (O_ACCMODE | O_CREAT)) return 0;
    return !(flags & (O_DIRECTORY | O_PATH) && entry_for(path, 0) && exists(path));
}

/* Signal stacks are small, so only a call that needs the room takes it. */
#define MOVE_IF(condition, extra) \
    const char *entry = (condition) ? entry_for(path, extra) : NULL; \
    char room[entry ? PATH_MAX : 1]; \
    path = moved(entry, path, room)
#define WRAP(type, name, condition, extra, parameters, arguments) \
    type name parameters { \
        MOVE_IF(condition, extra); \
        return NEXT(name) arguments; \
    }
#define WRAP_OPEN(name, parameters, ...) \
    int name parameters { \
        va_list rest; \
        va_start(rest, flags); \
        unsigned mode = va_arg(rest, unsigned); \
        va_end(rest); \
        MOVE_IF(only_reads(path, flags), 0); \
        return NEXT(name)(__VA_ARGS__, flags, mode); \
    }
#define READS(mode) (*mode == 'r' && !strchr(mode, '+'))
typedef const char *Path;
typedef char *const *List;

WRAP_OPEN(open, (Path path, int flags, ...), path)
WRAP_OPEN(open64, (Path path, int flags, ...), path)
WRAP_OPEN(openat, (int at, Path path, int flags, ...), at, path)
WRAP_OPEN(openat64, (int at, Path path, int flags, ...), at, path)
WRAP(int, __open_2, only_reads(path, flags), 0, (Path path, int flags), (path, flags))
WRAP(int, __open64_2, only_reads(path, flags), 0, (Path path, int flags), (path, flags))
WRAP(void *, fopen, READS(mode), STREAMS, (Path path, const char *mode), (path, mode))
WRAP(void *, fopen64, READS(mode), STREAMS, (Path path, const char *mode), (path, mode))
WRAP(void *, opendir, 1, STREAMS, (Path path), (path))
WRAP(int, scandir, 1, 0, (Path path, void *out, void *filter, void *order), (path, out, filter, order))
WRAP(int, scandir64, 1, 0, (Path path, void *out, void *filter, void *order), (path, out, filter, order))
WRAP(int, stat, 1, 0, (Path path, void *out), (path, out))
WRAP(int, stat64, 1, 0, (Path path, void *out), (path, out))
WRAP(int, lstat, 1, 0, (Path path, void *out), (path, out))
WRAP(int, lstat64, 1, 0, (Path path, void *out), (path, out))
WRAP(int, fstatat, 1, 0, (int at, Path path, void *out, int flags), (at, path, out, flags))
WRAP(int, fstatat64, 1, 0, (int at, Path path, void *out, int flags), (at, path, out, flags))
WRAP(int, statx, 1, 0, (int at, Path path, int flags, unsigned mask, void *out), (at, path, flags, mask, out))
WRAP(int, access, 1, 0, (Path path, int mode), (path, mode))
WRAP(int, eaccess, 1, 0, (Path path, int mode), (path, mode))
WRAP(int, faccessat, 1, 0, (int at, Path path, int mode, int flags), (at, path, mode, flags))
WRAP(long, readlink, 1, 0, (Path path, char *out, size_t size), (path, out, size))
WRAP(char *, __realpath_chk, 1, 0, (Path path, char *out, size_t size), (path, out, size))
WRAP(int, execv, 1, PROGRAMS, (Path path, List argv), (path, argv))
WRAP(int, execve, 1, PROGRAMS, (Path path, List argv, List env), (path, argv, env))
WRAP(int, posix_spawn, 1, PROGRAMS, (int *pid, Path path, void *actions, void *options, List argv, List env),
     (pid, path, actions, options, argv, env))

/* glibc has two versions of it, and before 2.36 `dlsym` finds the one that cannot allocate. */
char *realpath(Path path, char *out) { return __realpath_chk(path, out, PATH_MAX); }

/* Whether the package has a program of this bare name, which PATH did not lead to. */
static int has_program(char *room, const char *name) {
    char folder[PATH_MAX];
    EACH(entry) {
        if (*entry == PROGRAMS && joined(folder, VALUE(entry), "/") && joined(room, folder, name)) return 1;
    }
    return 0;
}

int execvp(Path path, List argv) {
    char other[PATH_MAX];
    MOVE_IF(1, PROGRAMS);
    NEXT(execvp)(path, argv);
    return errno == ENOENT && !strchr(path, '/') && has_program(other, path) ? NEXT(execvp)(other, argv) : -1;
}

/* glibc's own forms of these go straight to the kernel, past the functions above. */
#define WRAP_LIST(name, with_vector) \
    int name(Path path, const char *first, ...) { \
        va_list rest; \
        size_t count = 1; \
        va_start(rest, first); \
        while (first && va_arg(rest, char *)) count++; \
        va_end(rest); \
        char *argv[count + 1]; \
        argv[0] = (char *)first; \
        argv[count] = NULL; \
        va_start(rest, first); \
        for (size_t at = 1; at < count; at++) argv[at] = va_arg(rest, char *); \
        va_end(rest); \
        return with_vector(path, argv); \
    }
WRAP_LIST(execl, execv)
WRAP_LIST(execlp, execvp)

int posix_spawnp(int *pid, Path path, void *actions, void *options, List argv, List env) {
    char other[PATH_MAX];
    MOVE_IF(1, PROGRAMS);
    int error = NEXT(posix_spawnp)(pid, path, actions, options, argv, env);
    if (error != ENOENT || strchr(path, '/') || !has_program(other, path)) return error;
    return NEXT(posix_spawnp)(pid, other, actions, options, argv, env);
}

void *dlopen(Path, int);

__attribute__((noinline)) static void *open_plug_in(Path path, int flags) {
    MOVE_IF(1, 0);
    return NEXT(dlopen)(path, flags);
}

/* glibc takes the search path from the return address, which a tail call leaves as the caller's. */
void *dlopen(Path path, int flags) {
    return entry_for(path, 0) ? open_plug_in(path, flags) : NEXT(dlopen)(path, flags);
}

static char *value_of(char kind, const char *name) {
    EACH(entry) {
        if (*entry != kind || strncmp(KEY(entry), name, PATH_MAX)) continue;
        if (kind != VARIABLE || exists(VALUE(entry))) return (char *)VALUE(entry);
    }
    return NULL;
}

char *getenv(const char *name) { return NEXT(getenv)(name) ?: value_of(VARIABLE, name); }

char *secure_getenv(const char *name) { return NEXT(secure_getenv)(name) ?: value_of(VARIABLE, name); }

/* glibc reads its own variables without going through `getenv`, so for the length of one call the
 * environment is a copy with one more. Another thread may still be reading a copy, which is therefore never
 * freed, and is used again while the environment stays the same. */
static char **usual, **copy, busy;
static size_t copied;

static int lend(const char *name) {
    char *setting = value_of(GLIBC, name);
    if (!setting || NEXT(getenv)(name)) return 0;
    while (__atomic_test_and_set(&busy, __ATOMIC_ACQUIRE)) sched_yield();
    size_t count = 0;
    for (usual = __environ; usual && usual[count];) count++;
    if (!copy || copied != count || copy[count] != setting || memcmp(copy, usual, count * sizeof *copy)) {
        copy = malloc((count + 2) * sizeof *copy);
        if (copy) {
            memcpy(copy, usual, count * sizeof *copy);
            copy[count] = setting;
            copy[count + 1] = NULL;
            copied = count;
        }
    }
    __environ = copy ?: usual;
    return 1;
}

static void take_back(void) {
    __environ = usual;
    __atomic_clear(&busy, __ATOMIC_RELEASE);
}

/* The package has one locale, so a call for another does not disturb the environment. */
static int may_be_bundled(const char *locale) { return locale && (!*locale || !strncmp(locale, "C.", 2) || strchr(locale, ';')); }

/* The thread that had lent it does not exist in the child. */
static void after_fork(void) {
    if (busy) take_back();
}

#define WRAP_LOCALE(type, name, parameters, arguments) \
    type name parameters { \
        type locale = NEXT(name) arguments; \
        if (!locale && may_be_bundled(wanted) && lend("LOCPATH")) { \
            locale = NEXT(name) arguments; \
            take_back(); \
        } \
        return locale; \
    }
WRAP_LOCALE(char *, setlocale, (int category, const char *wanted), (category, wanted))
WRAP_LOCALE(void *, newlocale, (int mask, const char *wanted, void *base), (mask, wanted, base))
WRAP_LOCALE(void *, __newlocale, (int mask, const char *wanted, void *base), (mask, wanted, base))

__attribute__((constructor)) static void start(void) {
    int before = errno;
    /* `dlsym` is not safe in a signal handler or after `vfork`, where many of these are called. */
#define RESOLVE(name) (void)FIND(name);
    FUNCTIONS(RESOLVE)
    __register_atfork(NULL, NULL, after_fork, NULL);
    /* glibc reads its list of character sets once, at the first conversion. This one is built in. */
    if (lend("GCONV_PATH")) {
        void *conversion = iconv_open("UCS-4", "UTF-8");
        take_back();
        if (conversion != (void *)-1) iconv_close(conversion);
    }
    errno = before;
}
