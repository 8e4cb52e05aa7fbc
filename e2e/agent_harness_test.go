package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/testprog"
	"github.com/stackyard/stackyard/pkg/events"
)

// watchedNode is a node's folders, and the data directory of its agent.
type watchedNode struct {
	*yard
	*testprog.Node
}

func newWatchedNode(t *testing.T) *watchedNode {
	testprog.NeedCores(t)
	return &watchedNode{newRaceYard(t), testprog.NewNode(t)}
}

type nodeAgent struct {
	*process
	url string
}

func (n *watchedNode) agentArgs(flags ...string) []string {
	return append([]string{"serve", "runner", "--host-root", n.Root, "--node", "n1", "--hz", "0", "--listen", "127.0.0.1:0"}, flags...)
}

// agent returns one that has seen the processes that run now.
func (n *watchedNode) agent(flags ...string) *nodeAgent {
	a := &nodeAgent{process: start(n.t, n.command(n.agentArgs(flags...)...))}
	a.awaitLog("watching node n1")
	a.url = regexp.MustCompile(`http://[\d.:]+`).FindString(a.stderr.String())
	return a
}

func (a *nodeAgent) awaitLog(text string) {
	a.t.Helper()
	eventually(a.t, "the agent to say "+text, func() bool {
		select {
		case <-a.done:
			a.t.Fatalf("the agent has ended:\n%s", a.stderr.String())
		default:
		}
		return strings.Contains(a.stderr.String(), text)
	})
}

// metric sums over the labels that a name leaves open.
func (a *nodeAgent) metric(name string) (sum int) {
	a.t.Helper()
	response, err := http.Get(a.url + "/metrics")
	check(a.t, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	check(a.t, err)
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, "stackyard_runner_"+name) {
			value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			sum += int(value)
		}
	}
	return sum
}

func (a *nodeAgent) awaitMetric(name string, least int) {
	a.t.Helper()
	eventually(a.t, fmt.Sprint(name, " to reach ", least), func() bool { return a.metric(name) >= least })
}

// stopAfter ends the agent once it has found so many things.
func (a *nodeAgent) stopAfter(captured int) {
	a.t.Helper()
	a.awaitMetric("captured_total", captured)
	if a.signal(syscall.SIGTERM); a.wait() != 0 {
		a.t.Fatal(a.stderr.String())
	}
}

// byService returns an issue of each service, and the occurrences of all its issues.
func (y *yard) byService() (issues map[string]*events.Issue, counts map[string]uint64) {
	y.t.Helper()
	issues, counts = map[string]*events.Issue{}, map[string]uint64{}
	for _, issue := range y.issues() {
		issues[issue.Service] = issue
		counts[issue.Service] += issue.Count
	}
	return issues, counts
}

// death is a real one, whose witnesses the test hands to the node when it likes.
type death struct {
	n *watchedNode
	c *testprog.Container
	// at and uptime stamp all witnesses alike, however slow the machine is.
	at     time.Time
	uptime time.Duration
	fault  string
	core   []byte
}

func uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return time.Duration(now.Nano())
}

// kill gives a container one of the orders of contained.c.
func (n *watchedNode) kill(c *testprog.Container, order string) *death {
	n.t.Helper()
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", c.Process.Pid))
	check(n.t, err)
	var start, end uint64
	_, err = fmt.Sscanf(string(regexp.MustCompile(`(?m)^\S+ r-xp .*contained$`).Find(maps)), "%x-%x", &start, &end)
	check(n.t, err)
	d := &death{n: n, c: c, at: time.Now(), uptime: uptime()}
	_, err = io.WriteString(c.Stdin, order)
	check(n.t, err)
	fault, err := c.Stdout.ReadString('\n')
	check(n.t, err)
	d.fault = fmt.Sprintf("%s in contained[%x+%x] likely on CPU 1 (core 1, socket 0)", strings.TrimSpace(fault), start, end-start)
	if _, err := c.Stdout.ReadString('\n'); err != nil { // else a child has died, and it is ready again
		_ = c.Wait()
	}
	cores, _ := filepath.Glob(filepath.Join(c.Dir, "*"))
	if len(cores) != 1 {
		n.t.Skip("needs the right to dump cores")
	}
	d.core, err = os.ReadFile(cores[0])
	check(n.t, err)
	check(n.t, os.Remove(cores[0]))
	return d
}

func (n *watchedNode) kernelSays(at time.Duration, lines ...string) {
	for _, line := range lines {
		n.Append("dev/kmsg", fmt.Sprintf("6,1,%d,-;%s\n", at.Microseconds(), line))
	}
}

func (d *death) showKernelLine() {
	d.n.kernelSays(d.uptime, fmt.Sprintf("contained[%d]: %s", d.c.Process.Pid, d.fault))
}

func criLines(at time.Time, text string) (records string) {
	for line := range strings.Lines(text) {
		records += at.Format(time.RFC3339Nano) + " stderr F " + line
	}
	return records
}

func (d *death) showLog() { d.n.Append(d.c.Log, criLines(d.at, d.c.Errors.String())) }

// place makes a file appear whole, and as old as the death.
func (d *death) place(path string, content []byte) {
	d.n.t.Helper()
	d.n.Append("unfinished", string(content))
	check(d.n.t, os.MkdirAll(filepath.Dir(d.n.Path(path)), 0o755))
	check(d.n.t, os.Chtimes(d.n.Path("unfinished"), d.at, d.at))
	check(d.n.t, os.Rename(d.n.Path("unfinished"), d.n.Path(path)))
}

func (d *death) systemdPath() string {
	return fmt.Sprintf("var/lib/systemd/coredump/core.contained.0.%s.%d.%d000000", testprog.Boot, d.c.Process.Pid, d.at.Unix())
}

func (d *death) showCore() {
	plain := filepath.Join(d.n.t.TempDir(), "core")
	check(d.n.t, os.WriteFile(plain, d.core, 0o600))
	d.place(d.systemdPath()+".zst", []byte(testprog.Run(d.n.t, "", "zstd", "-c", plain)))
}
