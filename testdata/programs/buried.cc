// It dies of an exception that lies in the middle of a large heap, far from anything that a register points to.
#include <cstdlib>
#include <cstring>
#include <stdexcept>

static void fill(int megabytes) {
  const int size = 64 << 10;
  for (int i = 0; i < megabytes * 16; i++) memset(malloc(size), i | 1, size);
}

int main() {
  fill(40);
  // This is too large for any gap that the heap has.
  std::string text = "the ledger does not balance";
  text.resize(60 << 10);
  std::runtime_error buried(text);
  fill(40);
  throw buried;
}
