package ingest

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stackyard/stackyard/e2e"
	"github.com/stackyard/stackyard/internal/testkit/testprog"
	"github.com/stackyard/stackyard/pkg/events"
)

func ingested(y *e2e.Yard, args ...string) *events.Issue {
	y.T.Helper()
	reports := e2e.ParseLines[events.Report](y.T, y.Ok(append([]string{"ingest", "--json"}, args...)...))
	if len(reports) != 1 {
		y.T.Fatalf("%v gives %d reports", args, len(reports))
	}
	return reports[0].Issue
}

// evidence is what a core must give as `run` does.
func evidence(issue *events.Issue) []any {
	o := issue.Latest
	frames := e2e.Functions(o.Stacks[0])
	if o.Cause == events.Cause_CAUSE_STACK_OVERFLOW {
		frames = nil
	}
	return []any{
		issue.Id, issue.Title, o.Signal.Number, o.Signal.Code, o.Message, o.ExceptionType, o.Location.GetName(), len(o.Stacks), frames,
		o.Origin.Release,
	}
}

func TestCoreGroupsAsRunDoes(t *testing.T) {
	t.Parallel()
	var commands [][]string
	for _, args := range []string{
		"mapped_twice", "global", "guard", "null_call", "breakpoint", "assert", "vdso", "recursion", "jit", "threads 3", "in_handler",
		"raised_again",
		"raised_on_return", "sent_again", "handler_aborts", "handled_recursion", "recovers_then_aborts",
	} {
		commands = append(commands, append([]string{e2e.Faults(t)}, strings.Fields(args)...))
	}
	for _, flags := range [][]string{{"gcc", "-static"}, {"clang", "-fuse-ld=lld"}, {"gcc", "-Wl,--build-id=none"}} {
		commands = append(commands, []string{testprog.Compile(t, flags[0], "programs/faults.c", "-g", "-O2", "-pthread", flags[1]), "assert"})
	}
	commands = append(commands, []string{testprog.Compile(t, "g++", "programs/ledger.cc", "-g", "-pthread", "-O2"), "withdraw_in_thread"})
	y := e2e.NewYard(t)
	for i, command := range commands {
		want := evidence(y.Crash(command...))
		cores := []string{testprog.Core(t, command...)}
		// gdb stops at the first signal, before any handler.
		if i < 3 || i >= len(commands)-4 {
			cores = append(cores, testprog.GDBCore(t, command...))
		}
		for _, core := range cores {
			if diff := cmp.Diff(want, evidence(ingested(y, core))); diff != "" {
				t.Errorf("%s of %v (-run +core):\n%s", filepath.Base(core), command, diff)
			}
		}
	}
}

func TestGoCoreGroupsAsItsPanic(t *testing.T) {
	t.Parallel()
	y := e2e.NewYard(t)
	command := []string{"env", "GOTRACEBACK=crash", testprog.Compile(t, "go", "programs/recovers.go", "-ldflags="), "die"}
	y.Ok("ingest", "--service", "s", testprog.Core(t, command...), logOf(y, command[1:]...))
	if issue := y.OnlyIssue(); issue.Culprit != "main.first" || issue.Count != 2 {
		t.Error(issue.Title, issue.Count)
	}
}

func TestCoreInEachFormIsOneOccurrence(t *testing.T) {
	t.Parallel()
	// The heap is larger than what is kept of a stream.
	for _, core := range []string{testprog.Core(t, e2e.Faults(t), "heap", "70"), testprog.GDBCore(t, e2e.Faults(t), "threads", "2")} {
		want := evidence(ingested(e2e.NewYard(t), core))
		filters := []string{"cat", "zstd", "lz4"}
		if info, _ := os.Stat(core); info.Size() < 10<<20 {
			filters = append(filters, "xz", "gzip")
		}
		for _, filter := range filters {
			y := e2e.NewYard(t)
			r := e2e.Finish(t, y.Wrapped("sh", "-c", `"$0" <"$1" | "$2" ingest -`, testprog.Tool(t, filter), core, y.Binary))
			e2e.WantText(t, y.Do("ingest", core).Stderr, "ingested before")
			if diff := cmp.Diff(want, evidence(y.OnlyIssue())); diff != "" || r.Status != 0 || y.OnlyIssue().Count != 1 {
				t.Errorf("through %s: %s%s", filter, diff, r.Stderr)
			}
		}
	}
}

