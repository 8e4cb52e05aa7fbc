// One finding for a sanitizer in each bug_<name> function. Usage: findings NAME
#undef NDEBUG
#include <cassert>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <pthread.h>

#define NOINLINE __attribute__((noinline))

volatile int sink, eight = 8, largest = INT_MAX;
char *volatile block;
int table[4];
pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;

namespace shop {
struct Cart {
  __attribute__((always_inline)) int bug_inlined() const { return block[eight]; }
};
}  // namespace shop

NOINLINE void make() { block = static_cast<char *>(malloc(eight)); }
NOINLINE void drop() { free(block); sink = 0; }

NOINLINE void bug_use_after_free() { make(); drop(); sink = block[1]; }
NOINLINE void bug_double_free() { make(); drop(); free(block); sink = 0; }
NOINLINE void bug_copy() { make(); memcpy(block, "0123456789abcdef", eight + 4); sink = 0; }
NOINLINE void bug_global() { int *volatile at = table; at[eight / 2] = 1; }
NOINLINE void bug_stack() { char name[8]; block = name; block[eight] = 0; }
NOINLINE void total() { make(); sink = shop::Cart().bug_inlined(); }
NOINLINE void bug_null() { sink = block[16]; }
NOINLINE void bug_divide() { sink = eight / sink; }
NOINLINE int bug_recursion(int depth) { return sink = depth < 0 ? 0 : bug_recursion(depth + 1) + sink; }
NOINLINE void bug_assert() { assert(sink == 42); }
NOINLINE void bug_leak_array() { block = new char[40]; block = nullptr; }
NOINLINE void bug_leak_string() { block = strdup("lost"); block = nullptr; }
NOINLINE void bug_uninitialized() { make(); if (block[1]) sink = 1; }
NOINLINE void bug_overflow() { sink = largest + eight; }
NOINLINE void bug_shift() { sink = 1 << (eight * 8); }

NOINLINE void lock_both(pthread_mutex_t *outer, pthread_mutex_t *inner) {
  pthread_mutex_lock(outer);
  pthread_mutex_lock(inner);
  pthread_mutex_unlock(inner);
  pthread_mutex_unlock(outer);
}

// The stack of a thread that has ended keeps no stale pointer alive.
void *leak(void *) {
  bug_leak_array();
  bug_leak_string();
  return nullptr;
}

int main(int, char **argv) {
  pthread_t thread;
#define ON(word, ...) if (!strcmp(argv[1], #word)) { __VA_ARGS__; }
  ON(use_after_free, bug_use_after_free())
  ON(double_free, bug_double_free())
  ON(copy, bug_copy())
  ON(global, bug_global())
  ON(stack, bug_stack())
  ON(inlined, total())
  ON(null, bug_null())
  ON(divide, bug_divide())
  ON(recursion, bug_recursion(0))
  ON(assert, bug_assert())
  ON(leaks, pthread_create(&thread, nullptr, leak, nullptr); pthread_join(thread, nullptr))
  ON(uninitialized, bug_uninitialized())
  ON(undefined, bug_overflow(); bug_shift())
  ON(undefined_then_abort, bug_overflow(); abort())
  ON(lock_order, lock_both(&first, &second); lock_both(&second, &first))
  return 0;
}
