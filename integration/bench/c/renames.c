// Renames a path away and back, and prints the mean time of one rename in microseconds.
// Usage: renames PATH COUNT
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    const char *names[] = {argv[1], "renamed"};
    int count = atoi(argv[2]);
    double began = microseconds();
    for (int at = 0; at < count; at++)
        if (rename(names[at % 2], names[(at + 1) % 2]))
            return perror("rename"), 1;
    printf("%f\n", (microseconds() - began) / count);
    return count % 2 && rename(names[1], names[0]);
}
