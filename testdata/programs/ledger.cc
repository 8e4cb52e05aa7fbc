// A second program for grouping, with other names and other ways to die.
// Usage: ledger NAME
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <exception>
#include <functional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#define NOINLINE __attribute__((noinline))

volatile int sink;
int *volatile nowhere;

NOINLINE static void die(const char *why) {
  fputs(why, stderr);
  abort();
}
[[noreturn]] NOINLINE void give_notice(const char *why) { die(why); __builtin_unreachable(); }
[[noreturn]] NOINLINE void reject(const char *why) { throw std::invalid_argument(why); }

struct Tagged { virtual ~Tagged() {} long tag = 7; };
struct Overdrawn : Tagged, std::runtime_error { Overdrawn() : std::runtime_error("by 12 cents") {} };

namespace bank {
namespace {
NOINLINE void audit() { if (!sink) die("audit\n"); sink = 1; }
}
template <class T> struct Account {
  NOINLINE T balance() const { return *nowhere; }
  NOINLINE bool operator<(const Account &) const { return *nowhere < 0; }
  // Not the C library's.
  NOINLINE void free() { *nowhere = 0; }
};
NOINLINE void close_books() { if (!sink) give_notice("books\n"); sink = 2; }
NOINLINE void open_books() { if (!sink) give_notice("books\n"); sink = 3; }
NOINLINE void parse_amount() { if (!sink) reject("not a number"); sink = 4; }
NOINLINE void withdraw() { if (!sink) throw Overdrawn(); }
NOINLINE void nth_entry() { sink = std::vector<int>(2).at(sink + 5); }
NOINLINE void throw_code() { if (!sink) throw 42; }
NOINLINE void settle() {
  std::function<void()> later = [] { *nowhere = 1; };
  later();
  sink = 5;
}
NOINLINE void forward_failure() {
  std::exception_ptr failure;
  try { withdraw(); } catch (...) { failure = std::current_exception(); }
  if (failure) std::rethrow_exception(failure);
}
NOINLINE void give_in() {
  try { withdraw(); } catch (const std::exception &) { abort(); }
}
NOINLINE void last_words() { fputs("terminating\n", stderr); abort(); }
struct Base { Base() { Base *volatile self = this; self->kind(); } virtual void kind() = 0; };
struct Derived : Base { void kind() override {} };
NOINLINE void reserve() { nowhere = new int[(size_t(1) << 58) + sink]; }
NOINLINE void read_date() { sink = mktime(reinterpret_cast<tm *>(nowhere)); }
NOINLINE void after_recovery() {
  try { withdraw(); } catch (const std::exception &) {}
  if (!sink) abort();
}
}

int main(int, char **argv) {
  using namespace bank;
  std::string name = argv[1];
  if (name == "audit") audit();
  if (name == "balance_int") sink = Account<int>().balance();
  if (name == "balance_long") sink = Account<long>().balance();
  if (name == "less") sink = Account<int>() < Account<int>();
  if (name == "free") Account<int>().free();
  if (name == "close_books") close_books();
  if (name == "open_books") open_books();
  if (name == "parse_amount") parse_amount();
  if (name == "withdraw") withdraw();
  if (name == "withdraw_in_thread") std::thread(withdraw).join();
  if (name == "nth_entry") nth_entry();
  if (name == "throw_code") throw_code();
  if (name == "settle") settle();
  if (name == "forward_failure") forward_failure();
  if (name == "give_in") give_in();
  if (name == "after_recovery") after_recovery();
  if (name == "own_terminate") std::set_terminate(last_words), withdraw();
  if (name == "pure") Derived();
  if (name == "reserve") reserve();
  if (name == "read_date") read_date();
  return 2;
}