func TestCompressedCoreKeepsAMessageDeepInItsHeap(t *testing.T) {
	t.Parallel()
	core := testprog.Core(t, testprog.Compile(t, "g++", "programs/buried.cc", "-g"))
	testprog.Run(t, "", "zstd", "-q", "--rm", core)
	if o := ingested(e2e.NewYard(t), core+".zst").Latest; o.Message != "the ledger does not balance" {
		t.Errorf("the message is %q, and the type %q", o.Message, o.ExceptionType)
	}
}

func TestTruncatedCoreGivesWhatItHolds(t *testing.T) {
	t.Parallel()
	whole, err := os.ReadFile(testprog.Core(t, e2e.Faults(t), "member"))
	check(t, err)
	y := e2e.NewYard(t)
	issue := ingested(y, e2e.WriteFile(t, "core", string(whole[:len(whole)/3])))
	if o := issue.Latest; issue.Title != "null dereference in fault_member" || o.Signal.Address != 400 ||
		o.Stacks[0].End == events.StackEnd_STACK_END_ROOT || issue.Service != "faults" {
		t.Error(issue)
	}
	e2e.WantText(t, strings.Join(issue.Latest.Diagnostics, "\n"), "cut short")
	y.Ok("ingest", e2e.WriteFile(t, "core", string(whole)))
	if y.OnlyIssue().Count != 1 || y.OnlyIssue().Latest.Stacks[0].End != events.StackEnd_STACK_END_ROOT {
		t.Errorf("the whole core does not take its place: %v", y.OnlyIssue())
	}
	for _, size := range []int{20, 100, 1500} {
		if r := y.Do("ingest", e2e.WriteFile(t, "core", string(whole[:size]))); r.Status != 1 || !strings.Contains(r.Stderr, "cut short") {
			t.Errorf("%d bytes: %v", size, r)
		}
	}
}

func TestCoreRefusesAnotherBuild(t *testing.T) {
	t.Parallel()
	program := testprog.Copy(t, e2e.Faults(t), t.TempDir())
	core := testprog.Core(t, program, "strlen")
	testprog.Copy(t, testprog.Compile(t, "gcc", "programs/faults.c", "-g", "-O1", "-pthread"), filepath.Dir(program))
	y := e2e.NewYard(t)
	e2e.WantText(t, y.Ok("ingest", core), program+" is not used", "its build ID is")
	if names := e2e.Functions(y.OnlyIssue().Latest.Stacks[0]); slices.Contains(names, "dispatch") || slices.Contains(names, "fault_strlen") {
		t.Errorf("named by the wrong file: %q", names)
	}
	stripped, debug := testprog.Strip(t, e2e.Faults(t))
	if issue := ingested(e2e.NewYard(t), "--binary", stripped, "--binary", debug, core); issue.Culprit != "fault_strlen" ||
		issue.Latest.Stacks[0].End != events.StackEnd_STACK_END_ROOT {
		t.Error(issue)
	}
}

func TestCoreOfARunningProcessIsNoCrash(t *testing.T) {
	t.Parallel()
	core := filepath.Join(t.TempDir(), "core")
	out, _ := exec.Command(testprog.Tool(t, "gdb"), "-batch", "-ex", "run", "-ex", "gcore "+core, "--args", "sh", "-c",
		"kill -STOP $$").CombinedOutput()
	if o := ingested(e2e.NewYard(t), core).Latest; o.Cause != events.Cause_CAUSE_STILL_RUNNING || o.Signal != nil {
		t.Errorf("%v\n%s", o, out)
	}
}
