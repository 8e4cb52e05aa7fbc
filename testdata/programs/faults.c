// One way to die in each fault_<name> function. Usage: faults NAME [ARG]
#define _GNU_SOURCE
#undef NDEBUG
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

volatile long sink;
int *volatile null;
const char *argument;
const int limits[4] = {1, 2, 3, 4};

NOINLINE void fault_null(void) { *null = 1; }
NOINLINE void fault_member(void) { sink = null[100]; }
NOINLINE void fault_global(void) { null = (int *)limits; null[2] = 0; }
NOINLINE void fault_wild(void) { null = (int *)0x123456789000; *null = 1; }
NOINLINE void fault_noncanonical(void) { null = (int *)0xdeadbeefdeadbeef; sink = *null; }
NOINLINE void fault_guard(void) { null = mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); sink = *null; }
NOINLINE void fault_data_jump(void) { null = (int *)&sink; ((void (*)(void))null)(); sink++; }
NOINLINE void fault_null_call(void) { ((void (*)(void))null)(); sink++; }
NOINLINE void fault_breakpoint(void) { __asm__ volatile("int3"); }
NOINLINE void fault_illegal(void) { __asm__ volatile(".byte 0x06"); }
NOINLINE void fault_raise(void) { raise(SIGSEGV); sink++; }
NOINLINE void fault_abort(void) { if (!sink) abort(); }
NOINLINE void fault_assert(void) { assert(sink == 42); }
NOINLINE void fault_strlen(void) { sink = strlen((char *)null); }
NOINLINE void fault_vdso(void) { clock_gettime(CLOCK_MONOTONIC_COARSE, (struct timespec *)(null + 2)); sink++; }

NOINLINE long fault_recursion(long depth) {
  volatile char frame[64];
  frame[0] = 1;
  return depth < 0 ? 0 : fault_recursion(depth + 1) + frame[0];
}

NOINLINE void fault_huge_frame(void) {
  volatile char frame[256 << 20];
  frame[sink] = 1;
}

// The code that faults belongs to no module.
NOINLINE void fault_jit(void) {
  static const unsigned char store_to_null[] = {0x31, 0xc0, 0x89, 0x00, 0xc3};
  void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ((void (*)(void))memcpy(code, store_to_null, sizeof store_to_null))();
  sink++;
}

// This code keeps a frame pointer, and nothing else tells who called it.
NOINLINE void fault_jit_frame(void) {
  static const unsigned char enter_and_trap[] = {0x55, 0x48, 0x89, 0xe5, 0x50, 0x0f, 0x0b};
  void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ((void (*)(void))memcpy(code, enter_and_trap, sizeof enter_and_trap))();
  sink++;
}

static void on_alt_stack(int sig, void (*handler)(int)) {
  static char stack[1 << 16];
  sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, 0);
  sigaction(sig, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK | SA_RESETHAND}, 0);
}

NOINLINE void raise_again(int sig) { raise(sig); sink++; }
NOINLINE void send_again(int sig, siginfo_t *info, void *context) {
  sink = syscall(SYS_rt_tgsigqueueinfo, getpid(), syscall(SYS_gettid), sig, info) + !context;
}
NOINLINE void reset_and_raise(int sig) { signal(sig, SIG_DFL); raise(sig); sink++; }
NOINLINE void abort_in_handler(int sig) { if (sig) abort(); }
NOINLINE void fault_in_handler(int sig) { *null = sig; }
static sigjmp_buf recovered;
NOINLINE void recover(int sig) { siglongjmp(recovered, sig); }

// Before it aborts, this handler takes many faults of its own.
NOINLINE void probe_then_abort(int sig) {
  signal(SIGSEGV, recover);
  for (volatile int i = 0; i < 100; i++)
    if (!sigsetjmp(recovered, 1)) fault_null();
  abort_in_handler(sig);
}

static void *idle(void *name) {
  prctl(PR_SET_NAME, name);
  __sync_fetch_and_add(&sink, 1);
  for (;;) pause();
}

static void start_threads(long count, const char *name) {
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 64 << 10);
  for (long i = 0; i < count; i++)
    if (pthread_create(&(pthread_t){0}, &small, idle, (void *)name)) exit(3);
  while (sink < count) usleep(1000);
}

