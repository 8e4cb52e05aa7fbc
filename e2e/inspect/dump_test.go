package inspect

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stackyard/stackyard/e2e"
	"github.com/stackyard/stackyard/internal/process/procfs"
	"github.com/stackyard/stackyard/internal/testkit/testprog"
	"github.com/stackyard/stackyard/pkg/events"
)

func hang(y *e2e.Yard, running int, args ...string) (*e2e.Running, string) {
	p, pid := e2e.StartHang(y.T, y.Wrapped(e2e.Hangs(y.T, "-O2"), args...), running)
	return p, fmt.Sprint(pid)
}

func wantMatch(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("want %q in:\n%s", pattern, text)
		}
	}
}

func TestADumpNamesEachKindOfDeadlock(t *testing.T) {
	for name, want := range map[string][]string{
		"cross":  {"deadlock between audit and transfer", `"transfer" waits for mutex .journal., held by thread \d+ "audit"`},
		"rwlock": {"deadlock between reindex and search", `"search" waits for read-write lock .index_lock., held by thread \d+ "reindex"`},
		"stream": {"deadlock between complain and logger", `"complain" waits for .*, held by thread \d+ "logger"`},
		"dine 5": {"deadlock in dine", `"dine" waits for the mutex at 0x`},
		"join":   {"deadlock between main and worker", `"hangs" waits for thread \d+ "worker" to end`},
		"self":   {"deadlock in main", "mutex `accounts`, which it holds itself"},
		"ended":  {"deadlock in worker", `which thread \d+ has left locked`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			y := e2e.NewYard(t).WithoutRoot()
			_, pid := hang(y, 0, strings.Fields(name)...)
			wantMatch(t, y.Ok("dump", pid), want[1])
			if issue := y.OnlyIssue(); issue.Title != want[0] || issue.Kind != events.Kind_KIND_HANG || issue.Service != "hangs" {
				t.Errorf("filed as %s %q of %s", issue.Kind, issue.Title, issue.Service)
			}
		})
	}
}

func TestMuslsLocksThatRecordTheirHolderCanDeadlock(t *testing.T) {
	for _, linking := range []string{"-static", "-pie"} {
		program := testprog.Compile(t, "musl-gcc", "programs/hangs.c", "-g", "-O2", "-DRECURSIVE", linking)
		for name, title := range map[string]string{
			"cross": "deadlock between audit and transfer", "stream": "deadlock between complain and logger",
			"join": "deadlock between main and worker", "timed": "", "queue": "",
		} {
			y := e2e.NewYard(t)
			_, pid := e2e.StartHang(t, y.Wrapped(program, name), 0)
			text := y.Ok("dump", fmt.Sprint(pid))
			e2e.WantText(t, text, "held by thread")
			if issues := y.Issues(); title == "" && len(issues) > 0 || title != "" && y.OnlyIssue().Title != title {
				t.Errorf("%s, %s: %s%s", linking, name, y.Ok("issues", "list"), text)
			}
		}
	}
}

func TestALockWithoutAHolderStillHangsWithAllStacks(t *testing.T) {
	for compiler, arguments := range map[string][]string{
		"musl-gcc": {"programs/hangs.c", "-g", "-O2"}, "rustc": {"programs/crossed.rs", "-g"}, "go": {"programs/crossed.go", "-ldflags="},
	} {
		t.Run(compiler, func(t *testing.T) {
			t.Parallel()
			y := e2e.NewYard(t)
			r := y.Do("run", "--timeout", "5", "--", testprog.Compile(t, compiler, arguments[0], arguments[1:]...), "cross")
			wantMatch(t, r.Stderr, `transfer.* at \w+\.\w+:\d+`, `audit.* at \w+\.\w+:\d+`)
			if r.Status != 124 || y.OnlyIssue().Kind != events.Kind_KIND_HANG || strings.Contains(strings.ToLower(r.Stderr), "deadlock") {
				t.Errorf("exit %d with:\n%s", r.Status, r.Stderr)
			}
		})
	}
}

func TestWaitingThatCanEndIsNoDeadlock(t *testing.T) {
	y := e2e.NewYard(t)
	_, timed := hang(y, 0, "timed")
	_, queue := hang(y, 0, "queue")
	text := y.Ok("dump", timed, queue)
	wantMatch(t, text, `(?m)^  3 threads \(\d+ "worker", .*\), waiting for mutex .accounts., held by thread \d+ "sleeper":`, `"patient", waiting for`)
	if strings.Contains(text, "Deadlock") || len(y.Issues()) > 0 {
		t.Errorf("a deadlock is claimed:\n%s", text)
	}
}

