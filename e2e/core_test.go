package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stackyard/stackyard/internal/testprog"
	"github.com/stackyard/stackyard/pkg/events"
)

func (y *yard) ingested(args ...string) *events.Issue {
	y.t.Helper()
	reports := parseLines[events.Report](y.t, y.ok(append([]string{"ingest", "--json"}, args...)...))
	if len(reports) != 1 {
		y.t.Fatalf("%v gives %d reports", args, len(reports))
	}
	return reports[0].Issue
}

// evidence is what a core must give as `run` does.
func evidence(issue *events.Issue) []any {
	o := issue.Latest
	frames := functions(o.Stacks[0])
	if o.Cause == events.Cause_CAUSE_STACK_OVERFLOW {
		frames = nil
	}
	return []any{issue.Id, issue.Title, o.Signal.Number, o.Signal.Code, o.Message, o.ExceptionType, o.Location.GetName(), len(o.Stacks), frames, o.Origin.Release}
}

func TestCoreGroupsAsRunDoes(t *testing.T) {
	t.Parallel()
	var commands [][]string
	for _, args := range []string{
		"mapped_twice", "global", "guard", "null_call", "breakpoint", "assert", "vdso", "recursion", "jit", "threads 3", "in_handler", "raised_again",
		"raised_on_return", "sent_again", "handler_aborts", "handled_recursion", "recovers_then_aborts",
	} {
		commands = append(commands, append([]string{faults(t)}, strings.Fields(args)...))
	}
	for _, flags := range [][]string{{"gcc", "-static"}, {"clang", "-fuse-ld=lld"}, {"gcc", "-Wl,--build-id=none"}} {
		commands = append(commands, []string{testprog.Compile(t, flags[0], "programs/faults.c", "-g", "-O2", "-pthread", flags[1]), "assert"})
	}
	commands = append(commands, []string{testprog.Compile(t, "g++", "programs/ledger.cc", "-g", "-pthread", "-O2"), "withdraw_in_thread"})
	y := newYard(t)
	for i, command := range commands {
		want := evidence(y.crash(command...))
		cores := []string{testprog.Core(t, command...)}
		// gdb stops at the first signal, before any handler.
		if i < 3 || i >= len(commands)-4 {
			cores = append(cores, testprog.GDBCore(t, command...))
		}
		for _, core := range cores {
			if diff := cmp.Diff(want, evidence(y.ingested(core))); diff != "" {
				t.Errorf("%s of %v (-run +core):\n%s", filepath.Base(core), command, diff)
			}
		}
	}
}

func TestGoCoreGroupsAsItsPanic(t *testing.T) {
	t.Parallel()
	y, command := newYard(t), []string{"env", "GOTRACEBACK=crash", testprog.Compile(t, "go", "programs/recovers.go", "-ldflags="), "die"}
	y.ok("ingest", "--service", "s", testprog.Core(t, command...), y.logOf(command[1:]...))
	if issue := y.onlyIssue(); issue.Culprit != "main.first" || issue.Count != 2 {
		t.Error(issue.Title, issue.Count)
	}
}

func TestCoreInEachFormIsOneOccurrence(t *testing.T) {
	t.Parallel()
	// The heap is larger than what is kept of a stream.
	for _, core := range []string{testprog.Core(t, faults(t), "heap", "70"), testprog.GDBCore(t, faults(t), "threads", "2")} {
		want := evidence(newYard(t).ingested(core))
		filters := []string{"cat", "zstd", "lz4"}
		if info, _ := os.Stat(core); info.Size() < 10<<20 {
			filters = append(filters, "xz", "gzip")
		}
		for _, filter := range filters {
			y := newYard(t)
			r := finish(t, y.wrapped("sh", "-c", `"$0" <"$1" | "$2" ingest -`, testprog.Tool(t, filter), core, y.binary))
			wantText(t, y.do("ingest", core).stderr, "ingested before")
			if diff := cmp.Diff(want, evidence(y.onlyIssue())); diff != "" || r.status != 0 || y.onlyIssue().Count != 1 {
				t.Errorf("through %s: %s%s", filter, diff, r.stderr)
			}
		}
	}
}

func TestTruncatedCoreGivesWhatItHolds(t *testing.T) {
	t.Parallel()
	whole, err := os.ReadFile(testprog.Core(t, faults(t), "member"))
	check(t, err)
	y := newYard(t)
	issue := y.ingested(writeFile(t, "core", string(whole[:len(whole)/3])))
	if o := issue.Latest; issue.Title != "null dereference in fault_member" || o.Signal.Address != 400 || o.Stacks[0].End == events.StackEnd_STACK_END_ROOT || issue.Service != "faults" {
		t.Error(issue)
	}
	wantText(t, strings.Join(issue.Latest.Diagnostics, "\n"), "cut short")
	if y.ok("ingest", writeFile(t, "core", string(whole))); y.onlyIssue().Count != 1 || y.onlyIssue().Latest.Stacks[0].End != events.StackEnd_STACK_END_ROOT {
		t.Errorf("the whole core does not take its place: %v", y.onlyIssue())
	}
	for _, size := range []int{20, 100, 1500} {
		if r := y.do("ingest", writeFile(t, "core", string(whole[:size]))); r.status != 1 || !strings.Contains(r.stderr, "cut short") {
			t.Errorf("%d bytes: %v", size, r)
		}
	}
}

func TestCoreRefusesAnotherBuild(t *testing.T) {
	t.Parallel()
	program := testprog.Copy(t, faults(t), t.TempDir())
	core := testprog.Core(t, program, "strlen")
	testprog.Copy(t, testprog.Compile(t, "gcc", "programs/faults.c", "-g", "-O1", "-pthread"), filepath.Dir(program))
	y := newYard(t)
	wantText(t, y.ok("ingest", core), program+" is not used", "its build ID is")
	if names := functions(y.onlyIssue().Latest.Stacks[0]); slices.Contains(names, "dispatch") || slices.Contains(names, "fault_strlen") {
		t.Errorf("named by the wrong file: %q", names)
	}
	stripped, debug := testprog.Strip(t, faults(t))
	if issue := newYard(t).ingested("--binary", stripped, "--binary", debug, core); issue.Culprit != "fault_strlen" || issue.Latest.Stacks[0].End != events.StackEnd_STACK_END_ROOT {
		t.Error(issue)
	}
}

func TestCoreOfARunningProcessIsNoCrash(t *testing.T) {
	t.Parallel()
	core := filepath.Join(t.TempDir(), "core")
	out, _ := exec.Command(testprog.Tool(t, "gdb"), "-batch", "-ex", "run", "-ex", "gcore "+core, "--args", "sh", "-c", "kill -STOP $$").CombinedOutput()
	if o := newYard(t).ingested(core).Latest; o.Cause != events.Cause_CAUSE_STILL_RUNNING || o.Signal != nil {
		t.Errorf("%v\n%s", o, out)
	}
}
