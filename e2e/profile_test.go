package e2e

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stackyard/stackyard/internal/testprog"
	"github.com/stackyard/stackyard/pkg/events"
)

func shares(t testing.TB, flags ...string) string {
	return testprog.Compile(t, "gcc", "programs/shares.c", append([]string{"-g", "-O2", "-fomit-frame-pointer", "-pthread"}, flags...)...)
}

// sample profiles a program as a service.
func (y *yard) sample(service string, hz int, program ...string) result {
	y.t.Helper()
	r := y.do(append([]string{"run", "--profile", "--service", service, "--hz", fmt.Sprint(hz), "--"}, program...)...)
	if strings.Contains(r.stderr, "is not profiled") {
		testprog.Missing(y.t, "perf events: "+r.stderr)
	} else if r.status != 0 {
		y.t.Fatal(r)
	}
	return r
}

func (y *yard) profile(flags ...string) *events.Profile {
	y.t.Helper()
	return parseLines[events.Profile](y.t, y.ok(append([]string{"profile", "--json", "--limit", "0"}, flags...)...))[0]
}

func costOf(p *events.Profile, function string) *events.FunctionCost {
	if i := slices.IndexFunc(p.Functions, func(f *events.FunctionCost) bool { return f.Function == function }); i >= 0 {
		return p.Functions[i]
	}
	return &events.FunctionCost{}
}

// stacks maps folded stacks to their counts.
type stacks map[string]int

func (y *yard) folded(flags ...string) stacks {
	y.t.Helper()
	all := stacks{}
	for line := range strings.Lines(y.ok(append([]string{"profile", "--format", "folded"}, flags...)...)) {
		space := strings.LastIndexByte(line, ' ')
		count, err := strconv.Atoi(strings.TrimSpace(line[space+1:]))
		if check(y.t, err); all[line[:space]] != 0 {
			y.t.Errorf("twice: %s", line)
		}
		all[line[:space]] = count
	}
	return all
}

// with counts the samples whose stack, after a "^", holds any of the parts.
func (s stacks) with(parts ...string) (total int) {
	for stack, count := range s {
		if slices.ContainsFunc(parts, func(part string) bool { return strings.Contains("^"+stack, part) }) {
			total += count
		}
	}
	return total
}

func TestKnownSharesAreMeasured(t *testing.T) {
	t.Parallel()
	y := newYard(t).withoutRoot()
	y.sample("s", 999, shares(t), "1500", "3")
	p := y.profile()
	for function, want := range map[string]float64{"parse": 0.5, "plan": 0.3, "store": 0.2} {
		if got := costOf(p, function).TotalShare; math.Abs(got-want) > 0.03 {
			t.Errorf("%s has %.3f", function, got)
		}
	}
	// A machine that is short of processors may keep the sampler from its rings, and those samples must be counted.
	if taken := float64(p.Samples + p.Quality.Lost); math.Abs(taken/(6*999)-1) > 0.05 || p.Quality.Truncated > p.Samples/100 {
		t.Errorf("%v samples of 6 s, with %v", taken, p.Quality)
	}
	all := y.folded()
	if all.with("^") != int(p.Samples) || all.with(";main;serve;parse;spin;mix") == 0 || y.folded("--label", "thread=worker").with(";main;") > 0 {
		t.Error(all)
	}
	for _, flags := range [][]string{{"--service", "other"}, {"--release", "other"}, {"--label", "a=b"}, {"--until", "1h"}, {"--since", "2099-01-01"}} {
		if r := y.do(append([]string{"profile"}, flags...)...); r.stdout != "" || !strings.Contains(r.stderr, "no samples match") {
			t.Error(flags, r)
		}
	}
	kept := writeFile(t, "default.pgo", "good")
	r := y.do("profile", "--service", "other", "--format", "pprof", "-o", kept)
	if text, _ := os.ReadFile(kept); r.status != 1 || string(text) != "good" {
		t.Error("an empty profile replaced a file:", r)
	}
}

