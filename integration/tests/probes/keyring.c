// Prints the name of the session keyring, or runs a command in a new one.
// Usage: keyring [NAME COMMAND...]
#include <linux/keyctl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
    char description[512] = "";
    if (argc > 2)
        return syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, argv[1]) < 0 ? 1 : execvp(argv[2], argv + 2);
    if (syscall(SYS_keyctl, KEYCTL_DESCRIBE, KEY_SPEC_SESSION_KEYRING, description, sizeof description) < 0)
        return 1;
    puts(strrchr(description, ';') + 1);
    return 0;
}
