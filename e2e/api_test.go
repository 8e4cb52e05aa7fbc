package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/testprog"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

type webSite struct {
	t   testing.TB
	url string
}

// call takes "METHOD PATH [BODY]", and headers in pairs.
func (s webSite) call(line string, headers ...string) (status int, body string) {
	parts := append(strings.SplitN(line, " ", 3), "")
	request, err := http.NewRequest(parts[0], s.url+parts[1], strings.NewReader(parts[2]))
	check(s.t, err)
	for pair := range slices.Chunk(headers, 2) {
		if request.Header.Set(pair[0], pair[1]); pair[0] == "Host" {
			request.Host = pair[1]
		}
	}
	response, err := http.DefaultClient.Do(request)
	check(s.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if check(s.t, err); !strings.HasPrefix(response.Header.Get("Content-Security-Policy"), "default-src 'none'") && response.StatusCode != http.StatusRequestHeaderFieldsTooLarge {
		s.t.Errorf("%.80s has no policy", line)
	}
	return response.StatusCode, string(text)
}

func (s webSite) get(path string, answer any) {
	s.t.Helper()
	status, body := s.call("GET " + path)
	if status != http.StatusOK {
		s.t.Fatalf("%s: %d %s", path, status, body)
	}
	check(s.t, json.Unmarshal([]byte(body), answer))
}

func TestTheAPIRefusesWhatItShould(t *testing.T) {
	t.Parallel()
	y := newRaceYard(t)
	_, endpoint := y.up()
	s, issue := webSite{t, endpoint.WebUrl}, "/api/v1/issues/"+y.crash(bugs(t, "g++", "-O2"), "null_read", "2").Id
	for _, test := range []struct {
		status        int
		request, text string
		headers       []string
	}{
		{403, "GET " + issue, "localhost", []string{"Host", "rebound.example:7878"}},
		{403, "GET /", "localhost", []string{"Host", "127.0.0.1.example"}},
		{200, "GET " + issue, "null dereference", []string{"Host", "localhost:1"}},
		{403, "POST " + issue + "/resolve", "", []string{"Origin", "http://elsewhere.example"}},
		{403, "POST " + issue + "/resolve", "", []string{"Origin", "http://127.0.0.1:1", "Sec-Fetch-Site", "same-site"}},
		{405, "GET " + issue + "/resolve", "", nil},
		{404, "POST " + issue + "/delete", "resolve, mute", nil},
		{404, "GET /api/v1/issues/ffff", "no issue", nil},
		{409, "POST " + issue + "/unmerge", "no issue was merged", nil},
		{400, "POST " + issue + "/merge", "ids", nil},
		{400, "POST " + issue + `/mute {"for": "soon"}`, "length of time", nil},
		{400, "POST " + issue + `/mute {"until": "1h"}`, "until", nil},
		{400, "POST " + issue + "/mute " + strings.Repeat(" ", 1<<17), "too large", nil},
		{431, "GET /api/v1/issues?search=" + strings.Repeat("x", 1<<17), "", nil},
		{400, "GET /api/v1/issues?servce=x", "servce", nil},
		{400, "GET /api/v1/issues?service=a&service=b", "2 times", nil},
		{400, "GET /api/v1/issues?service=%ff", "UTF-8", nil},
		{400, "GET /api/v1/issues?limit=1000000", "1 to 200", nil},
		{400, "GET /api/v1/issues?state=closed", "open, resolved, muted", nil},
		{400, "GET /api/v1/issues?label=zone", "key=value", nil},
		{400, "GET /api/v1/timeline?steps=0", "1 to 1000", nil},
		{400, "GET /api/v1/timeline?since=1h&until=2h", "ends before", nil},
		{200, "GET /api/v1/timeline?since=0001-01-01&until=9999-01-01", "cpu_seconds", nil},
		{400, "GET /api/v1/profile?base_release=1", "release to compare", nil},
		{404, "GET /api/v1/profile?format=pprof", "no samples", nil},
		{400, "GET /api/v1/branches/a%22b", "ID", nil},
		{404, "GET /static/..%2fweb.go", "", nil},
	} {
		if status, body := s.call(test.request, test.headers...); status != test.status || !strings.Contains(body, test.text) {
			t.Errorf("%.80s %v: %d %.200s", test.request, test.headers, status, body)
		}
	}
	if y.onlyIssue().State != events.State_STATE_OPEN {
		t.Error("a request that was refused has changed the issue")
	}
	if r := y.do("up", "--listen", "0.0.0.0:0"); r.status != 2 || !strings.Contains(r.stderr, "needs a token") {
		t.Errorf("off loopback: %+v", r)
	}

	response, err := http.Get(s.url + "/api/v1/reports?change=muted")
	check(t, err)
	defer response.Body.Close()
	s.call("POST " + issue + "/resolve")
	s.call("POST " + issue + `/mute {"for": "7d"}`)
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok {
			if r := parseLines[events.Report](t, data+"\n")[0]; r.Change != events.Change_CHANGE_MUTED || r.Issue.MutedUntil == nil {
				t.Errorf("the first event is %v", r.Change)
			}
			return
		}
	}
	t.Error("the stream has ended")
}