func TestOneDeadlockIsOneIssueFromEverySource(t *testing.T) {
	y := e2e.NewYard(t)
	for _, count := range []string{"2", "7"} {
		_, pid := hang(y, 0, "dine", count)
		y.Ok("dump", pid)
	}
	_, pid := hang(y, 0, "dine", "3")
	core := filepath.Join(t.TempDir(), "core")
	testprog.Run(t, "", "gdb", "-batch", "-readnever", "-p", pid, "-ex", "gcore "+core)
	y.Ok("ingest", core)
	watched, id := e2e.StartHang(t, y.Command("run", "--", e2e.Hangs(t, "-O0"), "dine", "4"), 0)
	testprog.Check(t, syscall.Kill(int(id), syscall.SIGABRT)) // as a watchdog does
	watched.Wait()
	y.WantTitles(map[string]uint64{"deadlock in dine": 4})
	y.OnlyIssue()
}

func wantWholeStacks(t *testing.T, y *e2e.Yard, pid string, functions ...string) {
	t.Helper()
	o := e2e.ParseLines[events.Occurrence](t, y.Ok("dump", "--json", pid))[0]
	for _, function := range functions {
		if !slices.ContainsFunc(o.Stacks, func(s *events.Stack) bool {
			return slices.Contains(e2e.Functions(s), function) && s.End == events.StackEnd_STACK_END_ROOT
		}) {
			t.Fatalf("no whole stack has %s:\n%s", function, y.Ok("dump", pid))
		}
	}
}

func TestADumpChangesNoSystemCall(t *testing.T) {
	for _, level := range []string{"-O0", "-O2"} {
		y := e2e.NewYard(t)
		y.Up()
		asleep, sleeper := e2e.StartHang(t, y.Wrapped(e2e.Hangs(t, level), "calls"), 0)
		busy, streamer := e2e.StartHang(t, y.Wrapped(e2e.Hangs(t, level), "busy"), 2)
		for range 15 {
			wantWholeStacks(t, y, fmt.Sprint(sleeper), "send_all", "await_events", "main")
			wantWholeStacks(t, y, fmt.Sprint(streamer), "stream", "drain")
		}
		for _, p := range []*e2e.Running{asleep, busy} {
			if said := p.Stdout.String(); said != "ready\n" || procfs.ID(p.Process.Pid).Status().Tracer != 0 {
				t.Errorf("the program has noticed: %q", said)
			}
			p.Signal(syscall.SIGKILL)
		}
	}
}

func TestADumpWorksUnderRun(t *testing.T) {
	y := e2e.NewYard(t).WithoutRoot()
	run, pid := e2e.StartHang(t, y.Command("run", "--", e2e.Hangs(t, "-O0"), "spin"), 1)
	for range 3 {
		wantWholeStacks(t, y, fmt.Sprint(pid), "spin", "idle", "main")
	}
	testprog.Check(t, syscall.Kill(int(pid), syscall.SIGSEGV))
	run.Wait()
	e2e.WantText(t, run.Stderr.String(), "SIGSEGV sent from outside")
}

func TestADumpUnderAnotherTracerSaysWhatItLacks(t *testing.T) {
	y := e2e.NewYard(t)
	_, pid := e2e.StartHang(t, y.Wrapped(testprog.Tool(t, "gdb"), "-batch", "-readnever", "-ex", "run", "--args", e2e.Hangs(t, "-O2"), "spin"), 1)
	t.Cleanup(func() { _ = syscall.Kill(int(pid), syscall.SIGKILL) })
	wantMatch(t, y.Ok("dump", fmt.Sprint(pid)), "idle at hangs.c", "could not be stopped", `gdb \(\d+\) traces it`)
}

func TestAStoppedProcessStaysStopped(t *testing.T) {
	y := e2e.NewYard(t)
	p, pid := hang(y, 1, "spin")
	p.Signal(syscall.SIGSTOP)
	isStopped := func() bool {
		return !slices.ContainsFunc(procfs.ID(p.Process.Pid).Threads(), func(id procfs.ID) bool { return id.Status().State != 'T' })
	}
	e2e.Eventually(t, "it to stop", isStopped)
	wantWholeStacks(t, y, pid, "spin", "main")
	e2e.Eventually(t, "it to be stopped again", isStopped)
}

func TestADumpOfAProcessThatIsGoneCostsOnlyThatOne(t *testing.T) {
	y := e2e.NewYard(t)
	_, pid := hang(y, 0, "queue")
	r := y.Do("dump", "4194303", pid)
	e2e.WantText(t, r.Stderr, "process 4194303: there is no such process")
	if r.Status != 1 || !strings.Contains(r.Stdout, "sleeper") {
		t.Errorf("exit %d with:\n%s", r.Status, r.Stdout)
	}
	if r := y.Do("dump", "nginx"); r.Status != 2 {
		t.Errorf("a name exits with %d", r.Status)
	}
}

