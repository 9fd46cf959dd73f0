// Makes bare file system calls, without capabilities, and prints whether each worked.
// Usage: files [VERB PATH ARGUMENT]...
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// Calls `act` on each entry of a folder, in order of name.
static int each(const char *folder, int (*act)(const char *)) {
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort), failed = count < 0;
    for (int at = 0; at < count; at++) {
        char path[4096], *name = entries[at]->d_name;
        snprintf(path, sizeof path, "%s/%s", folder, name);
        if (strcmp(name, ".") && strcmp(name, ".."))
            failed |= act(path);
    }
    return failed;
}

// One line for each file: its path, its mode and the words in it.
static int list(const char *path) {
    struct stat found = {0};
    char content[4096] = "";
    lstat(path, &found);
    int file = S_ISREG(found.st_mode) ? open(path, O_RDONLY) : -1;
    ssize_t length = file < 0 ? readlink(path, content, 4095) : read(file, content, 4095);
    while (length-- > 0)
        content[length] = content[length] == '\n' ? ' ' : content[length];
    close(file);
    printf("%s %o %s\n", path, found.st_mode, content);
    return S_ISDIR(found.st_mode) ? each(path, list) : 0;
}

static int erase(const char *path) {
    return unlink(path) && (each(path, erase) | rmdir(path));
}

static int put(const char *path, const char *line, int flags) {
    int file = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | flags, 0644);
    return file < 0 || (dprintf(file, "%s\n", line) < 0) | close(file);
}

static int act(const char *verb, const char *path, const char *argument) {
#define ON(name) if (!strcmp(verb, name)) return
    struct stat found;
    ON("list") each(path, list);
    ON("write") put(path, argument, O_TRUNC);
    ON("append") put(path, argument, O_APPEND);
    ON("replace") put(argument, argument, O_EXCL) || (rename(argument, path) && !unlink(argument));
    ON("open") close(open(path, O_RDWR | O_NOFOLLOW));
    ON("touch") utimensat(AT_FDCWD, path, NULL, AT_SYMLINK_NOFOLLOW);
    ON("erase") erase(path);
    ON("mkdir") mkdir(path, 0755);
    ON("symlink") symlink(argument, path);
    ON("rename") rename(path, argument);
    ON("exchange") renameat2(AT_FDCWD, path, AT_FDCWD, argument, RENAME_EXCHANGE);
    ON("chmod") lstat(path, &found) || chmod(path, strtol(argument, NULL, 8));
    exit(2);
}

int main(int argc, char **argv) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    if (syscall(SYS_capset, &header, (struct __user_cap_data_struct[2]){0}))
        return 2;
    for (int at = 1; at + 2 < argc; at += 3)
        printf("%s %s\n", argv[at], act(argv[at], argv[at + 1], argv[at + 2]) ? "failed" : "worked");
    return 0;
}