func TestStacksOfRealProgramsAreWhole(t *testing.T) {
	t.Parallel()
	y := newYard(t)
	for name, c := range map[string]struct {
		command []string
		roots   []string
	}{
		"python":  {[]string{debianPython(t), testprog.Source("programs/busy.py"), "1"}, []string{"^_start;"}},
		"xz":      {[]string{"sh", "-c", `head -c 3000000 "$0" | "$1" >/dev/null`, debianPython(t), testprog.Tool(t, "xz")}, []string{";__libc_start_"}},
		"cc1plus": {[]string{testprog.Tool(t, "g++"), "-O2", "-S", "-o", os.DevNull, testprog.Source("programs/ledger.cc")}, []string{";__libc_start_"}},
		"go": {
			[]string{testprog.Compile(t, "go", "programs/busy.go", "-ldflags=-s -w"), "1500"},
			[]string{"^runtime.goexit;", "^runtime.mstart;", "^runtime.mcall", "^runtime.morestack"},
		},
	} {
		y.sample(name, 999, c.command...)
		// The loader runs before any of those.
		all := y.folded("--service", name)
		if total := all.with("^"); total < 100 || all.with("^[truncated]") > total/100 || all.with(c.roots...) < total*95/100 {
			t.Errorf("%s: of %d samples, %d are truncated and %d have a known root", name, total, all.with("^[truncated]"), all.with(c.roots...))
		}
	}
	if top := y.profile(); top.Service != "" || !slices.Equal(costOf(top, "_PyEval_EvalFrameDefault").Services, []string{"python"}) {
		t.Error(top.Functions[:3])
	}
}

func debianPython(t testing.TB) string {
	const path = "/usr/bin/python3.11"
	if _, err := os.Stat(path); err != nil {
		testprog.Missing(t, path)
	}
	return path
}

func TestShortLivedProcessesAreUnwound(t *testing.T) {
	t.Parallel()
	y := newYard(t).withoutRoot()
	// Each has a file of its own, which is gone when it has ended.
	y.sample("s", 499, "sh", "-c", `cd "$1"; for i in $(seq 200); do ln -s "$0" p$i; ./p$i 20; rm p$i; done`, shares(t), sharedDir(t))
	for _, name := range []string{"p1", "p77", "p200"} {
		if all := y.folded("--label", "process="+name); all.with(";main;serve") == 0 {
			t.Errorf("%s has %v", name, all)
		}
	}
	if all := y.folded(); all.with(";main;serve") < 200*7 || all.with("^[truncated]") > all.with("^")/100 {
		t.Errorf("%d of %d are in serve, and %d truncated", all.with(";main;serve"), all.with("^"), all.with("^[truncated]"))
	}
}

func TestCodeIsFollowedThroughReloadsAndNamespaces(t *testing.T) {
	t.Parallel()
	library := func(name string) string {
		return testprog.Compile(t, "gcc", "programs/reloads.c", "-O2", "-shared", "-fPIC", "-DNAME="+name)
	}
	program := []string{testprog.Compile(t, "gcc", "programs/reloads.c", "-O2", "-g"), library("first"), library("second")}
	y := newYard(t)
	check(t, os.Remove(strings.TrimSpace(y.sample("plain", 999, program...).stdout)))
	services := []string{"plain"}
	if exec.Command(testprog.Tool(t, "unshare"), "-Urpfm", "true").Run() == nil {
		// Its files, and its perf map, are in a /tmp that only it can see.
		const script = `exec 3<"$0" 4<"$1" 5<"$2"; mount -t tmpfs none /tmp; cd /tmp; cat <&3 >p; cat <&4 >a.so; cat <&5 >b.so; chmod +x p; ./p ./a.so ./b.so; sleep 1`
		y.sample("contained", 999, append([]string{"unshare", "-Urpfm", "sh", "-c", script}, program...)...)
		services = append(services, "contained")
	}
	for _, service := range services {
		all := y.folded("--service", service)
		for _, part := range []string{";main;repeat;work;first", ";main;repeat;work;second", `;main;repeat;script:hot: \x1b[31mloop`} {
			if n := all.with(part); n < 50 || n > 130 {
				t.Errorf("%s: %d samples in %s, of 100 ms:\n%v", service, n, part, all)
			}
		}
	}
}

