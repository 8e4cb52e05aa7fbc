package run

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stackyard/stackyard/e2e"
	"github.com/stackyard/stackyard/internal/testkit/testprog"
)

func endings(t *testing.T) string {
	return testprog.Compile(t, "g++", "programs/endings.cc", "-w", "-g", "-pthread")
}

func TestHandlerThatEndsItsProcess(t *testing.T) {
	t.Parallel()
	y := e2e.NewYard(t).WithoutRoot()
	for _, kind := range []string{"exit", "kill", "exec", "abort", "wait", "survive", "quit"} {
		y.Run(endings(t), kind)
	}
	e2e.WantText(t, y.Run(endings(t), "traced").Stdout, "traced")
	e2e.WantText(t, y.Run(endings(t), "throw").Stderr, "> its own words")
	y.WantTitles(map[string]uint64{"null dereference in bug_null": 4, "abort in bug_abort": 1, "uncaught exception Refusal in bug_throw": 1,
		"killed by SIGSEGV in endings": 1,
	})
}

func TestChildrenOfASanitizedProgram(t *testing.T) {
	t.Parallel()
	y, dir := e2e.NewYard(t).WithoutRoot(), e2e.SharedDir(t)
	parent := e2e.Sanitized(t, "g++", "programs/endings.cc", "address", "-w")
	findings := e2e.Sanitized(t, "g++", "programs/findings.cc", "address")
	script := fmt.Sprintf("%s null; %s copy 2>/dev/null; ASAN_OPTIONS=log_path=%s/log %[2]s leaks", e2e.Faults(t), findings, dir)
	if r := y.Run(parent, "parent", script); r.Status != 0 {
		t.Error(r)
	}
	y.WantTitles(map[string]uint64{
		"null dereference in fault_null": 1, "heap-buffer-overflow in bug_copy": 1,
		"memory-leak in bug_leak_array": 1, "memory-leak in bug_leak_string": 1,
	})
}

func TestGoPanicsOfEveryShape(t *testing.T) {
	t.Parallel()
	y, program := e2e.NewYard(t), testprog.Compile(t, "go", "programs/repanics.go")
	y.Run("sh", "-c", `for kind in long huge empty newline quoting deferred shared "shared nil" wrapped recursion; do "$0" "$kind" 2>/dev/null; done`, program)
	y.WantTitles(map[string]uint64{
		"panic in main.bugLong": 1, "panic in main.bugHuge": 1, "panic in main.bugEmpty": 1, "panic in main.bugNewline": 1,
		"panic in main.bugQuoting": 1, "null dereference in main.bugDeferred": 1, "panic in main.bugOriginal": 2, "null dereference in main.bugNil": 1,
		"stack overflow in main.bugRecursion": 1,
	})
	e2e.WantText(t, y.Ok("issues", "show", y.Issues("--search", "bugDeferred")[0].Id), "> the first", "main.innocent")
	if frames := y.Issues("--search", "bugRecursion")[0].Latest.Stacks[0].Frames; frames[len(frames)-1].Function != "runtime.goexit" {
		t.Errorf("the stack ends after %d frames", len(frames))
	}
}

func TestPanicThatIsSlowToPrint(t *testing.T) {
	t.Parallel()
	y := e2e.NewYard(t)
	y.Run("sh", "-c", `"$0" long 2>&1 | (sleep 3; cat >/dev/null)`, testprog.Compile(t, "go", "programs/repanics.go"))
	y.WantTitles(map[string]uint64{"panic in main.bugLong": 1})
}

func TestSanitizersThatAbort(t *testing.T) {
	t.Parallel()
	y := e2e.NewYard(t)
	y.Run("env", "UBSAN_OPTIONS=halt_on_error=1:abort_on_error=1", e2e.Sanitized(t, "clang++", "programs/findings.cc", "undefined"), "undefined")
	y.WantTitles(map[string]uint64{"signed-integer-overflow in bug_overflow": 1})
}

