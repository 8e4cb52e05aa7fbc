package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/stackyard/stackyard/internal/testprog"
	"github.com/stackyard/stackyard/pkg/events"
)

func TestAgentCountsADeathOnceInAnyOrderAcrossRestarts(t *testing.T) {
	t.Parallel()
	n, image := newWatchedNode(t), testprog.Image(t, testprog.Contained(t))
	orders, want := []string{"clk", "ckl", "lck", "lkc", "kcl", "klc"}, map[string]uint64{}
	var containers []*testprog.Container
	for _, order := range orders {
		// Each runs twice, as in a crash loop.
		containers = append(containers, n.Start(image, order, 0), n.Start(image, order, 1))
		want["shop/"+order+"/app"] = 2
	}
	agent := n.agent()
	var deaths []*death
	for _, c := range containers {
		deaths = append(deaths, n.kill(c, "d"))
	}
	for round := range 3 {
		for i, d := range deaths {
			d.at, d.uptime = deaths[0].at, deaths[0].uptime // so that no time tells them apart
			map[byte]func(){'c': d.showCore, 'l': d.showLog, 'k': d.showKernelLine}[orders[i/2][round]]()
		}
		if round > 0 {
			agent = n.agent()
			agent.stopAfter(len(deaths))
		} else {
			eventually(t, "the first witnesses", func() bool { _, counts := n.byService(); return cmp.Equal(want, counts) })
			agent.signal(syscall.SIGKILL)
			agent.wait()
			check(t, os.RemoveAll(n.dir+"/agent/positions.json")) // as if it was killed just before it stored them
			n.agent().stopAfter(len(deaths))
		}
		if _, counts := n.byService(); !cmp.Equal(want, counts) {
			t.Fatalf("after witness %d: %s%s", round+1, cmp.Diff(want, counts), n.ok("issues", "list"))
		}
	}
}

func TestAgentNamesADeadContainersCrashByItsBestWitness(t *testing.T) {
	t.Parallel()
	n, image := newWatchedNode(t), testprog.Image(t, testprog.Contained(t))
	agent, watch := n.agent(), n.watch()
	early, together, printed := n.Start(image, "early-7c9d5bf684-x2x7k", 0), n.Start(image, "together-0", 0), n.Start(image, "printed-29012345-q8wzn", 0)
	agent.awaitMetric("containers", 3)

	first := n.kill(early, "c")
	first.showKernelLine()
	reports := watch.reportsUntil("the kernel's line", func(r *events.Report) bool { return r.Service == "shop/early/app" })
	if issue := reports[0].Issue; issue.Title != "null dereference in store_order" || issue.Latest.Source != events.Source_SOURCE_KERNEL_LOG {
		t.Error(issue)
	}
	second := n.kill(together, "d")
	for _, show := range []func(){first.showCore, second.showKernelLine, second.showLog, second.showCore, n.kill(printed, "d").showLog} {
		show()
	}
	agent.stopAfter(6)

	issues, counts := n.byService()
	if diff := cmp.Diff(map[string]uint64{"shop/early/app": 1, "shop/together/app": 1, "shop/printed/app": 1}, counts); diff != "" {
		t.Fatal(diff)
	}
	for service, issue := range issues {
		o := issue.Latest
		if issue.Culprit != "store_order" || !slices.Contains(functions(o.Stacks[0]), "handle_request") || o.Source == events.Source_SOURCE_CORE == (service == "shop/printed/app") {
			t.Errorf("%s: %v", service, issue)
		}
	}
	origin := issues["shop/early/app"].Latest.Origin
	if diff := cmp.Diff(map[string]string{"node": "n1", "namespace": "shop", "pod": "early-7c9d5bf684-x2x7k", "container": "app"}, origin.Labels); diff != "" || origin.Node != "n1" || origin.Release == "" {
		t.Error(origin)
	}
	if _, err := os.Stat(n.Path(first.systemdPath() + ".zst")); err != nil {
		t.Errorf("systemd's core is not left alone: %v", err)
	}
}

func TestAgentTiesNamelessCoresToTheirContainer(t *testing.T) {
	t.Parallel()
	n, image := newWatchedNode(t), testprog.Image(t, testprog.Contained(t))
	server := n.Start(image, "server", 0)
	n.Start(image, "bystander", 0)
	agent := n.agent()
	// The agent never sees these workers, and their deaths are the same to the register.
	for i := range 2 {
		d := n.kill(server, "f")
		d.place(fmt.Sprint("var/crash/core.", i), d.core)
		n.kernelSays(d.uptime, fmt.Sprintf("contained[%d]: %s", 4194300+i, d.fault))
	}
	n.Append("var/crash/notes.txt", "no core\n")
	agent.stopAfter(4)
	// A kernel's line that went out before its core came has no container.
	issues := n.issues()
	var total uint64
	for _, issue := range issues {
		if total += issue.Count; issue.Latest.Source != events.Source_SOURCE_CORE || issue.Culprit != "store_order" || issue.Latest.Origin.Labels["pod"] != "server" {
			t.Error(issue)
		}
	}
	if total != 2 {
		t.Error(n.ok("issues", "list"))
	}
}

