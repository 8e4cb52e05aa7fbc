package profile

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stackyard/stackyard/e2e"
	"github.com/stackyard/stackyard/internal/testkit/testprog"
	"github.com/stackyard/stackyard/pkg/events"
)

func TestGoProfilesHaveTheTotalsOfPprof(t *testing.T) {
	t.Parallel()
	y, dir := e2e.NewYard(t), t.TempDir()
	testprog.Run(t, dir, testprog.Compile(t, "go", "programs/profiled.go"))
	files, _ := filepath.Glob(filepath.Join(dir, "*.pprof"))
	for range 2 { // they count once
		y.Ok(append([]string{"ingest", "--service", "go"}, files...)...)
	}
	row := regexp.MustCompile(`(?m)^ *(\d+)\w* +\S+% +\S+% +(\d+)\w* +\S+% +(\S+)`)
	for name, c := range map[string]struct {
		file, unit string
		factor     float64
	}{
		"cpu": {"cpu", "ns", 1e9}, "alloc_space": {"heap", "B", 1}, "inuse_space": {"heap", "B", 1}, "inuse_objects": {"heap", "", 1},
		"mutex_delay": {"mutex", "ns", 1e9}, "mutex_contentions": {"mutex", "", 1}, "delay": {"block", "ns", 1e9},
		"goroutine": {"goroutine", "", 1},
	} {
		index := "-sample_index=" + strings.TrimPrefix(name, "mutex_")
		top := testprog.Run(t, dir, "go", "tool", "pprof", "-top", "-nodefraction=0", "-unit="+c.unit, index, c.file+".pprof")
		p, rows := y.Profile("--type", name, "--limit", "0"), row.FindAllStringSubmatch(top, -1)
		for _, m := range rows {
			self, _ := strconv.ParseFloat(m[1], 64)
			total, _ := strconv.ParseFloat(m[2], 64)
			if f := e2e.CostOf(p, m[3]); math.Abs(f.SelfAmount*c.factor-self)+math.Abs(f.TotalShare*p.Amount*c.factor-total) > 1 {
				t.Errorf("%s of %s: %v, and pprof has %s", name, m[3], f, m[0])
			}
		}
		if len(rows) == 0 || len(rows) != len(p.Functions) || p.Type != name {
			t.Errorf("%s has %d functions, and pprof:\n%s", name, len(p.Functions), top)
		}
	}
	exported := filepath.Join(dir, "again")
	y.Ok("profile", "--type", "alloc_space", "--format", "pprof", "-o", exported)
	y.Ok("ingest", "--service", "again", exported)
	if again := y.Profile("--type", "alloc_space", "--service", "again"); again.Amount != y.Profile("--type", "alloc_space", "--service", "go").Amount {
		t.Error(again.Amount)
	}
	e2e.WantText(t, y.Ok("profile", "--service", "go", "--type", "inuse_space", "--lines", "hoard"), "make([]byte")
}

func TestPerfDataHasTheSharesOfPerfReport(t *testing.T) {
	t.Parallel()
	program := testprog.Compile(t, "gcc", "programs/shares.c", "-O2", "-fno-omit-frame-pointer", "-fno-inline", "-pthread", "-no-pie")
	for _, flags := range [][]string{{"-F", "999"}, {"-g", "-c", "1000000"}, {"--call-graph", "dwarf", "-F", "499", "-z"}} {
		y, dir := e2e.NewYard(t), t.TempDir()
		perf := func(args ...string) string {
			return testprog.Run(t, dir, testprog.Tool(t, "perf"), append([]string{"--buildid-dir", dir}, args...)...)
		}
		perf(append(append([]string{"record", "-q", "-o", "perf.data", "-e", "cpu-clock:u"}, flags...), program, "600")...)
		report := perf("report", "-i", "perf.data", "--stdio", "--no-children", "-g", "none", "--no-inline", "-n", "--sort", "symbol")
		y.Ok("ingest", filepath.Join(dir, "perf.data"))
		p := y.Profile("--limit", "0")
		var samples uint64
		for _, m := range regexp.MustCompile(`(?m)^ +[\d.]+% +(\d+) +\[.\] (\S+)`).FindAllStringSubmatch(report, -1) {
			n, _ := strconv.ParseUint(m[1], 10, 64)
			samples += n
			if n > 20 && e2e.CostOf(p, m[2]).SelfSamples != n {
				t.Errorf("%v: %v, and perf has %s", flags, e2e.CostOf(p, m[2]), m[0])
			}
		}
		if p.Samples != samples || p.Service != "shares" || math.Abs(p.CpuSeconds-0.6) > 0.15 {
			t.Errorf("%v: %d samples of %s in %.2f s, and perf has %d", flags, p.Samples, p.Service, p.CpuSeconds, samples)
		}
		if flags[0] != "-F" && e2e.CostOf(p, "main").TotalShare < 0.9 {
			t.Error(flags, y.Folded())
		}
		if flags[0] == "-g" {
			wantNamesOnceUploaded(t, filepath.Join(dir, "perf.data"), program, p)
		}
	}
}

