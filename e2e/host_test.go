package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stackyard/stackyard/pkg/events"
)

// hostPID returns the process that hosts the data directory, or 0.
func (y *yard) hostPID() int {
	var address struct{ PID int }
	if data, err := os.ReadFile(filepath.Join(y.dir, "address.json")); err == nil {
		check(y.t, json.Unmarshal(data, &address))
	}
	return address.PID
}

func (y *yard) startRuns(n int) (runs []*process) {
	for range n {
		runs = append(runs, start(y.t, y.command("run", "--", faults(y.t), "null")))
	}
	return runs
}

func wantOneNewAndFewUpdates(t *testing.T, watch *process, count uint64) {
	t.Helper()
	reports := watch.reportsUntil("the exact count", func(r *events.Report) bool { return r.Issue.Count == count })
	ids := map[string]bool{}
	for _, r := range reports {
		ids[r.Id] = true
	}
	if changes := countChanges(reports); changes["new"] != 1 || changes["updated"] > 8 || len(ids) != len(reports) {
		t.Errorf("reports: %v, with %d distinct IDs", changes, len(ids))
	}
}

func TestTwentyRunsAtOnce(t *testing.T) {
	t.Parallel()
	for _, host := range []string{"one of them", "watch", "watch, killed"} {
		t.Run(host, func(t *testing.T) {
			y := newRaceYard(t)
			var first *process
			if host != "one of them" {
				first = y.watch()
				eventually(t, "watch to host", func() bool { return y.hostPID() == first.Process.Pid })
			}
			runs := y.startRuns(20)
			watch := y.watch()
			if host == "watch, killed" {
				first.awaitOutput("CHANGE_NEW")
				first.signal(syscall.SIGKILL)
			}
			announced := 0
			for _, p := range runs {
				if p.wait() != 139 || !strings.Contains(p.stderr.String(), "\n  Issue ") {
					t.Errorf("exit %d\n%s", p.wait(), p.stderr.String())
				}
				announced += strings.Count(p.stderr.String(), ": new\n")
			}
			if count := y.onlyIssue().Count; count != 20 || announced != 1 {
				t.Errorf("counted %d, and %d runs said new", count, announced)
			}
			wantOneNewAndFewUpdates(t, watch, 20)
		})
	}
}

// spool leaves crashes undelivered, by having their runs find the bus unusable.
func (y *yard) spool(n int) {
	blocker := filepath.Join(y.dir, "owner.nk")
	check(y.t, os.MkdirAll(y.dir, 0o700))
	_ = os.Rename(blocker, blocker+".saved") // there is none at first
	check(y.t, os.Mkdir(blocker, 0o700))
	for _, p := range y.startRuns(n) {
		p.wait()
		wantText(y.t, p.stderr.String(), "the crash is saved", "null dereference", "faults+0x")
	}
	check(y.t, os.Remove(blocker))
	_ = os.Rename(blocker+".saved", blocker)
}

func TestKillsLoseNothingAndCountNothingTwice(t *testing.T) {
	t.Parallel()
	y, random := newYard(t), rand.New(rand.NewPCG(1, 2))
	const rounds, each = 12, 4
	for range rounds {
		y.spool(each)
		// Ever later kills sweep through start-up, upload, symbolizing, folding and reporting.
		for delay, survived := 10*time.Millisecond, false; !survived; delay += time.Duration(random.Int64N(int64(delay))) {
			p := start(t, y.command("issues", "list"))
			time.Sleep(delay)
			p.signal(syscall.SIGKILL)
			if survived = p.wait() != -1; survived && p.wait() != 0 {
				t.Fatalf("after a kill: %s", p.stderr.String())
			}
		}
	}
	if count := y.onlyIssue().Count; count != rounds*each {
		t.Errorf("counted %d of %d", count, rounds*each)
	}
	wantOneNewAndFewUpdates(t, y.watch(), rounds*each)
}

func TestCrashLoop(t *testing.T) {
	t.Parallel()
	y := newRaceYard(t)
	watch := y.watch()
	r := y.run("sh", "-c", `for i in $(seq 150); do "$0" null; done 2>/dev/null; exit 7`, faults(t))
	if r.status != 7 || strings.Count(r.stderr, "SIGSEGV") != 1 {
		t.Errorf("exit %d, and not one whole report:\n%s", r.status, r.stderr)
	}
	wantText(t, r.stderr, "sh: null dereference in fault_null", "new, seen 150 times since")
	wantOneNewAndFewUpdates(t, watch, 150)
}

func TestUp(t *testing.T) {
	t.Parallel()
	y := newRaceYard(t)
	watch := y.watch()
	eventually(t, "watch to host", func() bool { return y.hostPID() == watch.Process.Pid })
	up := start(t, y.command("up"))
	up.awaitOutput("examples/subscriber")
	flags := regexp.MustCompile(`stackyard watch (--nats (nats://127\.0\.0\.1:\d+) --creds (\S+))`).FindStringSubmatch(up.stdout.String())
	if flags == nil {
		t.Fatalf("up does not say how to subscribe:\n%s", up.stdout.String())
	}
	for _, path := range []string{y.dir, flags[3]} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s is not private: %v, %v", path, info, err)
		}
	}
	if r := y.do("up"); r.status != 1 || !strings.Contains(r.stderr, "already served") {
		t.Errorf("a second up: %+v", r)
	}

	example := start(t, y.wrapped(goBuild(t, "./examples/subscriber", false), flags[2], flags[3]))
	elsewhere := newYard(t)
	if r := elsewhere.do("issues", "list", "--nats", flags[2]); r.status != 1 || !strings.Contains(r.stderr, "check --creds") {
		t.Errorf("without credentials: %+v", r)
	}
	// The key as someone might paste it.
	key, err := os.ReadFile(flags[3])
	pasted := filepath.Join(t.TempDir(), "key")
	check(t, errors.Join(err, os.WriteFile(pasted, append(bytes.TrimSpace(key), "  \r\n"...), 0o600)))
	r := elsewhere.do("run", "--nats", flags[2], "--creds", pasted, "--", faults(t), "null")
	wantText(t, r.stderr, "null dereference in fault_null", ": new\n")
	example.awaitOutput(`new: "null dereference in fault_null" in "faults", count 1`)
	if len(elsewhere.issues()) != 0 {
		t.Error("the crash also went to the runner's own directory")
	}

	if up.signal(syscall.SIGTERM); up.wait() != 0 {
		t.Errorf("up exits %d\n%s", up.wait(), up.stderr.String())
	}
	wantText(t, y.run(faults(t), "null").stderr, "seen 2 times since")
	wantOneNewAndFewUpdates(t, watch, 2)
	example.awaitOutput("count 2")
}

func TestWatchShowsOnlyLaterReports(t *testing.T) {
	t.Parallel()
	y := newYard(t)
	y.run(faults(t), "null")
	watch := start(t, y.command("watch", "--kind", "crash", "--change", "new"))
	// It has subscribed once it shows one of these.
	for i := 0; !strings.Contains(watch.stdout.String(), "[new] later"); i++ {
		y.do("run", "--service", "later"+strings.Repeat("!", i), "--", faults(t), "abort")
	}
	if watch.signal(syscall.SIGINT); watch.wait() != 0 || strings.Contains(watch.stdout.String(), "fault_null") {
		t.Errorf("exit %d\n%s", watch.wait(), watch.stdout.String())
	}
}
