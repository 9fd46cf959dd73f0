// What the tests of the back end wasm need beyond probes/act.c. The first argument says what to do.
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int rename(const char *from, const char *to);

static int say(const char *text) {
    return write(1, text, strlen(text)) < 0 || write(1, "\n", 1) < 0;
}

static int list(const char *path) {
    DIR *folder = opendir(path);
    if (!folder) return 1;
    for (struct dirent *entry; (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, "..")) say(entry->d_name);
    return 0;
}

// It then waits to be ended.
static int fill(const char *path) {
    static char block[1 << 20];
    int file = open(path, O_WRONLY | O_CREAT, 0600);
    for (int done = 0; done < 48; done++)
        if (write(file, block, sizeof block) < 0) return 1;
    return sleep(600);
}

static int descend(volatile int depth) {
    return depth < 0 ? 0 : descend(depth + 1) + 1;
}

int main(int count, char **words) {
    const char *verb = count > 1 ? words[1] : "";
    if (!strcmp(verb, "list")) return list(words[2]);
    if (!strcmp(verb, "fill")) return fill(words[2]);
    if (!strcmp(verb, "link")) return symlink(words[2], words[3]) != 0;
    if (!strcmp(verb, "rename")) return rename(words[2], words[3]) != 0;
    if (!strcmp(verb, "descend")) return descend(0);
    if (!strcmp(verb, "poll")) return poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, 20) != 0;
    if (!strcmp(verb, "terminal")) return !isatty(1);
    while (!strcmp(verb, "chatter")) say("y");
    __builtin_trap();
}
