// Busy threads whose system calls must all end as they would untraced. It prints "ready", and at its end what went wrong.
// patient ROUNDS
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static int rounds, pipes[2], handled;
static volatile unsigned long sink;
static char large[1 << 18];

#define WANT(condition) ((condition) || printf("wrong: %s (errno %d)\n", #condition, errno))

static inline __attribute__((always_inline)) void spin(void) {
  for (int i = 0; i < 100000; i++) sink = sink % 3 ? sink * 5 + 1 : sink / 3 + 7;
}

__attribute__((noinline)) void spin_open(void) { spin(); }
__attribute__((noinline)) void spin_blocked(void) { spin(); sink++; }

static void call(int poll, void (*work)(void)) {
  struct epoll_event event;
  sigset_t all;
  sigfillset(&all);
  work();
  WANT(write(pipes[1], large, sizeof large) == sizeof large);
  work();
  WANT(epoll_wait(poll, &event, 1, 1) == 0);
  work();
  WANT(getrandom(large, 1 << 16, 0) == 1 << 16);
  work();
  WANT(sigtimedwait(&all, NULL, &(struct timespec){0, 100000}) == -1 && errno == EAGAIN);
  // It finds the one signal that it sent itself while it blocked all.
  sigset_t before;
  pthread_sigmask(SIG_BLOCK, &all, &before);
  pthread_kill(pthread_self(), SIGURG);
  work();
  WANT(sigtimedwait(&all, NULL, &(struct timespec){0}) == SIGURG && sigtimedwait(&all, NULL, &(struct timespec){0}) == -1);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void *busy(void *blocks) {
  sigset_t all;
  sigfillset(&all);
  if (blocks) pthread_sigmask(SIG_BLOCK, &all, NULL);
  for (int i = 0, poll = epoll_create1(0); i < rounds; i++) call(poll, blocks ? spin_blocked : spin_open);
  return NULL;
}

static void *drain(void *unused) {
  static char buffer[1 << 14];
  while (read(pipes[0], buffer, sizeof buffer) > 0) {}
  return NULL;
}

static void count(int signal) { handled++; }

int main(int argc, char **argv) {
  pthread_t open, blocked, drainer;
  struct rusage before, after;
  rounds = atoi(argv[1]);
  signal(SIGWINCH, count);
  WANT(pipe(pipes) == 0);
  pthread_create(&drainer, NULL, drain, NULL);
  puts("ready");
  fflush(stdout);
  getchar();
  pthread_create(&open, NULL, busy, NULL);
  pthread_create(&blocked, NULL, busy, &blocked);
  getrusage(RUSAGE_THREAD, &before);
  pthread_join(open, NULL);
  pthread_join(blocked, NULL);
  getrusage(RUSAGE_THREAD, &after);
  WANT(after.ru_nvcsw - before.ru_nvcsw < 20);
  WANT(handled == 0);
}
