package e2e

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stackyard/stackyard/internal/testprog"
	"github.com/stackyard/stackyard/pkg/events"
)

func TestAgentReadsNoFileOfTheHostForAContainer(t *testing.T) {
	t.Parallel()
	n := newWatchedNode(t)
	// The host has the debug file of the container's program, and a program of its own.
	stripped, debug := testprog.Strip(t, testprog.Contained(t))
	image, secret := testprog.Image(t, stripped), faults(t)
	check(t, os.Symlink(debug, filepath.Join(image, "app/contained.debug")))
	check(t, os.Symlink(secret, filepath.Join(image, "app/absolute")))
	check(t, os.Symlink(strings.Repeat("../", 20)+secret, filepath.Join(image, "app/relative")))
	c := n.Start(image, "prying", 0)
	// A runtime's own process is in a container's cgroup while it still has the host's root.
	runtime := start(t, n.wrapped("sleep", "600"))
	n.Show(runtime.Process.Pid, "0::/kubepods/pod99999999-1111-2222-3333-444444444444/"+strings.Repeat("ab", 32))
	starting := "/var/log/pods/shop_starting_99999999-1111-2222-3333-444444444444/app/0.log"
	check(t, os.Symlink(starting, n.Path("var/log/containers/starting_shop_app-"+strings.Repeat("ab", 32)+".log")))
	onHost := start(t, n.wrapped("sleep", "600"))
	n.Show(onHost.Process.Pid, "0::/system.slice/sleep.service")
	agent := n.agent()

	d := n.kill(c, "c")
	d.showCore()
	_, buildID, _ := strings.Cut(testprog.Run(t, "", "readelf", "-n", secret), "Build ID: ")
	report := "==7==ERROR: AddressSanitizer: heap-use-after-free on address 0x1 at pc 0x2 bp 0x3 sp 0x4\nREAD of size 1 at 0x1 thread T0\n"
	for i, path := range []string{secret, "/app/absolute", "/app/relative", "../../../../../../.." + secret, "/proc/self/root" + secret} {
		report += fmt.Sprintf("    #%d 0x55%x (%s+0x1300) (BuildId: %s)\n", i, 0x1300+i<<20, path, strings.Fields(buildID)[0])
	}
	for _, log := range []string{c.Log, starting} {
		n.Append(log, criLines(time.Now().Add(time.Minute), report+"\nSUMMARY: AddressSanitizer: heap-use-after-free\n"))
	}
	// This core names the host's files, and claims to be of a process of the host.
	forged, err := os.ReadFile(testprog.Core(t, secret, "null"))
	check(t, err)
	const pidBeforeName = 16 // in struct elf_prpsinfo
	binary.LittleEndian.PutUint32(forged[bytes.Index(forged, []byte("faults\x00"))-pidBeforeName:], uint32(onHost.Process.Pid))
	d.place(fmt.Sprintf("var/crash/core.faults.0.%s.%d.%d000000", testprog.Boot, onHost.Process.Pid, d.at.Unix()), forged)
	agent.stopAfter(4)

	var held []string
	for _, m := range parseLines[events.ModuleSymbols](t, n.ok("symbols", "list", "--json")) {
		for _, f := range m.Files {
			held = append(held, m.Name+" "+f.Content)
		}
	}
	if slices.Sort(held); !slices.Equal(held, []string{"contained binary", "libc.so.6 binary"}) {
		t.Errorf("want only the container's own files, got %q", held)
	}
}

func TestAgentReadsAHostProcessThroughTheHostsRoot(t *testing.T) {
	t.Parallel()
	n := newWatchedNode(t)
	cmd := n.wrapped(testprog.Compile(t, "gcc", "programs/contained.c", "-g", "-O2", "-static"))
	cmd.Dir = t.TempDir()
	stdin, err := cmd.StdinPipe()
	check(t, err)
	daemon := start(t, cmd)
	daemon.awaitOutput("ready")
	n.Show(daemon.Process.Pid, "0::/system.slice/contained.service")
	agent := n.agent("--core-dir", cmd.Dir)
	_, err = stdin.Write([]byte("c"))
	check(t, err)
	agent.stopAfter(1)
	if issue := n.onlyIssue(); issue.Service != "contained" || issue.Culprit != "store_order" || len(issue.Latest.Origin.Labels) != 1 {
		t.Error(issue)
	}
}

