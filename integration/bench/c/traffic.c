// The client of the network suite: traffic download|upload|connections|crowd COUNT PORT direct|gateway
// It prints the nanoseconds that the work took.
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static struct sockaddr_in server = {.sin_family = AF_INET};
static char block[128 << 10];

static void must(int holds, const char *what) {
    if (!holds) err(1, "%s", what);
}

// The gateway's name server gives the host's "localhost" an address, which takes the path of any allowed name.
static void look_up(void) {
    static const char query[] = "\0\1\1\0\0\1\0\0\0\0\0\0\11localhost\0\0\1\0\1";
    struct sockaddr_in resolver = {AF_INET, htons(53), {inet_addr("198.18.0.1")}, {0}};
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    must(sendto(fd, query, sizeof query - 1, 0, (void *)&resolver, sizeof resolver) > 0, "query");
    ssize_t length = read(fd, block, sizeof block);
    must(length > (ssize_t)sizeof query, "answer");
    memcpy(&server.sin_addr, block + length - 4, 4);
    close(fd);
}

static int dial(int flags) {
    int fd = socket(AF_INET, SOCK_STREAM | flags, 0);
    must(fd >= 0 && (connect(fd, (void *)&server, sizeof server) == 0 || flags), "connect");
    return fd;
}

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(int argc, char **argv) {
    if (argc != 5) errx(2, "expected four arguments");
    const char *job = argv[1];
    long long count = atoll(argv[2]);
    int through_gateway = !strcmp(argv[4], "gateway");
    server.sin_port = htons(atoi(argv[3]));
    server.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    if (through_gateway) look_up();
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);

    long long start = now();
    if (!strcmp(job, "download")) {
        int fd = dial(0);
        must(write(fd, "d", 1) == 1, "write");
        for (ssize_t got; count > 0; count -= got) must((got = read(fd, block, sizeof block)) > 0, "read");
    } else if (!strcmp(job, "upload")) {
        int fd = dial(0);
        must(write(fd, "u", 1) == 1, "write");
        for (ssize_t put; count > 0; count -= put) must((put = write(fd, block, sizeof block)) > 0, "write");
        must(shutdown(fd, SHUT_WR) == 0 && read(fd, block, 1) == 1, "finish");
    } else if (!strcmp(job, "connections")) {
        while (count--) {
            if (through_gateway) look_up();
            int fd = dial(0);
            must(write(fd, "p", 1) == 1 && read(fd, block, 1) == 1, "exchange");
            close(fd);
        }
    } else {
        int *fds = calloc(count, sizeof *fds);
        for (int at = 0; at < count; at++) fds[at] = dial(SOCK_NONBLOCK);
        for (int at = 0; at < count; at++) must(!fcntl(fds[at], F_SETFL, 0) && write(fds[at], "c", 1) == 1, "write");
        for (int at = 0; at < count; at++) must(read(fds[at], block, 1) == 1, "read");
    }
    printf("%lld\n", now() - start);
}
