// Makes one raw system call, and prints "ok" or the name of its errno.
// Usage: syscall NUMBER [ARGUMENT]...  An argument that is not a number is passed as a string.
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    unsigned long words[7] = {0};
    for (int at = 1; at < argc && at <= 7; at++) {
        char *end;
        unsigned long number = strtoul(argv[at], &end, 0);
        words[at - 1] = *end ? (unsigned long)argv[at] : number;
    }
    long result = syscall(words[0], words[1], words[2], words[3], words[4], words[5], words[6]);
    puts(result < 0 ? strerrorname_np(errno) : "ok");
    return 0;
}
