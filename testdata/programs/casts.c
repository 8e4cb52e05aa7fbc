// Usage: casts CASE. Each case uses a null pointer as another type than its declared one.
#include <string.h>

struct shape { long kind; long area; struct shape *next; };
struct label { long kind; long width; struct label *parent; };
struct pixel { long kind; short x, y; };
struct scale { long kind; double factor; };

#define AS(type, pointer) ((struct type *)(pointer))

volatile long sink;
struct shape *volatile none, *volatile some = &(struct shape){0};

__attribute__((noinline)) void plain(struct shape *s) { sink = s->area; }
__attribute__((noinline)) void alike(struct shape *s) { sink = ((struct label *)s)->width; }
__attribute__((noinline)) void narrow(struct shape *s) { sink = ((struct pixel *)s)->y; }
__attribute__((noinline)) void floating(struct shape *s) { sink = AS(scale, s)->factor; }
__attribute__((noinline)) void macro(struct shape *s) { sink = AS(label, s)->width; }
__attribute__((noinline)) void chain(struct shape *s) { sink = ((struct label *)s)->parent->width; }
__attribute__((noinline)) void longer(struct shape *s) { sink = ((struct shape *)((struct label *)s)->parent)->next->area; }
__attribute__((noinline)) void hidden(struct shape *s) { sink = AS(label, s)->parent->width; }
__attribute__((noinline)) void beside(struct shape *s, struct shape *t) { ((struct label *)s)->width = t->area; }
__attribute__((noinline)) void renamed(struct shape *s) {
  struct label *l = (struct label *)s;
  sink = l->width;
}

int main(int count, char **arguments) {
  const char *name = arguments[count - 1];
  if (!strcmp(name, "plain")) plain(none);
  if (!strcmp(name, "alike")) alike(none);
  if (!strcmp(name, "narrow")) narrow(none);
  if (!strcmp(name, "floating")) floating(none);
  if (!strcmp(name, "macro")) macro(none);
  if (!strcmp(name, "chain")) chain(some);
  if (!strcmp(name, "renamed")) renamed(none);
  if (!strcmp(name, "longer")) longer(&(struct shape){.next = some});
  if (!strcmp(name, "hidden")) hidden(some);
  if (!strcmp(name, "beside")) beside(none, some);
  return 0;
}
