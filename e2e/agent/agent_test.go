package agent

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/stackyard/stackyard/e2e"
	"github.com/stackyard/stackyard/internal/testkit/testprog"
	"github.com/stackyard/stackyard/pkg/events"
)

func TestAgentCountsADeathOnceInAnyOrderAcrossRestarts(t *testing.T) {
	t.Parallel()
	n, image := e2e.NewWatchedNode(t), testprog.Image(t, testprog.Contained(t))
	orders, want := []string{"clk", "ckl", "lck", "lkc", "kcl", "klc"}, map[string]uint64{}
	var containers []*testprog.Container
	for _, order := range orders {
		// Each runs twice, as in a crash loop.
		containers = append(containers, n.Start(image, order, 0), n.Start(image, order, 1))
		want["shop/"+order+"/app"] = 2
	}
	agent := n.Agent()
	var deaths []*e2e.Death
	for _, c := range containers {
		deaths = append(deaths, n.Kill(c, "d"))
	}
	for round := range 3 {
		for i, d := range deaths {
			d.At, d.Uptime = deaths[0].At, deaths[0].Uptime // so that no time tells them apart
			map[byte]func(){'c': d.ShowCore, 'l': d.ShowLog, 'k': d.ShowKernelLine}[orders[i/2][round]]()
		}
		if round > 0 {
			agent = n.Agent()
			agent.StopAfter(len(deaths))
		} else {
			e2e.Eventually(t, "the first witnesses", func() bool { _, counts := byService(n.Yard); return cmp.Equal(want, counts) })
			agent.Signal(syscall.SIGKILL)
			agent.Wait()
			check(t, os.RemoveAll(n.Dir+"/agent/positions.json")) // as if it was killed just before it stored them
			n.Agent().StopAfter(len(deaths))
		}
		if _, counts := byService(n.Yard); !cmp.Equal(want, counts) {
			t.Fatalf("after witness %d: %s%s", round+1, cmp.Diff(want, counts), n.Ok("issues", "list"))
		}
	}
}

func TestAgentNamesADeadContainersCrashByItsBestWitness(t *testing.T) {
	t.Parallel()
	n, image := e2e.NewWatchedNode(t), testprog.Image(t, testprog.Contained(t))
	agent, watch := n.Agent(), n.Watch()
	early := n.Start(image, "early-7c9d5bf684-x2x7k", 0)
	together := n.Start(image, "together-0", 0)
	printed := n.Start(image, "printed-29012345-q8wzn", 0)
	agent.AwaitMetric("containers", 3)

	first := n.Kill(early, "c")
	first.ShowKernelLine()
	reports := watch.ReportsUntil("the kernel's line", func(r *events.Report) bool { return r.Service == "shop/early/app" })
	if issue := reports[0].Issue; issue.Title != "null dereference in store_order" || issue.Latest.Source != events.Source_SOURCE_KERNEL_LOG {
		t.Error(issue)
	}
	second := n.Kill(together, "d")
	for _, show := range []func(){first.ShowCore, second.ShowKernelLine, second.ShowLog, second.ShowCore, n.Kill(printed, "d").ShowLog} {
		show()
	}
	agent.StopAfter(6)

	issues, counts := byService(n.Yard)
	if diff := cmp.Diff(map[string]uint64{"shop/early/app": 1, "shop/together/app": 1, "shop/printed/app": 1}, counts); diff != "" {
		t.Fatal(diff)
	}
	for service, issue := range issues {
		o := issue.Latest
		if issue.Culprit != "store_order" || !slices.Contains(e2e.Functions(o.Stacks[0]), "handle_request") ||
			o.Source == events.Source_SOURCE_CORE == (service == "shop/printed/app") {
			t.Errorf("%s: %v", service, issue)
		}
	}
	origin := issues["shop/early/app"].Latest.Origin
	if diff := cmp.Diff(map[string]string{
		"node": "n1", "namespace": "shop", "pod": "early-7c9d5bf684-x2x7k", "container": "app",
	}, origin.Labels); diff != "" || origin.Node != "n1" || origin.Release == "" {
		t.Error(origin)
	}
	if _, err := os.Stat(n.Path(first.SystemdPath() + ".zst")); err != nil {
		t.Errorf("systemd's core is not left alone: %v", err)
	}
}