func TestLateSymbolsNameOldSamples(t *testing.T) {
	t.Parallel()
	y := newYard(t)
	stripped, debug := testprog.Strip(t, shares(t))
	y.sample("s", 999, stripped, "300")
	if p := y.profile(); p.Quality.Unnamed < p.Samples/2 || p.Quality.MissingSymbols[0].Name != "shares" || !strings.HasPrefix(p.Functions[0].Function, "shares+0x") || p.Functions[0].SelfShare < 0.8 {
		t.Error(p.Quality, p.Functions[0])
	}
	y.ok("symbols", "upload", debug)
	if p := y.profile(); costOf(p, "spin").TotalShare < 0.8 || filepath.Base(costOf(p, "spin").File) != "shares.c" {
		t.Error(p.Functions[0])
	}
}

func TestPprofFeedsGoTools(t *testing.T) {
	t.Parallel()
	y, out := newYard(t), filepath.Join(t.TempDir(), "default.pgo")
	y.sample("s", 999, testprog.Compile(t, "go", "programs/busy.go", "-ldflags=-s -w"), "1500")
	y.ok("profile", "--format", "pprof", "-o", out)
	wantText(t, testprog.Run(t, "", "go", "tool", "pprof", "-top", "-lines", "-cum", out), "main.digest", "busy.go:", "(inline)", "Type: cpu")
	// The compiler finds calls by their function's name and their distance from its first line.
	object, config := filepath.Join(t.TempDir(), "busy.o"), testprog.Run(t, "", "go", "list", "-export", "-deps", "-f", "{{if .Export}}packagefile {{.ImportPath}}={{.Export}}{{end}}", testprog.Source("programs/busy.go"))
	wantText(t, testprog.Run(t, "", "go", "tool", "compile", "-p", "main", "-o", object, "-importcfg", writeFile(t, "importcfg", config), "-pgoprofile", out, "-d=pgodebug=1", testprog.Source("programs/busy.go")),
		"hot-node enabled increased budget=2000 for func=main.")
}

func TestWindowReportsWhatRose(t *testing.T) {
	t.Parallel()
	y := newRaceYard(t)
	watch := y.watch("--kind", "profile")
	for i, program := range []string{shares(t), shares(t, "-DSLOW")} {
		y.ok("run", "--profile", "--hz", "499", "--branches", "--bursts", "99", "--service", "s", "--release", fmt.Sprint(i+1), "--", program, "1000")
	}
	compared := y.profile("--release", "2", "--base-release", "1")
	if len(compared.Risen) == 0 || !slices.ContainsFunc(compared.Risen, func(f *events.FunctionCost) bool { return f.Function == "checksum" }) || costOf(compared, "checksum").BaseSelfShare != 0 {
		t.Error(compared.Risen)
	}
	wantText(t, y.ok("profile", "--release", "2", "--base-release", "1"), "checksum", " *")
	if same := y.profile("--release", "1", "--base-release", "1"); len(same.Risen) > 0 {
		t.Error(same.Risen)
	}
	total, windows := y.profile().Samples, map[string]bool{}
	var reports []*events.Report
	eventually(t, "reports of all samples", func() bool {
		var sum uint64
		reports = parseLines[events.Report](t, watch.stdout.String())
		for _, r := range reports {
			sum += r.Profile.Samples
		}
		return sum >= total
	})
	if !slices.ContainsFunc(reports, func(r *events.Report) bool {
		return moduleOf(r.Profile.Branches, "shares").GetEdges() > 0 && strings.Contains(r.Text, "continuity")
	}) {
		t.Error("no report tells of the branches")
	}
	var risen []*events.FunctionCost
	for _, r := range reports {
		if windows[r.Profile.Start.String()] || r.Change != events.Change_CHANGE_WINDOW || r.Service != "s" || r.Profile.Samples > 0 && !strings.Contains(r.Text, "truncated") {
			t.Error(r)
		}
		windows[r.Profile.Start.String()], risen = true, append(risen, r.Profile.Risen...)
	}
	if !slices.ContainsFunc(risen, func(f *events.FunctionCost) bool { return f.Function == "checksum" }) {
		t.Error(reports)
	}
}

