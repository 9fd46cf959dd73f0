// A lower bound on launch time: runs /bin/true behind only the kernel objects that isolation needs.
//
// Usage: floor ROOTFS SCRATCH_DIR
// Its filter allows every call and it masks nothing, so never use it to confine anything.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FAILED = 125, STACK_BYTES = 128 * 1024 };

struct launch {
    const char *image;
    const char *staging;
    uid_t uid;
    gid_t gid;
};

static void check(long result, const char *action, const char *object) {
    if (result == -1) err(FAILED, "cannot %s %s", action, object);
}

// The kernel takes an id map in a single write only, which dprintf makes of so short a text.
static void map_to_itself(const char *map, unsigned id) {
    int file = open(map, O_WRONLY | O_CLOEXEC);
    check(file, "open", map);
    check(dprintf(file, "%u %u 1\n", id, id), "write", map);
}

static void keep_callers_ids(const struct launch *launch) {
    // A process may map its own group only once it has given up setgroups.
    int file = open("/proc/self/setgroups", O_WRONLY | O_CLOEXEC);
    check(file, "open", "setgroups");
    check(write(file, "deny", 4), "write", "setgroups");
    map_to_itself("/proc/self/gid_map", launch->gid);
    map_to_itself("/proc/self/uid_map", launch->uid);
}

// Leaves the working directory at the top of the new root.
static void assemble_root(const struct launch *launch) {
    static const struct {
        const char *type, *place;
    } fresh[] = {{"tmpfs", "tmp"}, {"tmpfs", "dev"}, {"proc", "proc"}};

    // An upper layer on disk would be synced when the overlay goes away.
    check(mount("none", launch->staging, "tmpfs", 0, ""), "mount tmpfs on", launch->staging);
    check(chdir(launch->staging), "enter", launch->staging);
    check(mkdir("top", 0700), "create", "the upper layer");
    check(mkdir("spare", 0700), "create", "the work folder");

    char *layers;
    check(asprintf(&layers, "userxattr,upperdir=top,workdir=spare,lowerdir=%s", launch->image), "describe",
          "the layers");
    // Covering its own upper layer saves the overlay a mount point.
    check(mount("none", "top", "overlay", 0, layers), "mount an overlay of", launch->image);
    check(chdir("top"), "enter", "the overlay");

    for (size_t i = 0; i < sizeof fresh / sizeof *fresh; i++)
        check(mount("none", fresh[i].place, fresh[i].type, MS_NODEV | MS_NOEXEC | MS_NOSUID, ""), "mount",
              fresh[i].place);
}

static void leave_host(void) {
    check(syscall(SYS_pivot_root, ".", "."), "pivot into", "the overlay");
    check(umount2(".", MNT_DETACH), "detach", "the host's root");
}

static void give_up_privilege(void) {
    // The kernel refuses the first number past its last capability.
    unsigned long capability = 0;
    while (prctl(PR_CAPBSET_DROP, capability, 0UL, 0UL, 0UL) != -1) capability++;

    struct sock_filter verdict[] = {{.code = BPF_RET | BPF_K, .k = SECCOMP_RET_ALLOW}};
    struct sock_fprog program = {.len = 1, .filter = verdict};
    check(prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL), "set", "no_new_privs");
    check(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program), "install", "the filter");
}

static int inside(void *launch) {
    keep_callers_ids(launch);
    assemble_root(launch);
    leave_host();
    give_up_privilege();
    execv("/bin/true", (char *[]){"/bin/true", NULL});
    err(FAILED, "cannot run /bin/true");
}

int main(int count, char **arguments) {
    static _Alignas(16) char stack[STACK_BYTES];
    if (count != 3) errx(FAILED, "usage: floor ROOTFS SCRATCH_DIR");
    struct launch launch = {arguments[1], arguments[2], geteuid(), getegid()};

    // Lending the child this address space until it executes avoids copying page tables.
    int sharing = CLONE_VM | CLONE_VFORK;
    int namespaces = CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWUSER | CLONE_NEWUTS;
    check(clone(inside, stack + STACK_BYTES, sharing | namespaces | SIGCHLD, &launch), "create", "namespaces");

    int outcome;
    check(wait(&outcome), "wait for", "the child");
    return outcome == 0 ? 0 : FAILED;
}
