package e2e

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stackyard/stackyard/internal/testprog"
)

// serverLog writes a log of a given size, with a report at every 50 MB. wrap gives each line its form.
func serverLog(b *testing.B, megabytes int, report string, wrap func(string) string) string {
	path := filepath.Join(b.TempDir(), "server.log")
	f, err := os.Create(path)
	check(b, err)
	defer f.Close()
	random, w := rand.New(rand.NewPCG(1, 2)), bufio.NewWriter(f)
	messages := []string{
		"INFO request served method=GET path=/api/v1/orders/%d status=200 bytes=5120 duration=3.2ms",
		"DEBUG cache miss for key user:%d, fetching from the primary",
		"WARN retrying after error: connection reset by peer (attempt %d)",
		"INFO [worker-%d] Starting transaction; parameters validated against the schema",
	}
	for size, next := 0, 0; size < megabytes*1e6; {
		text := fmt.Sprintf(messages[random.IntN(len(messages))], random.IntN(1e6)) + "\n"
		if size >= next {
			text, next = report, next+50e6
		}
		for line := range strings.Lines(text) {
			n, _ := w.WriteString(wrap(line)) // Flush tells
			size += n
		}
	}
	check(b, w.Flush())
	return path
}

func BenchmarkScanLogs(b *testing.B) {
	y := newYard(b)
	report := finish(b, y.wrapped(sanitized(b, "g++", "programs/findings.cc", "address"), "use_after_free")).stderr
	const stamp = "2030-01-02T03:04:05.123456789Z"
	for _, form := range []struct {
		name      string
		megabytes int
		wrap      func(string) string
	}{
		{"plain", 100, func(line string) string { return stamp + " " + line }},
		{"plain", 1000, func(line string) string { return stamp + " " + line }},
		{"CRI", 1000, func(line string) string { return stamp + " stderr F " + line }},
		{"Docker", 1000, func(line string) string {
			return `{"log":` + strconv.Quote(line) + `,"stream":"stderr","time":"` + stamp + "\"}\n"
		}},
	} {
		log := serverLog(b, form.megabytes, report, form.wrap)
		compare(fmt.Sprintf("%s log of %d MB", form.name, form.megabytes), 3,
			contender{"grep -E", func() cost {
				return measure(b, y.wrapped("sh", "-c", `grep -cE 'Sanitizer: |panic|runtime error:|DATA RACE|fatal error: |Stack dump|segfault at|traps: |\[0x' | cat`), log, 0)
			}},
			contender{"stackyard ingest", func() cost {
				check(b, os.RemoveAll(y.dir))
				return measure(b, y.command("ingest", log), os.DevNull, 0)
			}},
		)
		if count := y.onlyIssue().Count; int(count) != form.megabytes/50 {
			b.Errorf("found %d reports", count)
		}
		check(b, os.Remove(log))
	}
}

func BenchmarkLargeCore(b *testing.B) {
	y, program := newYard(b), faults(b)
	core := testprog.Core(b, program, "heap", "2048")
	ingest := func(args ...string) func() cost {
		return func() cost { return measure(b, y.wrapped(args[0], args[1:]...), core, 0) }
	}
	runs := 0
	warm := func() cost {
		runs++ // with another release it is no duplicate
		return ingest(y.binary, "ingest", "--release", fmt.Sprint(runs), core)()
	}
	compare("core with a 2 GiB heap", 9,
		contender{"gdb", ingest(testprog.Tool(b, "gdb"), "-batch", "-ex", "thread apply all bt", program, core)},
		contender{"stackyard, first use", func() cost { check(b, os.RemoveAll(y.dir)); return warm() }},
		contender{"stackyard", warm},
		contender{"stackyard, from a pipe", ingest("sh", "-c", `cat | "$0" ingest -`, y.binary)},
	)
	if stacks := y.onlyIssue().Latest.Stacks; len(stacks) != 9 {
		b.Errorf("%d stacks", len(stacks))
	}
}

func BenchmarkWritesToStderr(b *testing.B) {
	y, chatter := newYard(b), testprog.Compile(b, "gcc", "programs/chatter.c")
	run := func(flags ...string) func() cost {
		return func() cost {
			return measure(b, y.command(append(append([]string{"run"}, flags...), "--", chatter, "200000")...), os.DevNull, 0)
		}
	}
	compare("100,000 writes to stderr", 5, contender{"run --ignore-stderr", run("--ignore-stderr")}, contender{"run", run()})
}