func TestAgentTakesACoreThatIsStillBeingWritten(t *testing.T) {
	t.Parallel()
	n := newWatchedNode(t)
	c := n.Start(testprog.Image(t, testprog.Contained(t)), "slow", 0)
	agent, d := n.agent(), n.kill(c, "c")
	n.Append(d.systemdPath(), string(d.core[:len(d.core)/2]))
	// Its writer seems to have given up.
	check(t, os.Chtimes(n.Path(d.systemdPath()), time.Time{}, time.Now().Add(time.Hour)))
	eventually(t, "the first half", func() bool { return len(n.issues()) > 0 })
	wantText(t, strings.Join(n.onlyIssue().Latest.Diagnostics, "\n"), "cut short")
	n.Append(d.systemdPath(), string(d.core[len(d.core)/2:]))
	agent.stopAfter(2)
	if issue := n.onlyIssue(); issue.Count != 1 || issue.Service != "shop/slow/app" || issue.Latest.Stacks[0].End != events.StackEnd_STACK_END_ROOT {
		t.Error(issue)
	}
}

func TestAgentReportsOOMKills(t *testing.T) {
	t.Parallel()
	n, image := newWatchedNode(t), testprog.Image(t, testprog.Contained(t))
	named, seen := n.Start(image, "named", 0), n.Start(image, "seen", 0)
	agent := n.agent()
	killed := func(pid int, name string) string {
		return fmt.Sprintf("Memory cgroup out of memory: Killed process %d (%s) total-vm:900000kB, anon-rss:524288kB, file-rss:4kB, shmem-rss:0kB, UID:0 pgtables:90kB oom_score_adj:-997", pid, name)
	}
	now := uptime()
	n.kernelSays(now,
		"java invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=-997",
		fmt.Sprintf("oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=/,mems_allowed=0,oom_memcg=%s,task_memcg=%[1]s,task=java,pid=4194300,uid=0", named.Cgroup),
		killed(4194300, "java"), "Tasks in "+named.Cgroup+" are going to be killed due to memory.oom.group set", killed(4194299, "sh"), killed(4194300, "java"))
	// This one's summary fell to the rate limit.
	n.kernelSays(now+time.Second, killed(seen.Process.Pid, "contained"), killed(4194301, "stray"))
	agent.stopAfter(3)
	issues, counts := n.byService()
	if diff := cmp.Diff(map[string]uint64{"shop/named/app": 1, "shop/seen/app": 1, "stray": 1}, counts); diff != "" {
		t.Fatal(diff)
	}
	if issue := issues["shop/named/app"]; issue.Kind != events.Kind_KIND_CRASH || issue.Latest.Cause != events.Cause_CAUSE_OUT_OF_MEMORY {
		t.Error(issue)
	}
	wantText(t, n.ok("issues", "show", issues["shop/named/app"].Id), "OOM kill of java", "SIGKILL", "Memory cgroup out of memory")
	wantText(t, n.ok("issues", "show", issues["stray"].Id), "its container is unknown")
}

func TestAgentWaitsForTheBus(t *testing.T) {
	t.Parallel()
	n, hub := newWatchedNode(t), newYard(t)
	up, endpoint := hub.up()
	up.signal(syscall.SIGTERM)
	up.wait()
	c := n.Start(testprog.Image(t, testprog.Contained(t)), "patient", 0)
	check(t, os.WriteFile(n.Path("proc/sys/kernel/core_pattern"), []byte("core\n"), 0o644))
	check(t, os.Remove(n.Path("dev/kmsg")))
	agent := n.agent("--nats", endpoint.Url, "--creds", endpoint.Credentials)
	n.kill(c, "c").showCore()
	agent.awaitMetric("spool_bytes", 1)
	hub.up()
	eventually(t, "the crash, with names", func() bool { return hub.counts()["store_order"] == 1 })
	eventually(t, "the node's problems in the status", func() bool {
		return slices.ContainsFunc(parseLines[events.Status](t, hub.do("status", "--json").stdout)[0].Members, func(m *events.Member) bool {
			return m.Node == "n1" && strings.Contains(m.CoresProblem, "relative") && strings.Contains(strings.Join(m.Problems, ""), "kernel log")
		})
	})
	agent.stopAfter(1)
}