func TestKillsThatAreNoFailure(t *testing.T) {
	t.Parallel()
	y := e2e.NewYard(t)
	r := y.Run("sh", "-c", `sleep 600 & until [ "$(cat /proc/$!/comm)" = sleep ]; do :; done; kill -KILL $!; wait`)
	if !regexp.MustCompile(`^stackyard: sleep \(\d+\) was killed by SIGKILL\n$`).MatchString(r.Stderr) {
		t.Error(r)
	}
	if r = y.Run(endings(t), "seccomp"); r.Status != 0 || !strings.Contains(r.Stderr, "seccomp ended the thread") {
		t.Error(r)
	}
	y.WantTitles(map[string]uint64{})
}

// smallCgroup returns the file that takes a process into a new cgroup of 64 MiB, under ours.
func smallCgroup(t *testing.T) string {
	text, err := os.ReadFile("/proc/self/cgroup")
	check(t, err)
	parent, limits := "/sys/fs/cgroup", map[string]string{"memory.max": "64M", "memory.swap.max": "0"}
	if m := regexp.MustCompile(`(?m):memory:(.*)$`).FindSubmatch(text); m != nil {
		parent, limits = parent+"/memory"+string(m[1]), map[string]string{"memory.limit_in_bytes": "64M", "memory.swappiness": "0"}
	} else {
		parent += strings.TrimSpace(strings.TrimPrefix(string(text), "0::"))
	}
	dir := filepath.Join(parent, fmt.Sprint("stackyard-", os.Getpid()))
	err = os.Mkdir(dir, 0o755)
	t.Cleanup(func() { os.Remove(dir) })
	for name, value := range limits {
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, name), []byte(value), 0)
		}
	}
	if err != nil {
		t.Skipf("it needs a cgroup with a limit of memory: %v", err)
	}
	return filepath.Join(dir, "cgroup.procs")
}

func TestChildThatRunsOutOfMemory(t *testing.T) {
	t.Parallel()
	y := e2e.NewYard(t)
	r := y.Do("run", "--fail-on-new", "--", "sh", "-c", `sh -c 'echo $$ >"$1"; exec "$0" hog' "$0" "$1"; true`, endings(t), smallCgroup(t))
	if r.Status != 3 || strings.Contains(r.Stderr, "was killed by SIGKILL") {
		t.Error(r)
	}
	y.WantTitles(map[string]uint64{"OOM kill of endings": 1})
}

func TestDaemon(t *testing.T) {
	t.Parallel()
	y, signal := e2e.NewYard(t), filepath.Join(t.TempDir(), "go")
	e2e.WantText(t, y.Run("sh", "-c", `ulimit -c 0; exec "$0" daemon "$1"`, endings(t), signal).Stderr, "left endings (", "--follow")
	check(t, os.WriteFile(signal, nil, 0o600))
	if r := y.Do("run", "--follow", "--fail-on-new", "--", endings(t), "daemon", signal); r.Status != 3 {
		t.Error(r)
	}
	p := e2e.Start(t, y.Command("run", "--follow", "--", "sh", "-c", `setsid sh -c 'while [ -e /proc/$0 ]; do sleep 0.05; done; echo alone; exec sleep 600' $$ &`))
	p.AwaitOutput("alone")
	p.Signal(syscall.SIGTERM)
	if p.Wait() != 0 {
		t.Error(p.Stderr.String())
	}
}

func TestSurvivorsOfAKilledRunCanWrite(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	const script = `(until [ -e "$0/go" ]; do echo waits >&2; done; echo last >&2 && echo wrote >"$0/out") 2>/dev/null & echo ready; wait`
	p := e2e.Start(t, e2e.NewYard(t).Command("run", "--", "sh", "-c", script, dir))
	p.AwaitOutput("ready")
	p.Signal(syscall.SIGKILL)
	e2e.Eventually(t, "stackyard to end", func() bool { return state(p.Process.Pid) == "Z" || state(p.Process.Pid) == "gone" })
	check(t, os.WriteFile(filepath.Join(dir, "go"), nil, 0o600))
	e2e.Eventually(t, "the survivor's output", func() bool {
		text, _ := os.ReadFile(filepath.Join(dir, "out"))
		return string(text) == "wrote\n"
	})
}

