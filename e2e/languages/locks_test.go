package languages

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stackyard/stackyard/e2e"
	"github.com/stackyard/stackyard/internal/testkit/testprog"
	"github.com/stackyard/stackyard/pkg/events"
)

func takesBothLocks(function string) bool {
	return strings.HasSuffix(function, "transfer") || strings.HasSuffix(function, "audit")
}

// wantWaits dumps a program until so many of its threads wait for a known holder. title is that of its deadlock, or "" for none.
func wantWaits(t *testing.T, waiting int, title string, command ...string) {
	y := e2e.NewYard(t)
	p := e2e.Start(t, y.Wrapped(command[0], command[1:]...))
	defer p.Signal(syscall.SIGKILL)
	p.AwaitOutput("ready")
	var o *events.Occurrence
	e2e.Eventually(t, fmt.Sprint("the waits of ", command), func() bool {
		o = e2e.ParseLines[events.Occurrence](t, y.Ok("dump", "--json", fmt.Sprint(p.Process.Pid)))[0]
		var inPlace, blocked int
		for _, s := range o.Stacks {
			functions := e2e.Functions(s)
			isOwn := slices.ContainsFunc(functions, takesBothLocks)
			if isOwn && !slices.Contains(functions, "wait") {
				inPlace++
			}
			if isOwn && s.Blocker != nil {
				blocked++
			}
		}
		return inPlace == 2 && blocked == waiting && (title == "" || o.Cause == events.Cause_CAUSE_DEADLOCK)
	})
	var titles []string
	for _, issue := range y.Issues() {
		titles = append(titles, issue.Title)
	}
	if got := strings.Join(titles, ", "); got != title {
		t.Errorf("%v is filed as %q, want %q", command, got, title)
	}
}

func TestPythonsRLocksCanDeadlock(t *testing.T) {
	script := testprog.Source("programs/languages/locks.py")
	eachOf(t, e2e.Pythons, func(t *testing.T, python string) {
		wantWaits(t, 2, "deadlock between audit and transfer", python, script, "cross")
		wantWaits(t, 2, "", python, script, "timed")
		wantWaits(t, 0, "", python, script, "plain")
	})
}

func TestJavasLocksCanDeadlock(t *testing.T) {
	const title = "deadlock between Locks.audit and Locks.transfer"
	eachOf(t, e2e.Javas, func(t *testing.T, java string) {
		locks := func(name string, flags ...string) []string {
			common := []string{java, "-Xmx16m", "-XX:+IgnoreUnrecognizedVMOptions", "-XX:+UnlockExperimentalVMOptions"}
			return slices.Concat(common, flags, []string{"-cp", e2e.JavaClasses(t), "Locks", name})
		}
		wantWaits(t, 2, title, locks("monitors", "-XX:LockingMode=2")...)
		wantWaits(t, 2, title, locks("monitors", "-XX:LockingMode=1")...)
		wantWaits(t, 2, title, locks("concurrent")...)
		wantWaits(t, 2, title, locks("mixed", "-XX:-UseCompressedOops", "-XX:+UseCompactObjectHeaders")...)
		wantWaits(t, 2, title, locks("mixed", "-XX:+UseZGC", "-XX:+ZGenerational", "-Xmx64m")...)
		wantWaits(t, 2, "", locks("timed")...)
	})
}

func TestAJavaHangIsBlamedPastTheEndOfMain(t *testing.T) {
	y := e2e.NewYard(t)
	y.Do("run", "--timeout", "8", "--", e2e.Javas[1].Find(t), "-Xmx16m", "-cp", e2e.JavaClasses(t), "Locks", "timed")
	if issue := y.OnlyIssue(); !takesBothLocks(issue.Title) {
		t.Error(issue.Title)
	}
}
