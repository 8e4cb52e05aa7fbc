package e2e

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/stackyard/stackyard/internal/testprog"
	"github.com/stackyard/stackyard/pkg/events"
)

func TestTriageInABrowser(t *testing.T) {
	t.Parallel()
	y, program := newRaceYard(t), bugs(t, "g++", "-O2")
	_, endpoint := y.up()
	b := newBrowser(t, endpoint.WebUrl)
	b.open("/", "No issues yet", "stackyard run --")
	b.fits("no-issues")
	crash := func(release, bug, route string) *events.Issue {
		return parseLines[events.Report](t, y.do("run", "--json", "--service", "store", "--release", release, "--label", "zone=eu-"+route, "--", program, bug, route).stderr)[0].Issue
	}
	inlined := crash("2.3.0", "inlined", "2")
	b.await(".title a", inlined.Title) // with no reload
	crash("2.4.0", "inlined", "0")
	crash("2.4.0", "inlined", "2")
	thrown, recursive := crash("2.4.0", "throw_parse", "1"), crash("2.4.0", "mutual_recurse", "0")
	race := y.crash(testprog.Compile(t, "g++", "corpus/races.cc", "-g", "-O2", "-pthread", "-fsanitize=thread"), "heap_field", "0")
	stripped, debug := testprog.Strip(t, faults(t))
	nameless := y.crash(stripped, "strlen")
	b.await(".title a", thrown.Title, race.Title, nameless.Title)
	b.fits("issues")

	for query, want := range map[string]*events.Issue{
		"kind=race": race, "release=2.3.0": inlined, "label=zone=eu-1": thrown, "sort=count": inlined, "service=store&sort=first_seen": recursive, "search=" + nameless.Id[:6]: nameless,
	} {
		if b.open("/issues?"+query, want.Title); !strings.HasPrefix(b.text(".title a"), want.Title) || !strings.Contains(query, "sort") && b.text(".title a") != want.Title {
			t.Errorf("%s lists:\n%s", query, b.text(".title a"))
		}
	}
	b.open("/issues/"+race.Id, "The two accesses", "check_expiry", "bug_heap_field")
	if tops := evaluate[[]float64](b, `[...document.querySelectorAll(".pair > .stack")].map((e) => e.offsetTop)`); len(tops) != 2 || tops[0] != tops[1] {
		t.Errorf("the accesses are not side by side: %v", tops)
	}
	b.fits("race")
	b.open("/issues/"+recursive.Id, "Recursion:", "frames left out")
	b.fits("recursion")
	b.open("/issues/"+nameless.Id, "Symbols are missing", "stackyard symbols upload")
	b.fits("no-symbols")
	b.open("/fleet", "faults", "2 of 2")
	b.fits("fleet-embedded")
	b.open("/issues/"+nameless.Id, "Symbols are missing")
	y.ok("symbols", "upload", debug)
	b.await("main", "faults.c:")
	b.open("/issues/"+thrown.Id, "runtime frames")
	if strings.Contains(b.text(".frame"), "__cxa_throw") {
		t.Error("runtime frames are not folded")
	}
	b.click(".fold summary")
	b.await(".frame", "__cxa_throw")
	b.fits("exception")

	// From here on, by keyboard where a person would.
	b.open("/issues", race.Title)
	b.press("/" + kb.Backspace + strings.ToUpper(inlined.Culprit) + kb.Enter)
	eventually(t, "one result", func() bool { return b.text(".title a") == inlined.Title })
	b.focus("main")
	b.press("j" + kb.Enter)
	b.await("article", "SIGSEGV", "inlined", "2.3.0", "zone=eu-2")
	for i := 3; i > 0; i-- { // the last first, as each moves those below it
		b.click(fmt.Sprintf("details.card:nth-of-type(%d) > summary", i))
	}
	b.await("details.card", "rip", "libc.so.6", "bugs.cc")
	b.fits("issue")
	state := func(id string) events.State {
		return parseLines[events.Issue](t, y.ok("issues", "show", "--json", id))[0].State
	}
	b.focus("#settle")
	b.press(kb.Enter)
	if b.await(".heading", "resolved", "Reopen"); state(inlined.Id) != events.State_STATE_RESOLVED {
		t.Error("it is not resolved")
	}
	b.click("#mute")
	b.fits("mute")
	b.click("#mute-menu button")
	b.await(".heading", "muted", "until")
	b.click("#merge")
	b.focus("#merge-id")
	b.press(race.Id + kb.Enter)
	b.await("#toast", "only one service's issues can be merged")
	b.open("/issues?service=store", thrown.Title)
	b.click("#pick-" + thrown.Id)
	b.click("#pick-" + inlined.Id)
	b.click("#all-merge")
	b.await("#toast", "2 issues merged")
	b.open("/issues/"+thrown.Id, inlined.Id, "Includes")
	b.click(`button[aria-label^="Unmerge"]`)
	b.await("h1", thrown.Title)
	evaluate[any](b, `navigator.clipboard.writeText = async (text) => { window.copied = text }; null`)
	b.click("#copy")
	b.await("#toast", "Copied")
	wantText(t, evaluate[string](b, "copied"), thrown.Title, "Registers:")

	b.click("#theme")
	if b.open("/issues/ffffffff", "Not found"); evaluate[string](b, `getComputedStyle(document.documentElement).colorScheme`) != "dark" {
		t.Error("the theme is not kept")
	}
	reports := y.watch().reportsUntil("a report", func(*events.Report) bool { return true })
	if want := endpoint.WebUrl + "/issues/" + inlined.Id; reports[0].Url != want {
		t.Errorf("a report links to %q, not %q", reports[0].Url, want)
	}
}

