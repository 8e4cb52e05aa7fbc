package languages

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stackyard/stackyard/e2e"
	"github.com/stackyard/stackyard/internal/testkit/testprog"
	"github.com/stackyard/stackyard/pkg/events"
)

func eachPython(t *testing.T, test func(t *testing.T, python string)) {
	eachOf(t, e2e.Pythons, test)
}

// shop returns a command that crashes, and the file in which it leaves what Python's own traceback module says.
func shop(t *testing.T, python, way string) (command []string, oracle string) {
	oracle = filepath.Join(t.TempDir(), "stacks.json")
	return []string{python, testprog.Source("programs/languages/shop.py"), oracle, native(t), way}, oracle
}

func wantOracle(t *testing.T, o *events.Occurrence, oracle string) {
	t.Helper()
	text, err := os.ReadFile(oracle)
	testprog.Check(t, err)
	var want, got [][]string
	testprog.Check(t, json.Unmarshal(text, &want))
	for _, stack := range o.Stacks {
		var frames []string
		for _, f := range stack.Frames {
			if f.Language == "Python" {
				frames = append(frames, fmt.Sprintf("%s %s:%d", f.Function, f.File, f.Line))
			}
		}
		got = append(got, frames)
	}
	slices.SortFunc(want, slices.Compare)
	slices.SortFunc(got, slices.Compare)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%q (-want +got):\n%s", o.Diagnostics, diff)
	}
}

func TestPythonsFramesStandAmongTheNativeOnes(t *testing.T) {
	eachPython(t, func(t *testing.T, python string) {
		command, oracle := shop(t, python, "called_back")
		y := e2e.NewYard(t)
		o := y.Crash(command...).Latest
		wantOracle(t, o, oracle)
		want := "store" + strings.Repeat(" größe_商品", 4) + " <lambda> rows __init__ each called_back <module>"
		if got := ownFunctions(o.Stacks[0]); got != want {
			t.Errorf("got %s", got)
		}
		y.Ok("ingest", testprog.GDBCore(t, command...))
		if issue := y.OnlyIssue(); issue.Count != 2 {
			t.Error("the core is not counted")
		} else {
			wantOracle(t, y.Show(issue.Id).Latest, oracle)
		}
	})
}

func TestPythonsCallersAreBlamed(t *testing.T) {
	eachPython(t, func(t *testing.T, python string) {
		y := e2e.NewYard(t)
		y.Up()
		for _, way := range []string{"price", "stock", "deep", "give_up"} {
			command, _ := shop(t, python, way)
			y.Run(command...)
		}
		got := map[string]uint64{}
		for _, issue := range y.Issues() {
			got[issue.Title] += issue.Count
		}
		want := map[string]uint64{"null dereference in price": 2, "null dereference in stock": 1, "abort in give_up": 1}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	})
}

func TestPythonIsNotBlamedInAProgramThatHasItLinkedIn(t *testing.T) {
	program := filepath.Join(t.TempDir(), "server")
	testprog.Check(t, os.Rename(testprog.Copy(t, testprog.Python(t), filepath.Dir(program)), program))
	script := e2e.WriteFile(t, "peek.py", "import ctypes\ndef peek():\n    ctypes.string_at(0)\npeek()\n")
	if issue := e2e.NewYard(t).Crash(program, script); issue.Culprit != "peek" {
		t.Error(issue.Title, e2e.Functions(issue.Latest.Stacks[0]))
	}
}

func TestAPythonBugSurvivesAnEditAboveIt(t *testing.T) {
	t.Parallel()
	y := e2e.NewYard(t)
	const script = "import ctypes, sys\n%sdef read(n):\n    if n == 1: ctypes.string_at(0)\n    if n == 2: ctypes.string_at(0)\nread(len(sys.argv))\n"
	for _, edit := range []string{"", "\n"} {
		path := e2e.WriteFile(t, "app.py", fmt.Sprintf(script, edit))
		y.Run(e2e.DebianPython(t), path)
		y.Run(e2e.DebianPython(t), path, "second")
	}
	if issues := y.Issues(); len(issues) != 2 || issues[0].Count != 2 {
		t.Error(y.Ok("issues", "list"))
	}
}

func TestADamagedInterpreterGivesNativeFramesAndAReason(t *testing.T) {
	eachPython(t, func(t *testing.T, python string) {
		const script = "import ctypes\ndef wreck():\n    ctypes.c_long.from_address(id(wreck.__code__) + 8).value = id(int); ctypes.string_at(0)\nwreck()\n"
		o := e2e.NewYard(t).Crash(python, e2e.WriteFile(t, "wreck.py", script)).Latest
		if slices.ContainsFunc(o.Stacks[0].Frames, func(f *events.Frame) bool { return f.Language != "" }) {
			t.Error(e2e.Functions(o.Stacks[0]))
		}
		e2e.WantText(t, strings.Join(o.Diagnostics, "\n"), "no Python frames: the interpreter's structures were changing, or are damaged")
	})
}