func TestADumpHasPythonsFrames(t *testing.T) {
	y := e2e.NewYard(t)
	script := e2e.WriteFile(t, "pool.py", `import threading, time
def serve():
    time.sleep(600)
for _ in range(3):
    threading.Thread(target=serve).start()
print("ready", flush=True)
def crunch():
    while True: pass
crunch()
`)
	p := e2e.Start(t, y.Wrapped(e2e.DebianPython(t), script))
	p.AwaitOutput("ready")
	e2e.Eventually(t, "the threads to be in their places", func() bool {
		text := y.Ok("dump", fmt.Sprint(p.Process.Pid))
		return strings.Contains(text, "3 threads (") && strings.Contains(text, "serve at pool.py:3") && strings.Contains(text, "crunch at pool.py:8")
	})
}

func TestADumpHasTheGoroutinesThatWait(t *testing.T) {
	source := e2e.WriteFile(t, "queue.go", `package main

import ("sync"; "time")

var mu sync.Mutex

func consume(jobs chan int) { <-jobs }
func flush()                { mu.Lock() }

func main() {
	mu.Lock()
	for range 500 { go consume(make(chan int)) }
	go func() {}()
	go time.Sleep(time.Hour)
	flush()
}
`)
	program := strings.TrimSuffix(source, ".go")
	testprog.Run(t, "", "go", "build", "-o", program, source)
	y := e2e.NewYard(t)
	p := e2e.Start(t, y.Wrapped(program))
	e2e.Eventually(t, "all of them to wait", func() bool {
		return regexp.MustCompile(`500 goroutines \(.*\):\n(.+\n)*.*main.consume at queue.go:7`).MatchString(y.Ok("dump", fmt.Sprint(p.Process.Pid)))
	})
	if r := y.Do("run", "--timeout", "2s", "--", program); r.Status != 124 || y.OnlyIssue().Title != "hang in main.flush" {
		t.Errorf("exit %d with:\n%s", r.Status, r.Stderr)
	}
	testprog.Run(t, "", "go", "build", "-ldflags=-w", "-o", program+"-bare", source)
	bare := e2e.Start(t, y.Wrapped(program+"-bare"))
	e2e.WantText(t, y.Ok("dump", fmt.Sprint(bare.Process.Pid)), "goroutines that wait are missing")
}

func TestATimeoutDumpsTheTreeFilesAHangAndEndsIt(t *testing.T) {
	program := e2e.Hangs(t, "-O2")
	for script, title := range map[string]string{
		`"$0" cross | cat`:                    "deadlock between audit and transfer",
		`"$0" forked; true`:                   "deadlock in main",
		`"$0" heir; true`:                     "hang in main",
		`sleep 600 & "$0" spin; true`:         "hang in spin",
		`trap "" TERM; "$0" queue | cat >&2 `: "hang in sleeper",
	} {
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			y := e2e.NewYard(t)
			run := e2e.Start(t, y.Command("run", "--timeout", "4", "--", "sh", "-c", script, program))
			e2e.Eventually(t, "the program", func() bool { return strings.Contains(run.Stdout.String()+run.Stderr.String(), "ready") })
			tree := procfs.WithDescendants(procfs.ID(run.Process.Pid))
			if status := run.Wait(); status != 124 {
				t.Errorf("exit %d", status)
			}
			wantMatch(t, run.Stderr.String(), `Process \d+, hangs: \d thread`, `Process \d+, \w*sh: 1 thread`, title)
			y.WantTitles(map[string]uint64{title: 1})
			if left := slices.DeleteFunc(tree, func(id procfs.ID) bool { return id.Executable() == "" }); len(left) > 0 {
				t.Errorf("these live on: %v", left)
			}
		})
	}
}

func TestAProgramThatStopsItselfTimesOut(t *testing.T) {
	y := e2e.NewYard(t)
	if r := y.Do("run", "--timeout", "1", "--", "sh", "-c", "kill -STOP $$"); r.Status != 124 || len(y.OnlyIssue().Latest.Stacks) != 1 {
		t.Errorf("exit %d with:\n%s", r.Status, r.Stderr)
	}
}

func TestAPythonHangIsBlamedPastAJoin(t *testing.T) {
	y := e2e.NewYard(t)
	script := e2e.WriteFile(t, "jobs.py", `import threading
lock = threading.Lock()
def work():
    with lock: lock.acquire()
worker = threading.Thread(target=work)
worker.start()
worker.join()
`)
	y.Do("run", "--timeout", "5", "--", e2e.DebianPython(t), script)
	y.WantTitles(map[string]uint64{"hang in work": 1})
}

func TestAProgramThatEndsInTimeIsLeftAlone(t *testing.T) {
	y := e2e.NewYard(t)
	if r := y.Do("run", "--timeout", "10m", "--", "sh", "-c", "exit 5"); r.Status != 5 || r.Stderr != "" {
		t.Errorf("exit %d with %q", r.Status, r.Stderr)
	}
}
