// Usage: sanitized clean | overflow | race
#include <cstring>
#include <thread>

int shared_total;

static inline int read_past(int *block, int count) { return block[count]; }

int main(int argc, char **argv) {
  if (!strcmp(argv[1], "overflow")) return read_past(new int[argc], argc);
  if (!strcmp(argv[1], "race")) {
    std::thread writer([] { shared_total = 1; });
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    shared_total = 2;
    writer.join();
  }
  return 0;
}
