package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stackyard/stackyard/internal/testprog"
	"github.com/stackyard/stackyard/pkg/events"
)

func changesBut(reports []*events.Report, left events.Change) (changes []string) {
	for _, r := range reports {
		if r.Change != left {
			changes = append(changes, r.Change.Token())
		}
	}
	return changes
}

func TestLifeCycle(t *testing.T) {
	t.Parallel()
	y := newRaceYard(t)
	watch := y.watch()
	crash := func(release, fault string, want events.State) string {
		t.Helper()
		r := y.do("run", "--json", "--release", release, "--", faults(t), fault)
		issue := parseLines[events.Report](t, r.stderr)[0].Issue
		if issue.State != want {
			t.Errorf("after release %s it is %v", release, issue.State)
		}
		return issue.Id
	}
	id := crash("1", "null", events.State_STATE_OPEN)
	y.ok("issues", "resolve", id[:6])
	wantText(t, y.do("issues", "resolve", id).stderr, "already")
	crash("1", "null", events.State_STATE_RESOLVED)
	crash("2", "null", events.State_STATE_OPEN)
	y.ok("issues", "mute", id)
	crash("3", "null", events.State_STATE_MUTED)
	y.ok("issues", "mute", id, "--for", "1s")
	watch.reportsUntil("the mute's end", func(r *events.Report) bool { return r.Change == events.Change_CHANGE_REOPENED })

	other := crash("3", "member", events.State_STATE_OPEN)
	y.ok("issues", "merge", id, other)
	if crash("3", "member", events.State_STATE_OPEN) != id || y.show(other).Count != 6 {
		t.Error(y.ok("issues", "list"))
	}
	y.ok("issues", "unmerge", other)
	if diff := cmp.Diff(map[string]uint64{"fault_null": 4, "fault_member": 2}, y.counts()); diff != "" {
		t.Error(diff)
	}
	reports := watch.reportsUntil("unmerged", func(r *events.Report) bool { return r.Change == events.Change_CHANGE_UNMERGED })
	if diff := cmp.Diff(strings.Fields("new resolved regressed muted muted reopened new merged unmerged"), changesBut(reports, events.Change_CHANGE_UPDATED)); diff != "" {
		t.Error(diff)
	}
	y.do("run", "--service", "other", "--", faults(t), "null")
	foreign := y.issues("--service", "other")[0].Id
	for args, want := range map[string]string{"unmerge " + id: "no issue was merged", "resolve 0123456789": "no issue", "merge " + id + " " + foreign: "one service's"} {
		if r := y.do(append([]string{"issues"}, strings.Fields(args)...)...); r.status != 1 || !strings.Contains(r.stderr, want) {
			t.Errorf("%s: %v", args, r)
		}
	}
	b := y.show(id).Breakdown
	if diff := cmp.Diff(map[string]uint64{"1": 2, "2": 1, "3": 1}, tallies(b.Releases)); diff != "" || len(b.Relatives) != 1 || b.Relatives[0].IssueId != foreign {
		t.Error(diff, b.Relatives)
	}
}

func TestTwinsAreSitesOfOneIssue(t *testing.T) {
	t.Parallel()
	y := newYard(t)
	y.do("run", "--label", "zone=eu", "--", "sh", "-c", `for bug in read1 read2 read2 abort1 abort2; do "$0" $bug 0; done`, testprog.Compile(t, "g++", "corpus/twins.cc", "-g"))
	sites := map[string]map[string]uint64{}
	for _, issue := range y.issues() {
		b := y.show(issue.Id).Breakdown
		sites[issue.Culprit] = tallies(b.Sites)
		var total uint64
		for _, period := range b.Periods {
			total += period.Count
		}
		if tallies(b.Callers)["main"] != issue.Count || tallies(b.Labels)["zone=eu"] != issue.Count || b.Nodes[0].Count != issue.Count || total != issue.Count {
			t.Error(b)
		}
		wantText(t, y.ok("issues", "show", issue.Id), "Sites:", "twins.cc:", "Callers:", "zone=eu")
	}
	if diff := cmp.Diff(map[string]map[string]uint64{
		"two_reads": {"twins.cc:12": 1, "twins.cc:14": 2}, "two_aborts": {"twins.cc:19": 1, "twins.cc:22": 1},
	}, sites); diff != "" {
		t.Error(diff)
	}
}