func TestAgentTellsTwoDeathsOfOneContainerApart(t *testing.T) {
	t.Parallel()
	n, image := e2e.NewWatchedNode(t), testprog.Image(t, testprog.Contained(t))
	panicked := e2e.Finish(t, n.Wrapped(testprog.Compile(t, "go", "programs/silent.go", "-ldflags="), "generic")).Stderr
	containers := map[string]*testprog.Container{}
	for _, pod := range []string{"core", "kernel", "runtime", "alone"} {
		containers[pod] = n.Start(image, pod, 0)
	}
	agent := n.Agent()
	// A worker prints its stack and leaves nothing else. Then its parent dies of another bug, and prints nothing.
	for pod, show := range map[string]func(*e2e.Death){"core": (*e2e.Death).ShowCore, "kernel": (*e2e.Death).ShowKernelLine} {
		n.Kill(containers[pod], "w")
		d := n.Kill(containers[pod], "c")
		d.ShowLog()
		show(d)
	}
	// A program in Go panics, while one in C aborts.
	aborted := n.Kill(containers["runtime"], "a")
	n.Append(containers["runtime"].Log, e2e.CriLines(aborted.At, panicked))
	aborted.ShowCore()
	alone := n.Kill(containers["alone"], "d")
	alone.ShowLog()
	alone.ShowKernelLine()
	agent.StopAfter(8)
	_, counts := byService(n.Yard)
	want := map[string]uint64{"shop/core/app": 2, "shop/kernel/app": 2, "shop/runtime/app": 2, "shop/alone/app": 1}
	if diff := cmp.Diff(want, counts); diff != "" {
		t.Error(diff, n.Ok("issues", "list"))
	}
}

func TestAgentJoinsAPanicWithTheCoreOfAProcessThatItNeverSaw(t *testing.T) {
	t.Parallel()
	n := e2e.NewWatchedNode(t)
	command := []string{"GOTRACEBACK=crash", testprog.Compile(t, "go", "programs/silent.go", "-ldflags="), "generic"}
	panicked := e2e.Finish(t, n.Wrapped("env", command[1:]...)).Stderr
	core, err := os.ReadFile(testprog.Core(t, append([]string{"env"}, command...)...))
	check(t, err)
	at := time.Now()
	n.Append("var/crash/core", string(core))
	check(t, os.Chtimes(n.Path("var/crash/core"), at, at))
	n.Append("var/log/pods/shop_api-0_1/app/0.log", e2e.CriLines(at, panicked+"exit status 2\n"))
	n.Agent().StopAfter(2)
	if _, counts := byService(n.Yard); len(counts) != 1 || n.OnlyIssue().Count != 1 {
		t.Error(n.Ok("issues", "list"))
	}
}

func TestAgentTiesNamelessCoresToTheirContainer(t *testing.T) {
	t.Parallel()
	n, image := e2e.NewWatchedNode(t), testprog.Image(t, testprog.Contained(t))
	server := n.Start(image, "server", 0)
	n.Start(image, "bystander", 0)
	agent := n.Agent()
	// The agent never sees these workers, and their deaths are the same to the register.
	for i := range 2 {
		d := n.Kill(server, "f")
		d.Place(fmt.Sprint("var/crash/core.", i), d.Core)
		n.KernelSays(d.Uptime, fmt.Sprintf("contained[%d]: %s", 4194300+i, d.Fault))
	}
	n.Append("var/crash/notes.txt", "no core\n")
	agent.StopAfter(4)
	// A kernel's line that went out before its core came has no container.
	issues := n.Issues()
	var total uint64
	for _, issue := range issues {
		total += issue.Count
		if issue.Latest.Source != events.Source_SOURCE_CORE || issue.Culprit != "store_order" || issue.Latest.Origin.Labels["pod"] != "server" {
			t.Error(issue)
		}
	}
	if total != 2 {
		t.Error(n.Ok("issues", "list"))
	}
}

