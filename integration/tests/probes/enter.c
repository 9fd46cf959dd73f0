// Becomes a test's command. It does the work of setsid, nsenter and setpriv, which cost more than most commands.
// Usage: enter [-c] [-t PID] [-u ID -g GROUP] PROGRAM [ARGUMENT]...
// The command leads a new session, with -c on the terminal that is its input. It joins the mount and network
// namespaces of PID. Its user and its group are ID, and GROUP is its one supplementary group.
#define _GNU_SOURCE
#include <err.h>
#include <grp.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int check(int result, const char *what) {
    if (result < 0)
        err(126, "%s", what);
    return result;
}

int main(int argc, char **argv) {
    int option, id = -1;
    gid_t group = -1;
    check(setsid(), "setsid");
    // glibc's posix_spawn leaves its own two signals ignored, and its sigaction refuses them.
    for (int number = 32; number <= 33; number++)
        check(syscall(SYS_rt_sigaction, number, (long[4]){0}, NULL, 8), "rt_sigaction");
    while ((option = getopt(argc, argv, "+ct:u:g:")) != -1) {
        if (option == 'c')
            check(ioctl(0, TIOCSCTTY, 1), "TIOCSCTTY");
        else if (option == 't')
            check(setns(check(syscall(SYS_pidfd_open, atoi(optarg), 0), "pidfd_open"), CLONE_NEWNS | CLONE_NEWNET),
                  "setns");
        else if (option == 'u')
            id = atoi(optarg);
        else if (option == 'g')
            group = atoi(optarg);
        else
            return 2;
    }
    if (id != -1) {
        check(setgroups(1, &group), "setgroups");
        check(setresgid(id, id, id), "setresgid");
        check(setresuid(id, id, id), "setresuid");
    }
    execvp(argv[optind], argv + optind);
    err(127, "%s", argv[optind]);
}