func TestPagesOfIssuesHoldEachOnce(t *testing.T) {
	t.Parallel()
	y, w := newYard(t), newWorkload(t)
	_, endpoint := y.up()
	y.ok("symbols", "upload", w.binary)
	conn, batch := connect(t, endpoint), &wire.CrashBatch{}
	// More than are tried in their order, so that a filter needs both ways of searching.
	for i := range 900 {
		if batch.Occurrences = append(batch.Occurrences, w.crash(fmt.Sprint(i), fmt.Sprint("s", i%700%7), "", i%700)); len(batch.Occurrences) == 100 {
			_, err := conn.Publish(t.Context(), bus.CrashSubject("s"), batch)
			check(t, err)
			batch.Occurrences = nil
		}
	}
	all := y.issues()
	for query, keep := range map[string]func(*events.Issue) bool{
		"sort=last_seen": nil, "sort=count": nil, "sort=first_seen": nil,
		"service=s3":          func(i *events.Issue) bool { return i.Service == "s3" },
		"search=STEP_20+null": func(i *events.Issue) bool { return strings.HasPrefix(i.Culprit, "step_20") },
	} {
		var want, got []string
		sorted := slices.Clone(all)
		slices.SortStableFunc(sorted, func(a, b *events.Issue) int {
			order := map[string]int{"sort=count": int(b.Count) - int(a.Count), "sort=first_seen": int(b.FirstSeen.AsTime().UnixMicro() - a.FirstSeen.AsTime().UnixMicro())}
			if by, ok := order[query]; ok && by == 0 {
				return strings.Compare(a.Id, b.Id)
			}
			return order[query]
		})
		for _, issue := range sorted {
			if keep == nil || keep(issue) {
				want = append(want, issue.Id)
			}
		}
		for after, more := "", true; more; {
			var page struct {
				Issues []struct{ ID string }
				Next   string
			}
			webSite{t, endpoint.WebUrl}.get("/api/v1/issues?limit=90&"+query+"&after="+url.QueryEscape(after), &page)
			for _, issue := range page.Issues {
				got = append(got, issue.ID)
			}
			after, more = page.Next, page.Next != ""
		}
		if diff := cmp.Diff(want, got); diff != "" || len(all) != 700 {
			t.Errorf("%s, of %d:\n%s", query, len(all), diff)
		}
	}
}

func TestDownloadsEqualTheCommands(t *testing.T) {
	t.Parallel()
	y, program := newYard(t), testprog.Compile(t, "gcc", "programs/shares.c", "-g", "-O2", "-pthread")
	_, endpoint := y.up()
	y.ok("run", "--profile", "--hz", "999", "--branches", "--bursts", "200", "--", program, "300")
	s, fdata := webSite{t, endpoint.WebUrl}, filepath.Join(t.TempDir(), "fdata")
	module := parseLines[events.BranchProfile](t, y.ok("bolt", "--json", program, "-o", fdata))[0].ModuleId
	for path, command := range map[string]string{
		"profile?format=folded": "profile --format folded", "profile?format=pprof": "profile --format pprof", "branches/" + module: "bolt -o - " + program,
	} {
		if _, body := s.call("GET /api/v1/" + path); body != y.ok(strings.Fields(command)...) {
			t.Errorf("%s differs from `%s`: %.200q", path, command, body)
		}
	}
	var timeline struct {
		Seconds []float64 `json:"cpu_seconds"`
	}
	s.get("/api/v1/timeline?since=5m", &timeline)
	whole := y.profile()
	for _, seconds := range timeline.Seconds {
		whole.CpuSeconds -= seconds
	}
	for _, frames := range []int{1, 8, 1000} {
		var answer struct{ Flame struct{ Self []uint64 } }
		s.get(fmt.Sprint("/api/v1/profile?frames=", frames), &answer)
		var sum uint64
		for _, n := range answer.Flame.Self {
			sum += n
		}
		if sum != whole.Samples || len(answer.Flame.Self) > 2*frames+1 || math.Abs(whole.CpuSeconds) > 1e-6 {
			t.Errorf("%d frames hold %d of %d samples, and the timeline lacks %v s", len(answer.Flame.Self), sum, whole.Samples, whole.CpuSeconds)
		}
	}
}
