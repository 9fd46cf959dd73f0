// Exchanges two paths over and over until its input ends, and leaves them as they were.
// Usage: swap ONE OTHER
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>

int main(int argc, char **argv) {
    struct pollfd input = {.fd = 0, .events = POLLIN};
    if (argc != 3 || puts("swapping") < 0 || fflush(stdout))
        return 2;
    for (unsigned swaps = 0; swaps % 2 || poll(&input, 1, 0) == 0; swaps++)
        if (renameat2(AT_FDCWD, argv[1], AT_FDCWD, argv[2], RENAME_EXCHANGE))
            return 1;
    return 0;
}