func (b *browser) share(selector string) float64 {
	before, _, _ := strings.Cut(b.text(selector), "%")
	share, err := strconv.ParseFloat(before[strings.LastIndexAny(before, " \n")+1:], 64)
	check(b.t, err)
	return share / 100
}

func TestFlameGraphInABrowser(t *testing.T) {
	t.Parallel()
	y := newYard(t)
	_, endpoint := y.up()
	b := newBrowser(t, endpoint.WebUrl)
	b.open("/profiles", "No samples", "stackyard run --profile")
	b.fits("no-samples")
	for release, flag := range map[string]string{"1.0": "-DFAST", "1.1": "-DSLOW"} {
		y.ok("run", "--profile", "--hz", "999", "--branches", "--bursts", "200", "--service", "planner", "--release", release, "--", testprog.Compile(t, "gcc", "programs/shares.c", "-g", "-O2", "-pthread", flag), "1000")
	}
	cost := func(function string) float64 { return costOf(y.profile("--release", "1.0"), function).TotalShare }
	wantShare := func(selector, function string) {
		if t.Helper(); math.Abs(b.share(selector)-cost(function)) > 0.001 {
			t.Errorf("%s has %v, and the page says %q", function, cost(function), b.text(selector))
		}
	}
	b.open("/profiles?service=planner&release=1.0&span=5m", "Flame graph", "Truncated", "Branch profiles for BOLT", "fdata")
	b.fits("profile")

	// The rows are all, _start, two of libc's, main and serve, and below them parse, which is first and widest.
	b.focus("#flame")
	for range 12 {
		if b.press(kb.ArrowDown); b.text(".flame-detail code") == "serve" {
			break
		}
	}
	serve := evaluate[float64](b, `parseFloat(document.querySelector(".cursor").style.top)`)
	x, top := b.at("#flame", 0.2, serve+30)
	b.do(chromedp.MouseClickXY(x, top))
	b.await(".flame-detail code", "parse")
	wantShare(".flame-detail .muted", "parse")
	zoomed := evaluate[string](b, "location.pathname + location.search")
	b.open(zoomed, "Flame graph")
	// Where plan was, parse is now.
	b.hover(b.at("#flame", 0.7, serve+30))
	b.await(".flame-detail code", "parse")
	b.click("#reset")
	b.hover(b.at("#flame", 0.69, serve+30))
	b.await(".flame-detail code", "plan")

	pixel := func() string {
		return evaluate[string](b, `{ const c = document.querySelector("#flame"); c.getContext("2d").getImageData(c.width * 0.69, %v, 1, 1).data.join() }`, serve+23)
	}
	plain := pixel()
	b.press("/" + kb.Backspace + "pla") // unlike a keyboard, this types a key that the page has taken
	b.await("#matched", "of the samples match")
	if wantShare("#matched", "plan"); pixel() == plain || !strings.Contains(evaluate[string](b, "location.search"), "search=pla") {
		t.Error("the match is not marked, or not in the URL")
	}
	b.click(`td.function button[title="plan"]`)
	b.await("#neighbours", "Called by\nserve", "Calls\nspin")
	wantShare("#neighbours .meter .muted", "plan")
	b.fits("search")

	x, top = b.at("#timeline", 0.05, 20)
	b.do(chromedp.DragAndDropXY(x, top, x+200, top, 5))
	b.await("main", "No samples match")
	b.focus("#timeline")
	b.press(kb.Escape)
	b.await("main", "Flame graph")

	b.open("/profiles?service=planner&release=1.1&compare=release&base_release=1.0", "Largest changes")
	if b.await("tr:has(.bad)", "checksum", "+"); evaluate[int](b, `{ const c = document.querySelector("#flame"), [red, , blue] = c.getContext("2d").getImageData(c.width * 0.05, %v, 1, 1).data; red - blue }`, serve+23) < 50 {
		t.Error("checksum is not red")
	}
	b.fits("difference")
	b.open("/profiles?service=planner&compare=time&span=5m", "Base")
	b.fits("two-ranges")
}

