// Prints its own stack from a signal handler. Usage: dumps null|assert|call|none raise|exit
#undef NDEBUG
#include <assert.h>
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

int *volatile null;
volatile int sink, raises;

NOINLINE void print_stack(void) {
  void *frames[32];
  backtrace_symbols_fd(frames, backtrace(frames, 32), 2);
  sink = 0;
}

NOINLINE void on_signal(int sig) {
  fprintf(stderr, "Error: signal %d:\n", sig);
  print_stack();
  if (!raises) _exit(1);
  signal(sig, SIG_DFL);
  raise(sig);
}

NOINLINE void bug_null(void) { *null = 1; }
NOINLINE void bug_assert(void) { assert(sink == 42); }
NOINLINE void check_failed(void) { print_stack(); sink = 0; }
NOINLINE void bug_check(void) { check_failed(); sink = 0; }

int main(int argc, char **argv) {
  signal(SIGSEGV, on_signal);
  signal(SIGABRT, on_signal);
  raises = !strcmp(argv[argc - 1], "raise");
  if (!strcmp(argv[1], "null")) bug_null();
  else if (!strcmp(argv[1], "assert")) bug_assert();
  else if (!strcmp(argv[1], "call")) ((void (*)(void))null)();
  else bug_check();
  return sink;
}
