// Plays an aio-wasm that a module has taken over: it offers its own bytes as the code of each module named.
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

static void report(int channel, char *text, const char *path) {
    int file = open(path, O_RDONLY);
    _Alignas(struct cmsghdr) char space[CMSG_SPACE(sizeof file)] = {0};
    struct iovec data = {text, strlen(text)};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1, .msg_control = space, .msg_controllen = sizeof space};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &file, sizeof file);
    sendmsg(channel, &message, MSG_NOSIGNAL);
}

int main(int count, char **words) {
    int channel;
    if (count < 2 || sscanf(words[1], "{\"channel\":%d", &channel) != 1) return 1;
    for (int at = 2; at < count; at++) {
        report(channel, "{\"Found\":{\"compiler\":1}}", words[at]);
        report(channel, "\"Compiled\"", words[0]);
    }
    return 0;
}