func TestMarkupStaysText(t *testing.T) {
	t.Parallel()
	const markup = `<img src=x onerror=alert(1)></script><b>`
	y, program := newYard(t), writeFile(t, "a.c", "")
	source := writeFile(t, "<b>.c", `#include <assert.h>
#include <time.h>
void culprit(void) { while (clock() < CLOCKS_PER_SEC / 5) for (volatile int i = 0; i < 99999; i++); assert(!"`+markup+`"); }
int main(void) { culprit(); }`)
	testprog.Run(t, "", "gcc", "-o", program, source)
	testprog.Run(t, "", "objcopy", "--redefine-syms", writeFile(t, "names", "culprit <img/src/onerror=alert(1)>\u202e\n"), program)
	check(t, os.Chmod(program, 0o755))
	_, endpoint := y.up()
	y.do("run", "--profile", "--hz", "499", "--service", markup, "--release", markup, "--label", markup, "--", program)
	issue, b := y.onlyIssue(), newBrowser(t, endpoint.WebUrl)
	for path, text := range map[string]string{
		"/issues": markup, "/issues/" + issue.Id: `<img/src/onerror=alert(1)>\u202e`, "/profiles": `<img/src/onerror=alert(1)>\u202e`, "/fleet": markup, "/issues/%3Cb%3E": "<b>", "/issues?label=%3Cb%3E=1": "<b>=1",
	} {
		if b.open(path, text); evaluate[int](b, `document.querySelectorAll("main :is(img, b, script)").length`) > 0 || strings.Contains(b.text("main"), "\u202e") {
			t.Errorf("%s has made markup of text", path)
		}
	}
	if evaluate[bool](b, `(() => { try { document.body.innerHTML = "<b>"; return true } catch { return false } })()`) {
		t.Error("the policy lets a script write markup")
	}
}

func TestAFleetsPagesAskForTheToken(t *testing.T) {
	t.Parallel()
	c := newCluster(newYard(t), 1, "--partitions", "2")
	c.serve("symbolizer")
	c.serve("aggregator")
	c.serve("runner", "--node", "node-7", "--hz", "0", "--host-root", t.TempDir())
	reporter := c.serve("reporter", "--token-file", c.secret("http-token"), "--replicas", "2", "--url", "https://stackyard.example.com")
	reporter.await("/readyz")
	token, err := os.ReadFile(c.secret("http-token"))
	check(t, err)
	b := newBrowser(t, "http://"+reporter.http)
	b.open("/fleet", "Sign in")
	b.fits("sign-in")
	b.focus("#token")
	b.press("wrong" + kb.Enter)
	b.await("main", "That is not the token")
	b.open("/fleet", "Sign in")
	b.focus("#token")
	b.press(string(token) + kb.Enter)
	b.await("main", "not the whole answer", "reporter 1")
	c.serve("reporter", "--replicas", "2", "--ordinal", "1").await("/readyz")
	eventually(t, "the node", func() bool {
		b.open("/fleet", "Streams")
		return strings.Contains(b.text("main"), "4 of 4") && strings.Contains(b.text("main"), "Cannot capture cores: ")
	})
	b.await("main", "node-7", "No crash or profile lacks any")
	b.fits("fleet")
	b.open("/profiles", "No samples")
	b.open("/issues", "No issues yet")
	issue := c.as("person").crash(bugs(t, "g++", "-O2"), "null_read", "2")
	b.await(".title a", issue.Title)
	b.click(".title a")
	b.click("#settle")
	b.await(".heading", "resolved")
	c.wantNoDenials()
}