func TestUsersHelperIsNotBlamed(t *testing.T) {
	t.Parallel()
	y := newYard(t)
	id := y.crash(faults(t), "null").Id
	y.ok("issues", "helpers", "add", "fault_n*", "--service", "faults")
	wantText(t, y.ok("issues", "helpers", "list"), "fault_n*")
	if r := y.do("run", "--fail-on-new", "--", "sh", "-c", `"$0" null; true`, faults(t)); r.status != 3 {
		t.Errorf("another service's issue is not new: %v", r)
	}
	if issue := y.crash(faults(t), "null"); issue.Culprit != "dispatch" || issue.Id != id || issue.Count != 2 {
		t.Error(issue.Id, issue.Title, issue.Count)
	}
	y.ok("issues", "helpers", "remove", "fault_n*", "--service", "faults")
	if issue := y.crash(faults(t), "null"); issue.Culprit != "fault_null" || issue.Id != id {
		t.Error(issue.Id, issue.Title)
	}
}

func TestGate(t *testing.T) {
	t.Parallel()
	gate := func(y *yard, want int, flags ...string) {
		t.Helper()
		if r := y.do(slices.Concat([]string{"run", "--fail-on-new"}, flags, []string{"--", "sh", "-c", `"$0" null; true`, faults(t)})...); r.status != want {
			t.Errorf("%v: exit %d, not %d\n%s", flags, r.status, want, r.stderr)
		}
	}
	y := newYard(t)
	gate(y, 3, "--release", "1")
	gate(y, 0, "--release", "1")
	list := y.ok("issues", "list", "--json")
	gate(y, 3, "--release", "1", "--known", writeFile(t, "empty", ""))
	gate(newYard(t), 0, "--known", writeFile(t, "known", "\ufeff["+strings.ReplaceAll(list, "\n", "\r\n")+"]"))
	gate(newYard(t), 1, "--known", writeFile(t, "table", y.ok("issues", "list")))
	y.ok("issues", "resolve", y.onlyIssue().Id)
	resolved := writeFile(t, "resolved", y.ok("issues", "list", "--json"))
	gate(newYard(t), 0, "--release", "1", "--known", resolved)
	gate(newYard(t), 3, "--release", "2", "--known", resolved)
	gate(y, 3, "--release", "2")
	if r := newYard(t).do("run", "--fail-on-new", "--", faults(t), "null"); r.status != 139 {
		t.Errorf("the program's own status is lost: %d", r.status)
	}
	if r := newYard(t).do("ingest", "--fail-on-new", testprog.Source("logs/gpu.txt")); r.status != 3 {
		t.Error(r)
	}
}

func TestDurableWebhook(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var taken []string
	failing, refused := true, 0
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var message struct{ Text, Change string }
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		if failing || json.Unmarshal(body, &message) != nil || r.Header.Get("Content-Type") != "application/json" {
			refused++
			http.Error(w, "later", http.StatusServiceUnavailable)
		} else {
			taken = append(taken, message.Text)
		}
	}))
	defer hook.Close()
	await := func(what string, holds func() bool) {
		eventually(t, what, func() bool { mu.Lock(); defer mu.Unlock(); return holds() })
	}
	y := newYard(t)
	watch := func() *process {
		return start(t, y.command("watch", "--durable", "team.*>", "--from-start", "--change", "new", "--webhook", hook.URL+"/secret"))
	}
	first := watch()
	y.run(faults(t), "named", "<!channel> ``` @everyone <http://x|y> &")
	await("retries", func() bool { return refused >= 2 })
	first.signal(syscall.SIGKILL)
	if first.wait(); strings.Contains(first.stderr.String(), "secret") {
		t.Error(first.stderr.String())
	}
	y.run(faults(t), "null")
	await("the server", func() bool { failing = false; return true })
	second := watch()
	second.awaitOutput("fault_null")
	second.signal(syscall.SIGTERM)
	second.wait()
	y.run(faults(t), "member")
	watch().awaitOutput("fault_member")
	mu.Lock()
	defer mu.Unlock()
	// A server that stops may forget its very last acknowledgement, and delivery is at least once.
	if taken = slices.Compact(taken); len(taken) != 3 {
		t.Fatalf("%q", taken)
	}
	wantText(t, taken[0], "&lt;!channel&gt;", "&amp;")
	if strings.ContainsAny(taken[0], "<>") || strings.Contains(taken[0], "@everyone") || strings.Count(taken[0], "`") != 6 {
		t.Error(taken[0])
	}
}
