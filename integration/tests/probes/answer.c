// Makes the next call on a seccomp listener, which is its standard input, fail with an errno.
// Usage: answer ERRNO
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

int main(int argc, char **argv) {
    struct seccomp_notif call = {0};
    if (argc != 2 || ioctl(0, SECCOMP_IOCTL_NOTIF_RECV, &call))
        return 2;
    printf("%d\n", call.data.nr);
    struct seccomp_notif_resp answer = {.id = call.id, .error = -atoi(argv[1])};
    return ioctl(0, SECCOMP_IOCTL_NOTIF_SEND, &answer) != 0;
}
