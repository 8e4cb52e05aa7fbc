// Package e2e tests the stackyard binary as a user runs it, on programs that really crash.
package e2e

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/testprog"
	"github.com/stackyard/stackyard/pkg/events"
)

func TestMain(m *testing.M) {
	// Crashes must not litter the tree with cores.
	var limit syscall.Rlimit
	if err := errors.Join(syscall.Getrlimit(syscall.RLIMIT_CORE, &limit), syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{Max: limit.Max})); err != nil {
		panic(err)
	}
	testprog.Main(m)
}

// patience ends a test that hangs. Nothing is timed against it.
const patience = 2 * time.Minute

func goBuild(t testing.TB, pkg string, race bool) string {
	return testprog.Once(t, pkg+map[bool]string{true: " race"}[race], filepath.Base(pkg), func(path string) *exec.Cmd {
		cmd := exec.Command("go", "build", "-o", path, pkg)
		cmd.Dir, cmd.Env = testprog.Root(), append(os.Environ(), "CGO_ENABLED=0")
		if race {
			cmd.Args, cmd.Env = slices.Insert(cmd.Args, 2, "-race"), os.Environ()
		}
		return cmd
	})
}

// yard is a data directory, and the binary that works on it.
type yard struct {
	t           testing.TB
	binary, dir string
	env         []string
	user        *syscall.Credential
	// flags go before each command.
	flags []string
}

func newYard(t testing.TB) *yard {
	return &yard{t: t, binary: goBuild(t, "./cmd/stackyard", false), dir: filepath.Join(t.TempDir(), "data")}
}

// newRaceYard has the race detector in the binary, if STACKYARD_RACE is set. The tests themselves would only be slowed by it.
func newRaceYard(t testing.TB) *yard {
	y := newYard(t)
	if os.Getenv("STACKYARD_RACE") != "" {
		y.binary, y.env = goBuild(t, "./cmd/stackyard", true), []string{"GORACE=halt_on_error=1 atexit_sleep_ms=0"}
	}
	return y
}

// inOwnNamespace reports whether this is the test's run in a new namespace. If
// not, it has just run the test again in one.
func inOwnNamespace(t *testing.T, flag uintptr) bool {
	const marker = "STACKYARD_TEST_IN_NAMESPACE"
	if os.Getenv(marker) != "" {
		return true
	}
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), marker+"=1"), &syscall.SysProcAttr{Unshareflags: flag}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	switch out, err := cmd.CombinedOutput(); {
	case len(out) == 0:
		testprog.Missing(t, "the right to make namespaces")
	case err != nil:
		t.Errorf("%v\n%s", err, out)
	case !bytes.Contains(out, []byte("--- PASS")):
		t.Skipf("%s", out)
	}
	return false
}

// sharedDir returns a directory that any user can write.
func sharedDir(t testing.TB) string {
	dir := t.TempDir()
	check(t, errors.Join(os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, 0o777)))
	return dir
}

// withoutRoot makes the yard's commands run as nobody, if the test runs as root.
func (y *yard) withoutRoot() *yard {
	if os.Geteuid() == 0 {
		y.user, y.dir = &syscall.Credential{Uid: 65534, Gid: 65534}, filepath.Join(sharedDir(y.t), "data")
	}
	return y
}

var check = testprog.Check

// wrapped returns any command with the yard's environment.
func (y *yard) wrapped(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = slices.Concat(os.Environ(), []string{"STACKYARD_DATA_DIR=" + y.dir}, y.env)
	cmd.Dir, cmd.WaitDelay = "/", 5*time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: y.user}
	return cmd
}

func (y *yard) command(args ...string) *exec.Cmd {
	return y.wrapped(y.binary, slices.Concat(y.flags, args)...)
}

type result struct {
	stdout, stderr string
	status         int
}

func finish(t testing.TB, cmd *exec.Cmd) result {
	t.Helper()
	p := start(t, cmd)
	return result{status: p.wait(), stdout: p.stdout.String(), stderr: p.stderr.String()}
}

func (y *yard) do(args ...string) result {
	y.t.Helper()
	return finish(y.t, y.command(args...))
}

// ok returns the stdout of a command that must succeed.
func (y *yard) ok(args ...string) string {
	y.t.Helper()
	r := y.do(args...)
	if r.status != 0 {
		y.t.Fatalf("stackyard %s: exit %d\n%s", strings.Join(args, " "), r.status, r.stderr)
	}
	return r.stdout
}

func (y *yard) run(program ...string) result {
	y.t.Helper()
	return y.do(append([]string{"run", "--"}, program...)...)
}