func TestAgentTakesCorePatternAndGivesItBack(t *testing.T) {
	t.Parallel()
	n := newWatchedNode(t)
	pattern := func() string {
		text, err := os.ReadFile(n.Path("proc/sys/kernel/core_pattern"))
		check(t, err)
		return string(text)
	}
	take := func() *nodeAgent {
		agent := n.agent("--take-core-pattern")
		eventually(t, "the pattern", func() bool { return strings.HasSuffix(pattern(), "stackyard-core-handler %P %t\n") })
		return agent
	}
	original, c := pattern(), n.Start(testprog.Image(t, testprog.Contained(t)), "piped", 0)
	agent, d := take(), n.kill(c, "c")
	// The test does what the kernel would.
	handler := exec.Command(n.Path(strings.Fields(pattern())[0][1:]), fmt.Sprint(c.Process.Pid), fmt.Sprint(d.at.Unix()))
	handler.Stdin = bytes.NewReader(d.core)
	if r := finish(t, handler); r.status != 0 {
		t.Fatal(r)
	}
	agent.awaitMetric("captured_total", 1)
	second := &watchedNode{newYard(t), n.Node}
	if second.agent().stopAfter(0); pattern() == original {
		t.Error("a second agent took the first for dead")
	}
	agent.stopAfter(1)
	left, _ := os.ReadDir(n.Path("var/lib/stackyard-cores/cores"))
	if issue := n.onlyIssue(); issue.Service != "shop/piped/app" || issue.Culprit != "store_order" || pattern() != original || len(left) > 0 {
		t.Errorf("the pattern is %q, and left are %v: %v", pattern(), left, issue)
	}

	for _, flags := range [][]string{nil, {"--take-core-pattern"}} {
		agent = take()
		agent.signal(syscall.SIGKILL)
		agent.wait()
		if n.agent(flags...).stopAfter(0); pattern() != original {
			t.Errorf("after a SIGKILL and a run with %v, the pattern is %q", flags, pattern())
		}
	}

	agent = take()
	check(t, os.WriteFile(n.Path("proc/sys/kernel/core_pattern"), []byte("/another/owner\n"), 0o644))
	if agent.stopAfter(0); pattern() != "/another/owner\n" {
		t.Errorf("a pattern that was set meanwhile became %q", pattern())
	}
}

func TestAgentSaysOnceWhatItLacksAndGoesOn(t *testing.T) {
	t.Parallel()
	n := newWatchedNode(t)
	check(t, os.Remove(n.Path("dev/kmsg")))
	check(t, os.WriteFile(n.Path("proc/sys/kernel/core_pattern"), []byte("|/usr/share/apport/apport -p%p\n"), 0o644))
	agent := n.agent()
	n.Append("var/log/pods/shop_api-0_1/app/0.log", criLines(time.Now(), "panic: no stock\n\ngoroutine 1 [running]:\nmain.order()\n\t/src/main.go:7 +0x1d\n"))
	agent.awaitMetric("cannot_capture_cores", 1)
	agent.stopAfter(1)
	for _, problem := range []string{"dev/kmsg: no such file", "cannot capture cores: core_pattern pipes cores to /usr/share/apport/apport"} {
		if strings.Count(agent.stderr.String(), problem) != 1 {
			t.Errorf("want %q once in:\n%s", problem, agent.stderr.String())
		}
	}
	if issue := n.onlyIssue(); issue.Service != "shop/api/app" || issue.Culprit != "main.order" {
		t.Error(issue)
	}

	newer := []byte(`{"Version":2,"Content":{"Logs":7}}`)
	check(t, os.WriteFile(filepath.Join(n.dir, "agent/positions.json"), newer, 0o600))
	r := n.do(n.agentArgs()...)
	if kept, _ := os.ReadFile(filepath.Join(n.dir, "agent/positions.json")); r.status != 1 || !strings.Contains(r.stderr, "written by a newer Stackyard") || !bytes.Equal(kept, newer) {
		t.Error(r)
	}
}
