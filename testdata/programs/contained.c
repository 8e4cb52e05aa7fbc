// A container's program. It says that it is ready, and acts on a letter from stdin:
// c crashes, d prints its stack first, f has a child crash, and b spins.
// w has a child print its stack and crash elsewhere, and a aborts.
// Before a crash it prints on stdout what the kernel's log would say of it.
#define _GNU_SOURCE
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

int *volatile null;
volatile long sink;
char order;

// It returns to the fault, which is deadly the second time.
NOINLINE void on_fault(int sig, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  dprintf(1, "segfault at %lx ip %016llx sp %016llx error 6\n", (long)info->si_addr, registers[REG_RIP], registers[REG_RSP]);
  if (order == 'd' || order == 'w') {
    void *frames[32];
    backtrace_symbols_fd(frames, backtrace(frames, 32), 2);
  }
  sink = sig;
}

NOINLINE void store_order(void) { *null = 1; }
NOINLINE void handle_request(void) { store_order(); sink++; }
NOINLINE void load_order(void) { sink = null[1]; }
NOINLINE void spin(void) { for (;;) sink += sink & 1 ? 3 : 1; }

int main(void) {
  struct rlimit cores;
  getrlimit(RLIMIT_CORE, &cores);
  cores.rlim_cur = cores.rlim_max;
  setrlimit(RLIMIT_CORE, &cores);
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_RESETHAND}, 0);
  while (dprintf(1, "ready\n"), read(0, &order, 1) == 1) {
    if (order == 'b') spin();
    if (order == 'a') {
      signal(SIGSEGV, SIG_DFL); // a container's first process aborts by a fault, which is not to print a second line
      dprintf(1, "aborts\n");
      abort();
    }
    if (order == 'w' && !fork()) load_order();
    if (order != 'w' && (order != 'f' || !fork())) handle_request();
    wait(0);
  }
  return 0;
}
