// A workload for SQLite: queries ROUNDS prints a digest of its results.
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>

static unsigned long digest;

static int take(void *unused, int count, char **values, char **names) {
  for (int i = 0; i < count; i++)
    for (const char *c = values[i]; c && *c; c++) digest = digest * 131 + *c;
  return 0;
}

static void run(sqlite3 *db, const char *sql) {
  char *error;
  if (sqlite3_exec(db, sql, take, NULL, &error) != SQLITE_OK) {
    fprintf(stderr, "%s: %s\n", sql, error);
    exit(1);
  }
}

int main(int argc, char **argv) {
  char sql[400];
  for (int round = 0; round < atoi(argv[1]); round++) {
    sqlite3 *db;
    sqlite3_open(":memory:", &db);
    run(db, "create table orders(id integer primary key, customer text, item integer, amount integer);"
            "create table items(id integer primary key, name text, price integer);"
            "create index by_customer on orders(customer); begin");
    for (unsigned i = 0; i < 4000; i++) {
      unsigned mixed = (i + round) * 2654435761u;
      sprintf(sql, "insert into orders values(%u, 'customer %u', %u, %u)", i, mixed % 701, mixed % 199, mixed % 53);
      run(db, sql);
    }
    run(db, "with recursive n(i) as (select 0 union all select i + 1 from n where i < 198)"
            " insert into items select i, 'item ' || hex(i * 7919), i * 37 % 101 from n; commit");
    for (unsigned i = 0; i < 700; i++) {
      sprintf(sql, "select name, sum(amount * price) from orders join items on items.id = item"
                   " where customer = 'customer %u' group by name order by 2 desc limit 3", i);
      run(db, sql);
    }
    run(db, "update orders set amount = amount + 1 where customer like '%7%';"
            "delete from orders where amount % 5 = 0;"
            "select customer, count(*), max(amount) from orders group by 1 order by 2, 1;"
            "select count(distinct substr(customer, 10) || item) from orders");
    sqlite3_close(db);
  }
  printf("%lx\n", digest);
}
