// Starts children until the kernel refuses or there are MOST, and prints how many it got.
// Usage: spawn MOST  It fails if it was refused. The children end with it.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int lifeline[2], started = 0;
    if (argc != 2 || pipe(lifeline))
        return 2;
    for (int most = atoi(argv[1]); started < most; started++) {
        pid_t child = fork();
        if (child < 0)
            break;
        if (child == 0) {
            char byte;
            close(lifeline[1]);
            _exit(read(lifeline[0], &byte, 1) != 0);
        }
    }
    printf("%d\n", started);
    return started < atoi(argv[1]);
}
