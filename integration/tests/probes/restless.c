// Never stays the same thread for long. With "fork" each process hands over to a child. With "exec" the first
// thread ends, and another executes the program again, which ends the rest.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *idle(void *unused) {
    for (;;) usleep(500);
    return unused;
}

static void *execute(void *arguments) {
    char **words = arguments;
    usleep(100);
    execvp(words[0], words);
    abort();
}

int main(int count, char **words) {
    if (count != 2) return 2;
    while (strcmp(words[1], "fork") == 0) {
        usleep(500);
        if (fork() > 0) _exit(0);
    }
    pthread_t thread;
    for (int at = 0; at < 4; at++) pthread_create(&thread, NULL, idle, NULL);
    pthread_create(&thread, NULL, execute, words);
    pthread_exit(NULL);
}
