// For linkers that discard and fold functions. Each function lies on one line,
// which names it, so that a test can tell whose line it was given.
volatile int sink;
#define TEN(x) x x x x x x x x x x
static inline void unused_step(void) { sink++; }
void unused_giant(void) { TEN(TEN(TEN(unused_step(); unused_step(); unused_step();))) }
__attribute__((noinline)) int twin_a(int n) { return n * sink + 3; }
__attribute__((noinline)) int twin_b(int n) { return n * sink + 3; }
__attribute__((noinline)) int twin_c(int n) { return n * sink + 3; }
int main(int argc, char **argv) { return twin_c(argc) + twin_a(argc + 1) + twin_b(!argv); }
