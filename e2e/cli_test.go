package e2e

import (
	"strings"
	"testing"

	"github.com/stackyard/stackyard/pkg/events"
)

func TestTheDoctorAgreesWithWhatHappens(t *testing.T) {
	t.Parallel()
	y, works := newYard(t).withoutRoot(), map[string]bool{}
	for _, c := range parseLines[events.Check](t, y.ok("doctor", "--json")) {
		if works[c.Name] = c.Ok; !c.Ok && c.Detail == "" {
			t.Errorf("%s fails for no reason", c.Name)
		}
	}
	for name, did := range map[string]bool{
		"crashes, under run":            strings.Contains(y.run("sh", "-c", "kill -SEGV $$").stderr, "Issue "),
		"profiles of your own programs": !strings.Contains(y.do("run", "--profile", "--", "true").stderr, "not profiled"),
		"snippets":                      y.do("snippet", "run", "--hex", "90").status == 0,
	} {
		if said, asked := works[name]; !asked || said != did {
			t.Errorf("%s: the doctor says %v, and it is %v", name, said, did)
		}
	}
	// Under a tracer that follows children, ptrace is taken.
	if r := y.run(y.binary, "doctor"); r.status != 1 || !strings.Contains(r.stdout, "ptrace is denied") {
		t.Errorf("under run: %+v", r)
	}
}

func TestTheShellCompletesIDsAndValues(t *testing.T) {
	t.Parallel()
	y := newYard(t)
	issue := y.crash(bugs(t, "g++", "-O2"), "null_read", "2")
	wantText(t, y.ok("__complete", "issues", "resolve", issue.Id[:1]), issue.Id+"\tbugs: null dereference")
	wantText(t, y.ok("__complete", "issues", "list", "--state", ""), "open\nresolved\nmuted\n")
	wantText(t, y.ok("completion", "bash"), "__start_stackyard")
}
