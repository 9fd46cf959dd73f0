/* describe FOLDER: prints one line for each thing in it, with all that an image keeps of it. */
#define _GNU_SOURCE
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

static int describe(const char *path, const struct stat *found, int kind, struct FTW *place) {
    char text[4096] = "", names[4096];
    unsigned long sum = 0;
    (void)place;
    if (kind == FTW_NS) return puts("listed, and not there"), 1;
    FILE *file = S_ISREG(found->st_mode) ? fopen(path, "r") : NULL;
    for (int byte; file && (byte = getc_unlocked(file)) != EOF;) sum = sum * 31 + byte + 1;
    if (file) fclose(file);
    if (S_ISLNK(found->st_mode) && readlink(path, text, sizeof text - 1) < 0) return 1;
    printf("%s %o %u:%u %lx %s", path, found->st_mode, found->st_uid, found->st_gid, sum, text);
    ssize_t length = llistxattr(path, names, sizeof names);
    for (char *name = names; name < names + length; name += strlen(name) + 1) {
        /* For a user it holds the owner, which umoci fails to put on what is read-only. */
        if (!strcmp(name, "user.rootlesscontainers") && !(found->st_mode & S_IWUSR)) continue;
        ssize_t size = lgetxattr(path, name, text, sizeof text);
        printf(" %s=", name);
        for (ssize_t at = 0; at < size; at++) printf("%02x", text[at] & 255);
    }
    /* A folder that no entry names has the time of its unpacking. */
    if (!S_ISDIR(found->st_mode)) printf(" %ld #%lu", (long)found->st_mtime, (unsigned long)found->st_ino);
    putchar('\n');
    return 0;
}

int main(int count, char **words) { return count != 2 || nftw(words[1], describe, 64, FTW_PHYS); }
