// Calls getpid through x86's 32-bit entry, and prints "ok" or "refused".
#include <stdio.h>

int main(void) {
    int result = 20;
#ifdef __x86_64__
    __asm__ volatile("int $0x80" : "+a"(result) : : "r8", "r9", "r10", "r11", "memory");
#else
    result = -1;
#endif
    puts(result > 0 ? "ok" : "refused");
    return 0;
}
