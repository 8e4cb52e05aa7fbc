// Writes numbered lines to stdout and stderr in turn. Usage: chatter LINES [timer]
// The timer's handler does not restart calls.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

static void tick(int sig) { (void)sig; }

int main(int argc, char **argv) {
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick}, 0);
  if (argc > 2) setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, 0);
  for (long i = 0; i < atol(argv[1]); i++) {
    char line[32];
    int length = snprintf(line, sizeof line, "%ld\n", i);
    if (write(1 + i % 2, line, length) != length) return 1;
  }
  return 0;
}
