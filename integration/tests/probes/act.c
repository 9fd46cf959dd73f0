// Does what its arguments say, one after the other. It builds for WASI too, so one test serves every back end.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifndef __wasi__
#include <arpa/inet.h>
#endif

static int copy(FILE *from) {
    if (!from) return 1;
    for (int byte; (byte = getc(from)) != EOF;) putchar(byte);
    return 0;
}

static int create(const char *path) {
    FILE *file = fopen(path, "w");
    return !file || fputs("written\n", file) < 0 || fclose(file);
}

static int use(int mebibytes) {
    for (int done = 0; done < mebibytes; done++) {
        volatile char *block = malloc(1 << 20);
        if (!block) return 1;
        for (int at = 0; at < 1 << 20; at += 4096) block[at] = 1;
    }
    return 0;
}

static int dial(int port) {
#ifdef __wasi__
    // WASI has no call that makes a socket, so one could only be handed in.
    (void)port;
    return 1;
#else
    struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    return connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&to, sizeof to) != 0;
#endif
}

static int act(const char *verb, const char *word) {
    if (!strcmp(verb, "print")) return puts(word) < 0;
    if (!strcmp(verb, "warn")) return fprintf(stderr, "%s\n", word) < 0;
    if (!strcmp(verb, "env")) return !getenv(word) || puts(getenv(word)) < 0;
    if (!strcmp(verb, "read")) return copy(strcmp(word, "-") ? fopen(word, "r") : stdin);
    if (!strcmp(verb, "write")) return create(word);
    if (!strcmp(verb, "use")) return use(atoi(word));
    if (!strcmp(verb, "dial")) return dial(atoi(word));
    if (!strcmp(verb, "sleep")) return sleep(atoi(word));
    if (!strcmp(verb, "exit")) exit(atoi(word));
    // The word only marks the process.
    for (volatile int spins = !strcmp(verb, "spin"); spins;) {}
    return 2;
}

int main(int count, char **words) {
    for (int at = 1; at + 1 < count; at += 2) {
        int failed = act(words[at], words[at + 1]);
        fflush(stdout);
        if (failed) return fprintf(stderr, "cannot %s %s\n", words[at], words[at + 1]), 1;
    }
    return 0;
}
