// Runs the same code from one library, then from another at the same address, and then from memory
// that a perf map names. Usage: reloads LIBRARY LIBRARY. With -DNAME=f, it is such a library.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#ifdef NAME
__attribute__((noinline)) void NAME(volatile long n) { while (n--) {} }
void work(long n) { NAME(n); __asm__ volatile(""); }
#else
static void repeat(void (*work)(long)) {
  for (clock_t end = clock() + CLOCKS_PER_SEC / 10; clock() < end;) work(200000);
}

int main(int argc, char **argv) {
  for (int i = 1; i < argc; i++) {
    void *library = dlopen(argv[i], RTLD_NOW);
    repeat(dlsym(library, "work"));
    dlclose(library);
  }
  // push %rbp; mov %rsp,%rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret
  static const unsigned char loop[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
  void *code = memcpy(mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), loop, sizeof loop);
  char path[64];
  snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
  FILE *map = fopen(path, "w");
  fprintf(map, "%p 10 outdated\n%lx 10 script:hot; \033[31mloop\n", code, (unsigned long)code);
  fclose(map);
  puts(path);
  repeat(code);
  return 0;
}
#endif
