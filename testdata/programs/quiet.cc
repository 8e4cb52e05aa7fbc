// A second unit to link with ledger.cc. Both use the same templates.
#include <stdexcept>
#include <string>
#include <vector>

int third_of(const std::vector<int> &numbers, const std::string &name) {
  if (name == "none") throw std::invalid_argument(name + " has no third");
  return std::vector<int>(numbers.size()).at(2) + numbers.at(2);
}
