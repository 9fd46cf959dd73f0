// A CPU-bound job: a given number of steps of arithmetic and cached memory access, with no system calls.
#include <stdint.h>
#include <stdlib.h>

enum { SLOTS = 2048 };

// Volatile, so that the compiler cannot drop a loop whose result nobody reads.
static volatile uint64_t table[SLOTS];

int main(int count, char **arguments) {
    if (count != 2) return 2;
    uint64_t state = 1;
    for (uint64_t left = strtoull(arguments[1], NULL, 10); left > 0; left--) {
        state = state * 6364136223846793005u + left;
        table[(state >> 40) % SLOTS] += state;
    }
    return 0;
}