func TestRunInsideRun(t *testing.T) {
	t.Parallel()
	y := e2e.NewYard(t)
	if r := y.Run(y.Binary, "run", "--", e2e.Faults(t), "null"); r.Status != 139 || !strings.Contains(r.Stderr, "inside another") {
		t.Error(r)
	}
	y.WantTitles(map[string]uint64{"null dereference in fault_null": 1})
	if r := y.Run(y.Binary, "run", "--fail-on-new", "--", "true"); r.Status != 1 || !strings.Contains(r.Stderr, "cannot tell") {
		t.Error(r)
	}
}

func TestGateInsideAGate(t *testing.T) {
	t.Parallel()
	y := e2e.NewYard(t)
	wantStatus(y, 0, "run", "--fail-on-new", "--", y.Binary, "run", "--fail-on-new", "--", "true")
}

func TestGateCannotVouchForValgrind(t *testing.T) {
	t.Parallel()
	wantStatus(e2e.NewYard(t), 1, "run", "--fail-on-new", "--", testprog.Tool(t, "valgrind"), "-q", "--tool=none", "true")
}

func Test32BitProgram(t *testing.T) {
	t.Parallel()
	y := e2e.NewYard(t)
	for _, bug := range []string{"bug_first", "bug_second"} {
		program := testprog.Compile(t, "gcc", "programs/i386.c", "-m32", "-nostdlib", "-static", "-DBUG="+bug)
		if err := exec.Command("sh", "-c", `ulimit -c 0; exec "$0"`, program).Run(); !strings.Contains(err.Error(), "segmentation") {
			t.Skipf("this kernel runs no 32-bit program: %v", err)
		}
		e2e.WantText(t, y.Run(program).Stderr, "SIGSEGV (SEGV_MAPERR) at address", "i386+0x", "32-bit program, so it has no stack")
	}
	y.WantTitles(map[string]uint64{"null dereference in bug_first": 1, "null dereference in bug_second": 1})
}

func TestProcOfAnotherNamespace(t *testing.T) {
	t.Parallel()
	y := e2e.NewYard(t)
	for args, status := range map[string]int{"run --fail-on-new -- true": 1, "run -- true": 0, "doctor": 1} {
		cmd := y.Command(strings.Fields(args)...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
		text, err := cmd.CombinedOutput()
		if errors.Is(err, syscall.EPERM) {
			t.Skip("it needs the right to make a PID namespace")
		}
		if cmd.ProcessState.ExitCode() != status || !strings.Contains(string(text), "another PID namespace") {
			t.Errorf("%s: exit %d\n%s", args, cmd.ProcessState.ExitCode(), text)
		}
	}
}

// A service manager or a CI job sends SIGTERM as soon as it sees that the program has gone.
func TestACrashOutlastsATermThatFollowsIt(t *testing.T) {
	t.Parallel()
	y := e2e.NewYard(t)
	const runs = 5
	for range runs {
		p := e2e.Start(t, y.Command("run", "--service", "bugs", "--", "sh", "-c", `echo "pid $$ ready"; exec "$0" null_read 0`,
			e2e.Bugs(t, "g++", "-O0")))
		p.AwaitOutput("ready")
		program := "/proc/" + strings.Fields(p.Stdout.String())[1]
		for _, err := os.Stat(program); err == nil; _, err = os.Stat(program) {
			time.Sleep(100 * time.Microsecond)
		}
		_ = p.Process.Signal(syscall.SIGTERM) // it may have ended by itself
		p.Wait()
	}
	if count := y.OnlyIssue().Count; count != runs {
		t.Errorf("counted %d of %d", count, runs)
	}
}
