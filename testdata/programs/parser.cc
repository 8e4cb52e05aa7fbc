// An evaluator of expressions, with exceptions, virtual calls, a switch, recursion and tail calls: parser ROUNDS.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

struct Node {
  virtual ~Node() = default;
  virtual double value() const = 0;
};

struct Number : Node {
  double number;
  explicit Number(double n) : number(n) {}
  double value() const override { return number; }
};

struct Operation : Node {
  char sign;
  std::unique_ptr<Node> left, right;
  double value() const override {
    double a = left->value(), b = right->value();
    switch (sign) {
      case '+': return a + b;
      case '-': return a - b;
      case '*': return a * b;
      case '%': return std::fmod(a, b + 0.5);
      case '&': return long(std::min(a, 1e9)) & long(std::min(b, 1e9));
      case '.': return std::sqrt(std::fabs(a)) + float(b) / 3;
      case '/':
        if (b == 0) throw std::domain_error("division by zero");
        return a / b;
    }
    throw std::invalid_argument(std::string("unknown sign ") + sign);
  }
};

static std::unique_ptr<Node> parse(const std::string &text, size_t &at) {
  if (text.at(at) != '(') {
    size_t used;
    auto number = std::make_unique<Number>(std::stoi(text.substr(at, 8), &used));
    at += used;
    return number;
  }
  auto operation = std::make_unique<Operation>();
  operation->left = parse(text, ++at);
  operation->sign = text.at(at);
  operation->right = parse(text, ++at);
  at++;
  return operation;
}

static std::string invent(std::mt19937 &random, int depth) {
  if (depth == 0 || random() % 5 == 0) return std::to_string(random() % 40);
  std::string left = invent(random, depth - 1);
  char sign = random() % 300 ? "+-*%&./"[random() % 7] : '?';
  return "(" + left + sign + invent(random, depth - 1) + ")";
}

int main(int, char **argv) {
  std::mt19937 random(1);
  std::map<std::string, long> outcomes;
  for (int round = 0; round < atoi(argv[1]); round++) {
    std::vector<double> values;
    for (int i = 0; i < 1000; i++) {
      try {
        size_t at = 0;
        values.push_back(parse(invent(random, 5), at)->value());
      } catch (const std::logic_error &error) {
        outcomes[error.what()]++;
      }
    }
    std::sort(values.begin(), values.end());
    outcomes["median"] += values[values.size() / 2];
  }
  for (auto &[what, count] : outcomes) printf("%s %ld\n", what.c_str(), count);
}
