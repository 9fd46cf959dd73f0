// Does what a tracer could disturb, prints a word for each thing that worked, and dies of SIGSEGV.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void *look(void *unused) {
    struct stat found;
    if (fstatat(AT_FDCWD, "/", &found, AT_NO_AUTOMOUNT) == 0 && S_ISDIR(found.st_mode)) puts("thread");
    return unused;
}

static pid_t idler(void) {
    pid_t child = fork();
    while (child == 0) pause();
    return child;
}

int main(void) {
    setbuf(stdout, NULL);
    pthread_t thread;
    if (pthread_create(&thread, NULL, look, NULL) == 0) pthread_join(thread, NULL);

    int status;
    pid_t child = idler();
    kill(child, SIGSTOP);
    if (waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status)) puts("stopped");
    kill(child, SIGCONT);
    kill(child, SIGTERM);
    if (waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGTERM) puts("continued");

    if ((child = fork()) == 0) _exit(ptrace(PTRACE_TRACEME, 0, 0, 0) || raise(SIGUSR1));
    if (waitpid(child, &status, 0) == child && WIFSTOPPED(status)) puts("submitted");

    child = idler();
    if (ptrace(PTRACE_ATTACH, child, 0, 0) == 0 && waitpid(child, &status, 0) == child) puts("attached");
    return raise(SIGSEGV);
}
