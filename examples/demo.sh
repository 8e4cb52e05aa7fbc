#!/bin/sh
# Crashes and profiles a few programs under Stackyard. `make demo` runs it from the repository's root.
set -eu
rm -rf .demo
mkdir .demo
export STACKYARD_DATA_DIR=.demo/data

# show STATUS COMMAND... prints a command and runs it. It must exit with STATUS.
show() {
  expected=$1 status=0
  shift
  printf '\n$ %s\n' "$*"
  "$@" 2>&1 || status=$?
  [ "$status" = "$expected" ]
}

g++ -g -O2 -pthread testdata/corpus/bugs.cc -o .demo/store
show 139 ./stackyard run -- .demo/store readonly_write 0
show 134 ./stackyard run -- .demo/store throw_parse 1
show 139 ./stackyard run -- .demo/store mutual_recurse 2

printf '\nThe first bug again, by another route:\n'
show 139 ./stackyard run -- .demo/store readonly_write 2

printf '\nA stripped program, whose debug file comes later:\n'
gcc -g -O2 -pthread testdata/programs/faults.c -o .demo/worker.debug
strip -o .demo/worker .demo/worker.debug
show 139 ./stackyard run -- .demo/worker strlen
show 0 ./stackyard symbols upload .demo/worker.debug

printf '\nA data race, from a log that has no names:\n'
g++ -g -O2 -pthread -fsanitize=thread testdata/corpus/races.cc -o .demo/sessions
TSAN_OPTIONS=symbolize=0:exitcode=0 .demo/sessions heap_field 0 2>.demo/tests.log
show 0 ./stackyard ingest .demo/tests.log

printf '\nWhere the time goes, in a program without frame pointers:\n'
gcc -g -O2 -pthread testdata/programs/shares.c -o .demo/planner
show 0 ./stackyard run --profile --hz 499 --release 1.0 -- .demo/planner 1000 1
show 0 ./stackyard profile --limit 8

printf '\nAnd what a slower release has changed:\n'
gcc -g -O2 -pthread -DSLOW testdata/programs/shares.c -o .demo/planner
show 0 ./stackyard run --profile --hz 499 --release 1.1 -- .demo/planner 1000 1
show 0 ./stackyard profile --service planner --release 1.1 --base-release 1.0 --limit 3

show 0 ./stackyard issues list
printf '\nFor more of an issue:  ./stackyard issues show --data-dir %s ID\n' "$STACKYARD_DATA_DIR"
printf 'In the browser:        ./stackyard up --data-dir %s, and open http://127.0.0.1:7878\n' "$STACKYARD_DATA_DIR"
