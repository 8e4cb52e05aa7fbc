package languages

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stackyard/stackyard/e2e"
	"github.com/stackyard/stackyard/internal/testkit/testprog"
)

// The benchmark has the exact figures. Here each count is small, and the machine busy with other tests.
func TestTimeIsSplitBetweenALanguagesFunctions(t *testing.T) {
	for _, r := range slices.Concat(e2e.Pythons, e2e.Javas, e2e.Nodes) {
		t.Run(r.String(), func(t *testing.T) {
			y := e2e.NewYard(t)
			printed := y.Sample("split", 499, r.Split(t, "1.5")...).Stdout
			want, err := strconv.ParseFloat(strings.TrimSpace(printed), 64)
			testprog.Check(t, err)
			stacks := y.Folded()
			major, minor := stacks.With("main;major", "main;Split.major"), stacks.With("main;minor", "main;Split.minor")
			if got := float64(major) / float64(major+minor); major+minor < 500 || math.Abs(got-want) > 0.08 {
				t.Errorf("%d and %d samples, for a share of %.2f:\n%v", major, minor, want, stacks)
			}
			own := []string{
				"_PyEval_EvalFrameDefault;<module>", "_PyEval_EvalFrameDefault;major", "[generated code];Split.major", "[generated code];major", "Trampoline;major",
			}
			if shown := y.Folded("--interpreter"); stacks.With(own...) > 0 || shown.With(own...) == 0 {
				t.Errorf("the interpreter's frames are not folded, or not shown:\n%v", shown)
			}
		})
	}
}

func TestANativeCallHasTheCallerThatMadeIt(t *testing.T) {
	y := e2e.NewYard(t).WithoutRoot()
	y.Sample("calls", 499, e2e.DebianPython(t), testprog.Copy(t, testprog.Source("programs/languages/split.py"), e2e.SharedDir(t)), "2", "in_c")
	stacks := y.Folded()
	right, wrong := stacks.With("checks;crc32", "sums;adler32"), stacks.With("checks;adler32", "sums;crc32")
	if right < 500 || wrong > right/50 {
		t.Errorf("%d are right, and %d wrong:\n%v", right, wrong, stacks)
	}
}

func TestPythonsPerfTrampolinesCutNoStack(t *testing.T) {
	y := e2e.NewYard(t)
	command := e2e.Pythons[3].Split(t, "1")
	y.Sample("split", 199, "sh", "-c", `"$0" -X perf "$@" & wait; rm /tmp/perf-$!.map`, command[0], command[1], command[2])
	if stacks := y.Folded(); stacks.With("<module>;main;major") < 100 || stacks.With("^[truncated]") > 10 {
		t.Error(stacks)
	}
}

func TestMethodsOfOneNameAreTwoFunctions(t *testing.T) {
	y := e2e.NewYard(t)
	const method = "class %s:\n  def run():\n    for _ in range(3000000): pass\n"
	y.Sample("two", 499, e2e.Pythons[1].Find(t), e2e.WriteFile(t, "two.py", fmt.Sprintf(method+method+"for _ in range(5): A.run(); B.run()", "A", "B")))
	if p := y.Profile(); e2e.CostOf(p, "run:2").SelfSamples == 0 || e2e.CostOf(p, "run:5").SelfSamples == 0 {
		t.Error(y.Folded())
	}
}

// The samples of native code wait in their rings, and an interpreter's are read out of turn.
func TestAnInterpreterBesideNativeCodeOnANode(t *testing.T) {
	y, begin := e2e.NewYard(t), filepath.Join(t.TempDir(), "begin")
	// The shell is native code at first, and then becomes Python. ulimit ends the other shell after two seconds of CPU time.
	const script = `until [ -e "$0" ]; do sleep 0.05; done
		bash -c 'ulimit -t 2; while :; do :; done' &
		sh -c 'i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done; exec "$@"' sh "$@" &
		wait`
	load := e2e.Start(t, y.Wrapped("sh", "-c", script, begin, e2e.DebianPython(t), testprog.Source("programs/languages/split.py"), "2", "in_c"))
	runner := e2e.Start(t, y.Command("serve", "runner", "--hz", "499", "--pid", fmt.Sprint(load.Process.Pid)))
	e2e.Eventually(t, "the sampling", func() bool { return strings.Contains(runner.Stderr.String(), "sampling at") })
	testprog.Check(t, os.WriteFile(begin, nil, 0o600))
	load.Wait()
	if runner.Wait() != 0 {
		t.Fatal(runner.Stderr.String())
	}
	stacks := y.Folded()
	right, wrong := stacks.With("checks;crc32", "sums;adler32"), stacks.With("checks;adler32", "sums;crc32")
	if right < 500 || wrong > right/50 {
		t.Errorf("%d are right, and %d wrong:\n%v", right, wrong, stacks)
	}
	if native := stacks.With("execute_command"); native < 700 || native > 1400 {
		t.Errorf("two seconds of bash have %d samples:\n%v", native, stacks)
	}
}