func parseLines[M any, P interface {
	*M
	proto.Message
}](t testing.TB, text string) []P {
	t.Helper()
	var messages []P
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, "{") && strings.HasSuffix(line, "\n") {
			m := P(new(M))
			check(t, protojson.Unmarshal([]byte(line), m))
			messages = append(messages, m)
		}
	}
	return messages
}

func (y *yard) issues(flags ...string) []*events.Issue {
	y.t.Helper()
	return parseLines[events.Issue](y.t, y.ok(append([]string{"issues", "list", "--json"}, flags...)...))
}

func (y *yard) onlyIssue() *events.Issue {
	y.t.Helper()
	issues := y.issues()
	if len(issues) != 1 {
		y.t.Fatalf("want one issue, got:\n%s", y.ok("issues", "list"))
	}
	return issues[0]
}

// counts returns the occurrences of each culprit, and fails if one has two issues.
func (y *yard) counts() map[string]uint64 {
	y.t.Helper()
	counts := map[string]uint64{}
	for _, issue := range y.issues() {
		if counts[issue.Culprit] != 0 {
			y.t.Errorf("two issues of %s:\n%s", issue.Culprit, y.ok("issues", "list"))
		}
		counts[issue.Culprit] += issue.Count
	}
	return counts
}

// crash runs a program that must crash once, and returns its issue with that occurrence.
func (y *yard) crash(program ...string) *events.Issue {
	y.t.Helper()
	r := y.do(append([]string{"run", "--json", "--"}, program...)...)
	reports := parseLines[events.Report](y.t, r.stderr)
	if len(reports) != 1 {
		y.t.Fatalf("%v: exit %d, and not one report:\n%s", program, r.status, r.stderr)
	}
	return reports[0].Issue
}

// output is a buffer that can be read while a process writes it.
type output struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.String()
}

type process struct {
	*exec.Cmd
	t              testing.TB
	stdout, stderr output
	done           chan struct{}
}

// start starts a command, whose process group is killed when the test ends.
func start(t testing.TB, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{Cmd: cmd, t: t, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	check(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // wait returns the status
		close(p.done)
	}()
	t.Cleanup(func() {
		select {
		case <-p.done:
		default:
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
			<-p.done
		}
		if text := p.stderr.String(); strings.Contains(text, "WARNING: DATA RACE") && !strings.Contains(text, "programs/panics.go") {
			t.Error(text)
		}
	})
	return p
}

func (p *process) wait() int {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.t.Fatalf("%s hangs:\n%s%s", p.Cmd, p.stdout.String(), p.stderr.String())
	}
	return p.ProcessState.ExitCode()
}

func (p *process) signal(sig syscall.Signal) { _ = p.Process.Signal(sig) } // it may have ended

func (p *process) awaitOutput(text string) {
	p.t.Helper()
	eventually(p.t, "output "+text, func() bool { return strings.Contains(p.stdout.String(), text) })
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

func (y *yard) up() (*process, *events.Endpoint) {
	up := start(y.t, y.command("up", "--json"))
	up.awaitOutput("}\n")
	return up, parseLines[events.Endpoint](y.t, up.stdout.String())[0]
}

// watch subscribes from the start, so that no test depends on when it began.
func (y *yard) watch(flags ...string) *process {
	return start(y.t, y.command(append([]string{"watch", "--json", "--from-start"}, flags...)...))
}

// reportsUntil returns a watch's reports, once one of them satisfies last.
func (p *process) reportsUntil(what string, last func(*events.Report) bool) (reports []*events.Report) {
	p.t.Helper()
	eventually(p.t, what, func() bool {
		reports = parseLines[events.Report](p.t, p.stdout.String())
		return slices.ContainsFunc(reports, last)
	})
	return reports
}

func countChanges(reports []*events.Report) map[string]int {
	counts := map[string]int{}
	for _, r := range reports {
		counts[r.Change.Token()]++
	}
	return counts
}

func wantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

func functions(stack *events.Stack) []string {
	var names []string
	for _, f := range stack.Frames {
		names = append(names, f.Function)
	}
	return names
}

// faults builds the program of that name, optimised and without frame pointers.
func faults(t testing.TB) string {
	return testprog.Compile(t, "gcc", "programs/faults.c", "-g", "-O2", "-fomit-frame-pointer", "-pthread")
}

func bugs(t testing.TB, compiler, level string) string {
	return testprog.Compile(t, compiler, "corpus/bugs.cc", "-g", level, "-pthread")
}