NOINLINE void fault_group(long children) {
  int ready[2];
  if (pipe(ready)) exit(3);
  for (long i = 0; i < children; i++) {
    if (fork() == 0 && write(ready[1], "", 1))
      for (;;) pause();
    if (!read(ready[0], &(char){0}, 1)) exit(3);
  }
  kill(0, SIGABRT);
  sink++;
}

// What a signal to the group may come to: the child is dead first, and nobody has waited for it.
NOINLINE void fault_after_child(void) {
  pid_t child = fork();
  if (child) waitid(P_PID, child, &(siginfo_t){0}, WEXITED | WNOWAIT);
  kill(getpid(), SIGABRT);
  sink++;
}

static void *outlive_main(void *unused) {
  usleep(100000);
  fault_null();
  return unused;
}

NOINLINE int dispatch(const char *name) {
#define ON(word, ...) if (!strcmp(name, #word)) { __VA_ARGS__; sink++; return 0; }
  ON(null, fault_null())
  ON(member, fault_member())
  ON(global, fault_global())
  ON(wild, fault_wild())
  ON(noncanonical, fault_noncanonical())
  ON(guard, fault_guard())
  ON(data_jump, fault_data_jump())
  ON(null_call, fault_null_call())
  ON(breakpoint, fault_breakpoint())
  ON(illegal, fault_illegal())
  ON(raise, fault_raise())
  ON(abort, fault_abort())
  ON(assert, fault_assert())
  ON(strlen, fault_strlen())
  ON(vdso, fault_vdso())
  ON(recursion, sink = fault_recursion(0))
  ON(huge_frame, fault_huge_frame())
  ON(jit, fault_jit())
  ON(jit_frame, fault_jit_frame())
  ON(in_handler, signal(SIGUSR1, fault_in_handler); raise(SIGUSR1))
  ON(raised_again, on_alt_stack(SIGSEGV, raise_again); fault_member())
  struct sigaction resend = {.sa_sigaction = send_again, .sa_flags = SA_SIGINFO | SA_RESETHAND | SA_NODEFER};
  ON(sent_again, sigaction(SIGSEGV, &resend, 0); fault_member())
  ON(handler_probes, sigaction(SIGSEGV, &(struct sigaction){.sa_handler = probe_then_abort, .sa_flags = SA_NODEFER}, 0); fault_member())
  ON(handler_aborts, on_alt_stack(SIGSEGV, abort_in_handler); fault_member())
  ON(handled_recursion, on_alt_stack(SIGSEGV, abort_in_handler); sink = fault_recursion(0))
  ON(no_room_for_handler, signal(SIGSEGV, raise_again); sink = fault_recursion(0))
  ON(recovers, signal(SIGSEGV, recover); if (!sigsetjmp(recovered, 1)) fault_null())
  ON(recovers_then_aborts, signal(SIGSEGV, recover); if (!sigsetjmp(recovered, 1)) fault_null(); fault_abort())
  ON(threads, start_threads(atol(argument), "idler"); fault_null())
  ON(named, prctl(PR_SET_NAME, argument); __assert_fail(argument, "f.c", 1, "f"))
  ON(main_left, pthread_create(&(pthread_t){0}, 0, outlive_main, 0); pthread_exit(0))
  ON(undumpable, prctl(PR_SET_DUMPABLE, 0); fault_null())
  ON(after_command, if (system(argument)) exit(3); fault_null())
  ON(abort_after, if (system(argument)) fault_abort())
  ON(mapped_twice, mmap((void *)0x10000000, 4096, PROT_READ, MAP_PRIVATE, open("/proc/self/exe", O_RDONLY), 4096); fault_null())
  ON(heap, size_t size = atol(argument) << 20; null = memset(malloc(size), 7, size); start_threads(8, "idler"); null = 0; fault_null())
  ON(raised_on_return, signal(SIGSEGV, reset_and_raise); fault_member())
  ON(after_child, fault_after_child())
  ON(group, fault_group(atol(argument)))
  return 2;
}

int main(int argc, char **argv) {
  argument = argv[argc - 1];
  int status = dispatch(argv[1]);
  sink++;
  return status;
}