func TestAgentTakesACoreThatIsStillBeingWritten(t *testing.T) {
	t.Parallel()
	n := e2e.NewWatchedNode(t)
	c := n.Start(testprog.Image(t, testprog.Contained(t)), "slow", 0)
	agent, d := n.Agent(), n.Kill(c, "c")
	n.Append(d.SystemdPath(), string(d.Core[:len(d.Core)/2]))
	// Its writer seems to have given up.
	check(t, os.Chtimes(n.Path(d.SystemdPath()), time.Time{}, time.Now().Add(time.Hour)))
	e2e.Eventually(t, "the first half", func() bool { return len(n.Issues()) > 0 })
	e2e.WantText(t, strings.Join(n.OnlyIssue().Latest.Diagnostics, "\n"), "cut short")
	n.Append(d.SystemdPath(), string(d.Core[len(d.Core)/2:]))
	agent.StopAfter(2)
	if issue := n.OnlyIssue(); issue.Count != 1 || issue.Service != "shop/slow/app" ||
		issue.Latest.Stacks[0].End != events.StackEnd_STACK_END_ROOT {
		t.Error(issue)
	}
}

func TestAgentReportsOOMKills(t *testing.T) {
	t.Parallel()
	n, image := e2e.NewWatchedNode(t), testprog.Image(t, testprog.Contained(t))
	named, seen := n.Start(image, "named", 0), n.Start(image, "seen", 0)
	agent := n.Agent()
	killed := func(pid int, name string) string {
		return fmt.Sprintf(
			"Memory cgroup out of memory: Killed process %d (%s) total-vm:900000kB, anon-rss:524288kB, file-rss:4kB, shmem-rss:0kB, UID:0 pgtables:90kB oom_score_adj:-997", pid, name)
	}
	now := e2e.Uptime()
	n.KernelSays(now,
		"java invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=-997",
		fmt.Sprintf(
			"oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=/,mems_allowed=0,oom_memcg=%s,task_memcg=%[1]s,task=java,pid=4194300,uid=0", named.Cgroup),
		killed(4194300, "java"), "Tasks in "+named.Cgroup+" are going to be killed due to memory.oom.group set", killed(4194299, "sh"),
		killed(4194300, "java"))
	// This one's summary fell to the rate limit.
	n.KernelSays(now+time.Second, killed(seen.Process.Pid, "contained"), killed(4194301, "stray"))
	agent.StopAfter(3)
	issues, counts := byService(n.Yard)
	if diff := cmp.Diff(map[string]uint64{"shop/named/app": 1, "shop/seen/app": 1, "stray": 1}, counts); diff != "" {
		t.Fatal(diff)
	}
	if issue := issues["shop/named/app"]; issue.Kind != events.Kind_KIND_CRASH || issue.Latest.Cause != events.Cause_CAUSE_OUT_OF_MEMORY {
		t.Error(issue)
	}
	e2e.WantText(t, n.Ok("issues", "show", issues["shop/named/app"].Id), "OOM kill of java", "SIGKILL", "Memory cgroup out of memory")
	e2e.WantText(t, n.Ok("issues", "show", issues["stray"].Id), "its container is unknown")
}

func TestAgentWaitsForTheBus(t *testing.T) {
	t.Parallel()
	n, hub := e2e.NewWatchedNode(t), e2e.NewYard(t)
	up, endpoint := hub.Up()
	up.Signal(syscall.SIGTERM)
	up.Wait()
	c := n.Start(testprog.Image(t, testprog.Contained(t)), "patient", 0)
	check(t, os.WriteFile(n.Path("proc/sys/kernel/core_pattern"), []byte("core\n"), 0o644))
	check(t, os.Remove(n.Path("dev/kmsg")))
	agent := n.Agent("--nats", endpoint.Url, "--creds", endpoint.Credentials)
	n.Kill(c, "c").ShowCore()
	agent.AwaitMetric("spool_bytes", 1)
	hub.Up()
	e2e.Eventually(t, "the crash, with names", func() bool { return hub.Counts()["store_order"] == 1 })
	e2e.Eventually(t, "the node's problems in the status", func() bool {
		return slices.ContainsFunc(e2e.ParseLines[events.Status](t, hub.Do("status", "--json").Stdout)[0].Members, func(m *events.Member) bool {
			return m.Node == "n1" && strings.Contains(m.CoresProblem, "relative") && strings.Contains(strings.Join(m.Problems, ""), "kernel log")
		})
	})
	agent.StopAfter(1)
}