func TestLostSamplesAreCounted(t *testing.T) {
	t.Parallel()
	y := newYard(t)
	// The program stops its sampler, and outlasts the rings.
	y.sample("s", 999, "sh", "-c", `exec "$0" -c "$1"`, debianPython(t), `import os, signal, time
os.kill(os.getppid(), signal.SIGSTOP)
while time.process_time() < 1.5: pass
os.kill(os.getppid(), signal.SIGCONT)`)
	p := y.profile()
	if all := float64(p.Samples+p.Quality.Lost)/999 + p.Quality.UnsampledSeconds; p.Quality.Lost < 300 || all < 1.4 {
		t.Error(p.Samples, p.Quality)
	}
}

func TestServeRunnerSamplesGivenProcesses(t *testing.T) {
	t.Parallel()
	y := newRaceYard(t)
	busy := start(t, y.wrapped(shares(t), "600000", "1"))
	eventually(t, "its second thread", func() bool {
		threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", busy.Process.Pid))
		return len(threads) == 2
	})
	targets := map[string][]string{"pid": {"--pid", fmt.Sprint(busy.Process.Pid)}}
	if group := ownCgroup(t); group != "" {
		check(t, os.WriteFile(filepath.Join(group, "cgroup.procs"), fmt.Append(nil, busy.Process.Pid), 0))
		targets["cgroup"] = []string{"--cgroup", group}
	}
	var runners []*process
	for name, flags := range targets {
		runners = append(runners, start(t, y.command(append([]string{"serve", "runner", "--hz", "99", "--label", "by=" + name}, flags...)...)))
	}
	for name := range targets {
		eventually(t, "samples by "+name, func() bool {
			time.Sleep(time.Second)
			all := y.folded("--service", "shares", "--label", "by="+name)
			return all.with(";main;serve;parse") > 0 && all.with(";start_thread;serve;parse") > 0
		})
	}
	busy.signal(syscall.SIGKILL)
	busy.wait()
	for _, runner := range runners {
		if runner.signal(syscall.SIGTERM); runner.wait() != 0 {
			t.Error(runner.stderr.String())
		}
	}
}

func TestProcessIsSampledAfterItsMainThreadHasEnded(t *testing.T) {
	t.Parallel()
	y := newYard(t)
	busy := start(t, y.wrapped(shares(t, "-DNO_MAIN"), "600000", "1"))
	eventually(t, "the end of its main thread", func() bool {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", busy.Process.Pid))
		return strings.Contains(string(status), "zombie")
	})
	runner := start(t, y.command("serve", "runner", "--hz", "99", "--pid", fmt.Sprint(busy.Process.Pid)))
	eventually(t, "its samples", func() bool {
		time.Sleep(time.Second)
		return y.folded("--service", "shares").with(";start_thread;serve;parse") > 0
	})
	busy.signal(syscall.SIGKILL)
	if busy.wait(); runner.wait() != 0 {
		t.Error(runner.stderr.String())
	}
}

// ownCgroup makes an empty one, or returns "" where that is not allowed.
func ownCgroup(t testing.TB) string {
	for _, root := range []string{"/sys/fs/cgroup/unified", "/sys/fs/cgroup"} {
		if _, err := os.Stat(root + "/cgroup.controllers"); err != nil || os.Geteuid() != 0 {
			continue
		}
		if dir, err := os.MkdirTemp(root, "stackyard-test-"); err == nil { //nolint:usetesting // a cgroup is a directory of its own file system
			t.Cleanup(func() { _ = os.Remove(dir) }) // its processes have been ended by then
			return dir
		}
	}
	t.Log("a cgroup of the test's own cannot be made, so --cgroup is not tried")
	return ""
}

func TestMissingPermissionIsNamed(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("needs root, to start a process of another user")
	}
	y := newYard(t).withoutRoot()
	other := start(t, exec.Command("sleep", "600"))
	defer other.signal(syscall.SIGKILL)
	if r := y.do("serve", "runner", "--pid", fmt.Sprint(other.Process.Pid)); r.status != 1 || !strings.Contains(r.stderr, "CAP_PERFMON") {
		t.Error(r)
	}
	wantText(t, y.do("serve", "runner", "--pid", "4194999").stderr, "no such process")
}