func wantNamesOnceUploaded(t *testing.T, path, program string, want *events.Profile) {
	y := e2e.NewYard(t)
	_, endpoint := y.Up()
	content, err := os.ReadFile(path)
	check(t, err)
	site := e2e.WebSite{T: t, URL: endpoint.WebUrl}
	if status, body := site.Call("POST /api/v1/profile?service=posted " + string(content)); status != 200 || !strings.Contains(body, `"type":"cpu"`) {
		t.Fatal(status, body)
	}
	if status, body := site.Call("POST /api/v1/profile?service=posted no profile at all"); status != 400 {
		t.Error(status, body)
	}
	if p := y.Profile(); p.Quality.Unnamed < p.Samples*9/10 {
		t.Error("the server has opened a file that the request named:", p.Functions[0])
	}
	y.Ok("symbols", "upload", program)
	if got := y.Profile().Functions[0]; got.Function != want.Functions[0].Function || got.SelfSamples != want.Functions[0].SelfSamples {
		t.Error(got)
	}
}

func TestAProfileThatComesAgainIsSaidTo(t *testing.T) {
	t.Parallel()
	const stacks, remark = "main;parse 10\nmain;render 20\n", "ingested before"
	y, file := e2e.NewYard(t), e2e.WriteFile(t, "stacks.folded", stacks)
	remarks := func(args ...string) int {
		return strings.Count(y.Do(append([]string{"ingest"}, args...)...).Stderr, remark)
	}
	if got := []int{remarks(file), remarks(file), remarks("--release", "2", file, file)}; !slices.Equal(got, []int{0, 1, 1}) {
		t.Errorf("it was said %v times", got)
	}
	if got := y.Folded(); got["main;parse"] != 20 {
		t.Error(got)
	}
	_, endpoint := y.Up()
	for want := range 2 {
		_, body := e2e.WebSite{T: t, URL: endpoint.WebUrl}.Call("POST /api/v1/profile?service=posted " + stacks)
		if strings.Count(body, remark) != want {
			t.Errorf("post %d: %s", want+1, body)
		}
	}
}

func TestFoldedStacks(t *testing.T) {
	t.Parallel()
	y := e2e.NewYard(t)
	stacks := func(parse, render int) string {
		return fmt.Sprintf("main;parse %d\nmain;render %d\nmain;store;write_[k] 700\nmain;load (io.py:7) 600\n", parse, render)
	}
	old := e2e.WriteFile(t, "old.txt", "\uFEFF# a comment\r\n\r\n"+strings.ReplaceAll(stacks(1000, 1200), "\n", " \r\n"))
	check(t, os.Chtimes(old, time.Time{}, time.Now().AddDate(-2, 0, 0)))
	e2e.WantText(t, y.Do("ingest", "--service", "s", "--release", "1", old).Stderr, "filed under the present time")
	y.Ok("ingest", "--service", "s", "--release", "2", e2e.WriteFile(t, "new", strings.ReplaceAll(stacks(1000, 2400), "\n", "\r")))
	if got := y.Folded("--release", "1"); got["main;parse"] != 1000 || got["main;store;write_[k]"] != 700 || got["main;load"] != 600 {
		t.Error(got)
	}
	p := y.Profile("--release", "2", "--base-release", "1")
	if len(p.Risen) != 1 || p.Risen[0].Function != "render" || e2e.CostOf(p, "parse").Significant || math.Abs(p.Base.FactorPerRun-47.0/35) > 0.01 {
		t.Error(p)
	}
	for content, want := range map[string]string{
		stacks(1, 2) + "main;cut":                    "line 5",
		"a;b 1 2\na;c 3 4\n":                         "two counts",
		"started; took 5\nstep 2\n":                  "holds no report",
		"heap profile: 1: 2 [3: 4] @ heap/1048576\n": "debug=1",
	} {
		e2e.WantText(t, y.Do("ingest", e2e.WriteFile(t, "file", content)).Stderr, want)
	}
	panicked, err := os.ReadFile(e2e.StoredPanic(t, "f", "oh"))
	check(t, err)
	y.Ok("ingest", e2e.WriteFile(t, "log", "12:00;info;requests 5\n"+string(panicked)))
	y.OnlyIssue()
}
