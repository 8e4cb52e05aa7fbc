// The least that has scopes, inlining, a cold part, a PLT entry and a global.
extern "C" [[noreturn]] void stop();
int total;
namespace outer {
static inline int twice(int n) { if (n < 0) stop(); return total += n; }
int run(int n) { return twice(n) * [](int m) { return twice(m + 1); }(n); }
}
