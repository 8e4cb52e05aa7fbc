// Templates whose signatures have expressions. Only its symbols matter.
#include <algorithm>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

namespace shop {
struct Order {
  using Key = std::string;
  template <class T> struct Fits { static constexpr bool value = true; };
  int total() const { return 1; }
  int lines[2];
};
template <class T> struct Traits { struct Size { static constexpr int value = 4; }; };
template <int N> struct Count {};

template <class T> std::enable_if_t<std::is_class<T>::value> one_scope(T &, T *, const T *, T *) {}
template <class T> std::enable_if_t<(Traits<T>::Size::value > 2)> two_scopes(T &, std::vector<T> &, std::vector<T> &) {}
template <class T> std::enable_if_t<T::template Fits<T>::value> from_parameter(T *, const T *, const T *) {}
template <class T, std::enable_if_t<std::is_class<T>::value && !std::is_union<T>::value, int> = 0> void declared(T *, T *) {}
template <class T> auto member(T &t, T *p) -> decltype(t.total() + p->lines[1] * -sizeof(T)) { return 0; }
template <class T> auto casts(T t) -> decltype(static_cast<long>(t) ? (char)t : T(t), new T(t), T{t}, --t, t++) { return 0; }
template <class F, class... A> auto forward_to(F f, A &&...a) -> decltype(f(std::forward<A>(a)...)) { return f(a...); }
template <class... A> std::enable_if_t<(std::is_class<A>::value && ...), Count<sizeof...(A)>> all(A *...) { return {}; }
template <int N> Count<(N + 1) * 2 - (N >> 1)> grown(Count<N>, char (&)[N + 1]) { return {}; }
#if __cplusplus >= 202002L
template <std::integral T> requires(sizeof(T) > 1) void constrained(T *, T *) {}
template <class T> void trailing(T *, T *) requires std::is_class<T>::value {}
#endif
}

int main() {
  using namespace shop;
  Order a{}, b{};
  std::vector<Order> orders(2);
  char text[4];
  std::swap(a, b);
  one_scope(a, &a, &b, &b);
  two_scopes(a, orders, orders);
  from_parameter(&a, &a, &b);
  declared(&a, &b);
  member(a, &b);
  casts(1);
  forward_to([](auto x, auto &&...) { return x; }, 1, 'c');
  all(&a, &orders);
  grown(Count<3>{}, text);
#if __cplusplus >= 202002L
  constrained(a.lines, b.lines);
  trailing(&a, &b);
#endif
  std::sort(orders.begin(), orders.end(), [](const auto &x, const auto &y) { return x.total() < y.total(); });
  std::map<std::string, std::unique_ptr<Order>> byName;
  byName.emplace("a", std::make_unique<Order>());
  std::variant<int, std::string> either = "text";
  std::function<int(int)> twice = [](int n) { return 2 * n; };
  std::optional<std::tuple<int, std::string>> pair = std::make_tuple(1, "b");
  auto shared = std::make_shared<Order>();
  auto time = std::chrono::duration_cast<std::chrono::seconds>(std::chrono::milliseconds(5) * 2);
  return std::visit([](auto &v) { return int(sizeof v); }, either) + twice(std::get<0>(*pair)) + time.count();
}
