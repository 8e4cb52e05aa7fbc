// A library that faults. With -DHOST, a program that loads the library argv[1],
// runs the command argv[2], and calls into it.
#ifndef HOST
int *volatile plugin_null;
__attribute__((noinline)) static int plugin_step(void) { return *plugin_null; }
int plugin_run(void) { return plugin_step() + 1; }
#else
#include <dlfcn.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  void *library = dlopen(argv[1], RTLD_NOW);
  if (argc < 3 || !library || system(argv[2])) return 3;
  return ((int (*)(void))dlsym(library, "plugin_run"))() + 1;
}

// Linked far from the rest, this leaves a gap in the program for the library.
__attribute__((section(".far"))) int far_away = 1;
#endif
