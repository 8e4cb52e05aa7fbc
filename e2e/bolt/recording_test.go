package bolt

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stackyard/stackyard/e2e"
	"github.com/stackyard/stackyard/internal/process/procfs"
	"github.com/stackyard/stackyard/internal/testkit/testprog"
	"github.com/stackyard/stackyard/services/runner/profiler/perf"
)

func spinner(t *testing.T) string {
	return testprog.Compile(t, "gcc", "programs/spinner.c", "-O2", "-pthread")
}

// needBursts skips where the processor records branches, so that no thread is stopped.
func needBursts(t *testing.T) {
	if has, _ := perf.HasBranchRecord(); has {
		t.Skip("this processor records its branches")
	}
}

func awaitPID(t *testing.T, p *e2e.Running) procfs.ID {
	p.AwaitOutput("\n")
	pid, err := strconv.Atoi(strings.TrimSpace(p.Stdout.String()))
	check(t, err)
	return procfs.ID(pid)
}

// statField counts from 1, as proc(5) does. It returns 0 for a thread that is gone.
func statField(thread procfs.ID, number int) int {
	text, _ := os.ReadFile(thread.Path(fmt.Sprintf("task/%d/stat", thread)))
	_, afterName, _ := strings.Cut(string(text), ") ")
	fields := strings.Fields(afterName)
	if len(fields) < number-2 {
		return 0
	}
	value, _ := strconv.Atoi(fields[number-3])
	return value
}

// killAtTheWorstMoment kills a tracer while a thread has stopped for a signal that the tracer has yet to see.
// The kernel then delivers that signal. It returns once the thread has computed on.
func killAtTheWorstMoment(t *testing.T, tracer *e2e.Running, thread procfs.ID) {
	const userTime, stopSignal = 14, 52
	computesOr := func(other func() bool) {
		before := statField(thread, userTime)
		e2e.Eventually(t, "the program to go on", func() bool { return other() || statField(thread, userTime) > before+1 })
	}
	e2e.Eventually(t, "a stop that the tracer has not seen", func() bool {
		tracer.Signal(syscall.SIGSTOP)
		for _, own := range procfs.ID(tracer.Process.Pid).Threads() {
			for begun := time.Now(); !strings.ContainsRune("TZ\x00", rune(own.Status().State)) && time.Since(begun) < time.Second; {
				time.Sleep(time.Millisecond)
			}
		}
		computesOr(func() bool { return thread.Status().State == 't' })
		isUnseen := thread.Status().State == 't' && statField(thread, stopSignal) != 0
		if !isUnseen {
			tracer.Signal(syscall.SIGCONT)
		}
		return isUnseen
	})
	tracer.Signal(syscall.SIGKILL)
	computesOr(func() bool {
		if state := thread.Status().State; state == 0 || state == 'Z' {
			t.Fatal("the program has ended with its tracer")
		}
		return false
	})
}

func TestAKilledRunnerCostsNoProcess(t *testing.T) {
	needBursts(t)
	for _, habit := range []string{"quits", "blocks"} {
		t.Run(habit, func(t *testing.T) {
			y := e2e.NewYard(t)
			pid := awaitPID(t, e2e.Start(t, y.Wrapped(spinner(t), "0", "0", habit)))
			runner := e2e.Start(t, y.Command("serve", "runner", "--pid", fmt.Sprint(pid), "--branches", "--bursts", "10000"))
			killAtTheWorstMoment(t, runner, pid)
		})
	}
}

func TestAKilledRunCostsNoChildOfItsProgram(t *testing.T) {
	needBursts(t)
	y := e2e.NewYard(t)
	run := e2e.Start(t, y.Command("run", "--branches", "--bursts", "10000", "--", "sh", "-c", `"$0" 0 0 quits & wait`, spinner(t)))
	pid := awaitPID(t, run)
	defer func() { _ = syscall.Kill(int(pid), syscall.SIGKILL) }()
	killAtTheWorstMoment(t, run, pid)
}

func TestThreadsThatEndCauseNoWarningOfTracing(t *testing.T) {
	t.Parallel()
	r := e2e.NewYard(t).Do("run", "--branches", "--bursts", "10000", "--", spinner(t), "300", "1")
	if r.Status != 0 || strings.Contains(r.Stderr, "traced") {
		t.Errorf("exit %d: %s", r.Status, r.Stderr)
	}
}

func TestBurstsThatCannotBeTakenAreTold(t *testing.T) {
	t.Parallel()
	needBursts(t)
	r := e2e.NewYard(t).Do("run", "--branches", "--bursts", "10000", "--", "sh", "-c", `"$0" 0 300 deaf; true`, spinner(t))
	e2e.WantText(t, r.Stderr, "bursts were not taken", "blocks each signal")
}

// A user's rings share one allowance, so this one is a user that no other test is.
func TestStacksAndBranchesFitInLittleLockedMemory(t *testing.T) {
	t.Parallel()
	y := e2e.NewYard(t).WithoutRoot()
	if y.User == nil {
		t.Skip("only root can become a user of its own")
	}
	y.User.Uid = 50_000 + uint32(os.Getpid())%10_000
	for _, limit := range []string{"64", "0"} {
		r := e2e.Finish(t, y.Wrapped("sh", "-c", `ulimit -l "$0" && exec "$@"`, limit,
			y.Binary, "run", "--service", limit, "--profile", "--branches", "--bursts", "1000", "--", spinner(t), "0", "300"))
		if p := y.Profile("--service", limit); p.Samples == 0 || len(p.Branches) == 0 {
			t.Errorf("with ulimit -l %s: %v\n%s", limit, p, r.Stderr)
		}
	}
}

func TestCodeThatIsNotEmulatedStaysHot(t *testing.T) {
	t.Parallel()
	needBursts(t)
	y, binary := e2e.NewYard(t), testprog.Compile(t, "gcc", "programs/kernels.c", "-O2", "-Wl,-q")
	y.Record(1000, binary, "200")
	fdata, summary := y.Bolt(binary)
	testprog.Bolt(t, binary, fdata, os.DevNull)
	counts := map[string]uint64{}
	for edge, n := range testprog.ReadEdges(t, fdata) {
		counts[strings.Fields(edge)[2]] += n
		// Only main calls these, and they call nothing outside the binary.
		if from, to := strings.Fields(edge)[0], strings.Fields(edge)[2]; from == "[unknown]" && (to == "vectors" || to == "unforeseeable") {
			t.Errorf("the edge %s was never taken", edge)
		}
	}
	// Without their weights, each would have less than a hundredth.
	if least := counts["plain"] / 30; counts["vectors"] < least || counts["unforeseeable"] < least {
		t.Errorf("the counts are %v", counts)
	}
	if w := summary.WeightedFunctions; len(w) == 0 || w[0].Function != "unforeseeable" || summary.ShortBursts < w[0].ShortBursts {
		t.Errorf("the summary is %v", summary)
	}
	e2e.WantText(t, y.Ok("profile"), "short bursts", "unforeseeable")
}
