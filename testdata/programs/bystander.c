// Shows what a tracer might change. Usage: bystander NAME [ARG]...
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static void handle(int sig) { (void)sig; }

// A child sends us sig every 20 ms, for as long as we live.
static void pester(int sig) {
  pid_t parent = getpid();
  if (fork()) return;
  do usleep(20000);
  while (getppid() == parent && !kill(parent, sig));
  _exit(0);
}

static void report(int result) { printf("%d %s\n", result, result < 0 ? strerror(errno) : "ok"); }

static void filter(int call, unsigned action) {
  struct sock_filter code[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, action),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code})) exit(3);
}

int main(int argc, char **argv) {
  const char *name = argc > 1 ? argv[1] : "";
  sigset_t set;
  sigemptyset(&set);
  setvbuf(stdout, 0, _IOLBF, 0);
  if (!strcmp(name, "epoll")) {
    signal(SIGUSR1, SIG_IGN);
    signal(SIGUSR2, handle);
    pester(atoi(argv[2]));
    report(epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 300));
  } else if (!strcmp(name, "sigtimedwait")) {
    sigaddset(&set, SIGUSR1);
    pester(SIGWINCH);
    report(sigtimedwait(&set, 0, &(struct timespec){0, 300000000}));
  } else if (!strcmp(name, "count")) {
    // Real-time signals queue, so each copy shows. The next one ends the count.
    sigaddset(&set, SIGRTMIN + 2);
    sigaddset(&set, SIGRTMIN + 3);
    sigprocmask(SIG_BLOCK, &set, 0);
    puts("ready");
    int count = 0;
    while (sigwaitinfo(&set, 0) != SIGRTMIN + 3) if (!count++) puts("got it");
    printf("%d\n", count);
  } else if (!strcmp(name, "masked")) {
    sigaddset(&set, SIGTERM);
    sigaddset(&set, SIGCONT);
    sigaddset(&set, SIGUSR2);
    sigprocmask(SIG_BLOCK, &set, 0);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGQUIT, SIG_IGN);
    signal(SIGCHLD, SIG_IGN);
    execvp(argv[2], argv + 2);
  } else if (!strcmp(name, "no_ptrace")) {
    filter(SYS_ptrace, SECCOMP_RET_ERRNO | EPERM);
    execvp(argv[2], argv + 2);
  } else if (!strcmp(name, "forbidden")) {
    filter(SYS_getppid, SECCOMP_RET_KILL_PROCESS);
    return getppid() < 0;
  } else {
    return 2;
  }
  return 0;
}
