// Usage: hangs CASE [THREADS]. It prints "ready" once the case has begun, and then hangs.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

pthread_mutex_t accounts = PTHREAD_MUTEX_INITIALIZER, journal = PTHREAD_MUTEX_INITIALIZER;
pthread_rwlock_t index_lock = PTHREAD_RWLOCK_INITIALIZER;
pthread_barrier_t together;
volatile long sink;
long count;

NOINLINE void app_mutex_lock(pthread_mutex_t *mutex) { sink = pthread_mutex_lock(mutex); }

#define CROSS(name, first, second)       \
  NOINLINE void *name(void *argument) {  \
    first;                               \
    pthread_barrier_wait(&together);     \
    second;                              \
    sink = 1;                            \
    return argument;                     \
  }

static struct timespec tomorrow(void) { return (struct timespec){time(NULL) + 86400, 0}; }
pthread_mutex_t *forks;

CROSS(transfer, app_mutex_lock(&accounts), app_mutex_lock(&journal))
CROSS(audit, app_mutex_lock(&journal), app_mutex_lock(&accounts))
CROSS(patient, app_mutex_lock(&journal), struct timespec limit = tomorrow(); pthread_mutex_timedlock(&accounts, &limit))
CROSS(reindex, pthread_rwlock_wrlock(&index_lock), app_mutex_lock(&accounts))
CROSS(search, app_mutex_lock(&accounts), pthread_rwlock_rdlock(&index_lock))
CROSS(logger, flockfile(stderr), app_mutex_lock(&accounts))
CROSS(complain, app_mutex_lock(&accounts), fprintf(stderr, "%ld\n", count))
CROSS(worker, , app_mutex_lock(&accounts))
CROSS(sleeper, app_mutex_lock(&accounts), pause())
CROSS(dine, app_mutex_lock(&forks[(long)argument]), app_mutex_lock(&forks[((long)argument + 1) % count]))
CROSS(idle, , pause())
CROSS(spin, , for (;;) sink++)

NOINLINE void *forget(void *argument) {
  app_mutex_lock(&accounts);
  return argument;
}

// These two say what a stop would have changed.
NOINLINE void *send_all(void *argument) {
  static char block[1 << 20];
  pthread_barrier_wait(&together);
  if (write((long)argument, block, sizeof block) != sizeof block) puts("the write was cut short");
  return argument;
}

NOINLINE void *await_events(void *argument) {
  struct epoll_event event;
  pthread_barrier_wait(&together);
  if (epoll_wait(epoll_create1(0), &event, 1, 1000000) < 0) puts("the wait was interrupted");
  return argument;
}

NOINLINE void *stream(void *argument) {
  static char block[1 << 20];
  pthread_barrier_wait(&together);
  while (write((long)argument, block, sizeof block) == sizeof block) {}
  puts("the write was cut short");
  return argument;
}

NOINLINE void *drain(void *argument) {
  static char block[1 << 16];
  pthread_barrier_wait(&together);
  while (read((long)argument, block, sizeof block) > 0) {}
  return argument;
}

// It prints how long it has stood still, in microseconds, whenever that was for over 0.2 ms.
NOINLINE void *tell_pauses(void *argument) {
  pthread_barrier_wait(&together);
  for (long last = 0;;) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    long now = time.tv_sec * 1000000 + time.tv_nsec / 1000;
    if (last && now - last > 200) printf("%ld\n", now - last);
    last = now;
  }
  return argument;
}

static pthread_t start(void *(*run)(void *), const char *name, long argument) {
  pthread_t thread;
  pthread_create(&thread, NULL, run, (void *)argument);
  pthread_setname_np(thread, name);
  return thread;
}

#define START(run, argument) (last = start(run, #run, argument))
#define CASE(name, threads) if (!strcmp(argv[1], name) && !pthread_barrier_init(&together, NULL, (threads) + 1))

int main(int argc, char **argv) {
  pthread_t last = 0;
  int ends[2];
  count = argc > 2 ? atol(argv[2]) : 0;
  forks = calloc(count + 1, sizeof *forks);
  setvbuf(stdout, NULL, _IONBF, 0);
  if (pipe(ends)) return 1;
#ifdef RECURSIVE
  pthread_mutexattr_t kind;
  pthread_mutexattr_init(&kind);
  pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_RECURSIVE);
  pthread_mutex_init(&accounts, &kind);
  pthread_mutex_init(&journal, &kind);
#endif
  CASE("cross", 2) START(transfer, 0), START(audit, 0);
  CASE("pauses", count) for (long i = 0; i < count; i++) last = start(i ? idle : tell_pauses, "pool", 0);
  CASE("timed", 2) START(transfer, 0), START(patient, 0);
  CASE("rwlock", 2) START(reindex, 0), START(search, 0);
  CASE("stream", 2) START(logger, 0), START(complain, 0);
  CASE("queue", 4) START(sleeper, 0), START(worker, 0), START(worker, 0), START(worker, 0);
  CASE("dine", count) for (long i = 0; i < count; i++) START(dine, i);
  CASE("join", 1) app_mutex_lock(&accounts), START(worker, 0);
  CASE("ended", 1) pthread_join(START(forget, 0), NULL), START(worker, 0);
  CASE("forked", 0) {
    app_mutex_lock(&accounts);
    if (fork()) pause();
  }
  CASE("heir", 1) {
    app_mutex_lock(&accounts);
    if (fork()) pause();
    START(worker, 0);
    pthread_barrier_wait(&together);
    puts("ready");
    pause(); // it could still unlock
  }
  CASE("self", 0) app_mutex_lock(&accounts);
  CASE("spin", 2) START(spin, 0), START(idle, 0);
  CASE("calls", 2) START(send_all, ends[1]), START(await_events, 0);
  CASE("busy", 2) START(stream, ends[1]), START(drain, ends[0]);
  pthread_barrier_wait(&together);
  puts("ready");
  if (last) pthread_join(last, NULL);
  app_mutex_lock(&accounts);
  return 0;
}
