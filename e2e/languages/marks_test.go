package languages

import (
	"testing"

	"github.com/stackyard/stackyard/e2e"
	"github.com/stackyard/stackyard/internal/process/procfs"
	"github.com/stackyard/stackyard/internal/testkit/testprog"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/capture/live"
	"github.com/stackyard/stackyard/services/runner/textreport"
)

// A runtime that seemed to lack its own mark would have each death counted twice by the node agent.
func TestEachRuntimeHasTheMarkOfItsReports(t *testing.T) {
	wantMark := func(t *testing.T, tool string, command ...string) {
		p := e2e.Start(t, e2e.NewYard(t).Wrapped(command[0], command[1:]...))
		p.AwaitOutput("ready")
		stacks, err := live.Dump(procfs.ID(p.Process.Pid), nil)
		testprog.Check(t, err)
		defer stacks.Close()
		mark := (&textreport.Report{Occurrence: &events.Occurrence{Tool: tool}}).RuntimeMark()
		if mark == "" || stacks.LacksConstant(mark) {
			t.Errorf("%s lacks %q", command[0], mark)
		}
	}
	eachOf(t, e2e.Pythons, func(t *testing.T, python string) {
		wantMark(t, "Python", python, testprog.Source("programs/languages/locks.py"), "plain")
	})
	eachOf(t, e2e.Javas, func(t *testing.T, java string) {
		wantMark(t, "the JVM", java, "-Xmx16m", "-cp", e2e.JavaClasses(t), "Locks", "timed")
	})
	eachOf(t, e2e.Nodes, func(t *testing.T, node string) {
		wantMark(t, "Node", node, "-e", "console.log('ready'); setInterval(() => {}, 1e6)")
	})
	wantMark(t, "Rust", testprog.Compile(t, "rustc", "programs/crossed.rs", "-O", "-Cpanic=abort", "-Cstrip=symbols"))
}
