package e2e

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/symfile"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/spool"
)

// chaos is a fleet under load, and what must come of that load.
type chaos struct {
	*cluster
	random      *rand.Rand
	load        *workload
	runners     []*daemon
	symbolizers []*daemon
	keepers     map[string][]*daemon
	subscriber  *daemon

	// crashes is by service and culprit, and samples by service.
	crashes, samples map[string]uint64
}

// TestChaos takes STACKYARD_CHAOS, short or full, and STACKYARD_CHAOS_SEED. The short run has each fault once.
func TestChaos(t *testing.T) {
	if os.Getenv("STACKYARD_CHAOS") == "" {
		t.Skip("`make chaos` runs it")
	}
	eventCount, faultCount := 10_000, 0
	if os.Getenv("STACKYARD_CHAOS") == "full" {
		eventCount, faultCount = 100_000, 200
	}
	seed, _ := strconv.ParseUint(os.Getenv("STACKYARD_CHAOS_SEED"), 10, 64)
	// The logs of the short run are so small that they are trimmed, and partitions need their checkpoints.
	c := &chaos{
		cluster: newCluster(newYard(t), 3, "--partitions", "4", "--storage", fmt.Sprint(max(256, eventCount/50), "MiB")), random: rand.New(rand.NewPCG(seed, 0)),
		load: newWorkload(t), keepers: map[string][]*daemon{}, crashes: map[string]uint64{}, samples: map[string]uint64{},
	}
	c.startAll()
	faults := c.faults()
	names := slices.Sorted(maps.Keys(faults))
	faultCount = max(faultCount, len(names))
	emit := rand.New(rand.NewPCG(seed, 1))
	for i := range faultCount {
		if i%len(names) == 0 {
			c.random.Shuffle(len(names), func(a, b int) { names[a], names[b] = names[b], names[a] })
		}
		var emitting sync.WaitGroup
		emitting.Go(func() { c.emit(emit, i, eventCount/faultCount) })
		t.Logf("%s fault %d: %s", time.Now().Format(time.TimeOnly), i, names[i%len(names)])
		c.pause(500 * time.Millisecond)
		faults[names[i%len(names)]]()
		emitting.Wait()
	}
	c.verify()
}

func (c *chaos) startAll() {
	for range 2 {
		c.symbolizers = append(c.symbolizers, c.serve("symbolizer"))
	}
	for _, role := range []string{"aggregator", "reporter"} {
		for ordinal := range 2 {
			c.keepers[role] = append(c.keepers[role], c.serve(role, "--replicas", "2", "--ordinal", fmt.Sprint(role, "-", ordinal)))
		}
	}
	for _, d := range c.services() {
		d.await("/readyz")
	}
	for i := range 3 {
		c.runners = append(c.runners, c.serve("runner", "--node", fmt.Sprint("node-", i), "--hz", "0", "--host-root", c.t.TempDir()))
		check(c.t, os.MkdirAll(filepath.Dir(c.containerLog(i)), 0o755))
	}
	c.subscriber = (&daemon{y: c.as("subscriber"), name: "subscriber", args: []string{"watch", "--json", "--from-start", "--durable", "chaos"}}).launch()
	c.all = append(c.all, c.subscriber)
}

func (c *chaos) services() []*daemon {
	return slices.Concat(c.symbolizers, c.keepers["aggregator"], c.keepers["reporter"])
}

func (c *chaos) containerLog(runner int) string {
	root := c.runners[runner].args[len(c.runners[runner].args)-1]
	return filepath.Join(root, fmt.Sprintf("var/log/pods/shop_cart-%[1]d_0000000%[1]d-0000-4000-8000-000000000000/app/0.log", runner))
}

// emit gives the runners n crashes and some samples, in their spools and in containers' logs. One service sends nine in ten.
func (c *chaos) emit(random *rand.Rand, round, n int) {
	const steps, samplesPerCrash = 10, 40
	for step := range steps {
		runner := random.IntN(len(c.runners))
		s, node := spool.New(filepath.Join(c.runners[runner].y.dir, "spool", wire.Digest(c.urls))), fmt.Sprint("node-", runner, "-", step)
		file, err := symfile.Describe(c.load.binary)
		if err == nil {
			err = s.AddFile("noisy", file.ID, file.Name, "steps", func() (io.ReadCloser, error) { return os.Open(file.Path) })
		}
		byService := map[string][]*events.Occurrence{}
		for i := range n/steps + 1 {
			service, stack := "noisy", random.IntN(20+round)
			if random.IntN(10) == 0 {
				service = fmt.Sprint("quiet-", random.IntN(8))
			}
			byService[service] = append(byService[service], c.load.crash(fmt.Sprint(round, "/", step, "/", i), service, node, stack))
			c.crashes[fmt.Sprint(service, " step_", stack)]++
		}
		for service, all := range byService {
			c.samples[service] += uint64(len(all)) * samplesPerCrash
			err = errors.Join(err, s.AddEach(all), s.AddSamples(c.load.samples(fmt.Sprint(round, "/", step, service), service, node, len(all)*samplesPerCrash, random.Uint64N(uint64(20+round)))))
		}
		c.crashes[fmt.Sprint("shop/cart/app main.bug", round%5)]++
		if err := errors.Join(err, appendPanic(c.containerLog(runner), round%5)); err != nil {
			c.t.Error(err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func appendPanic(path string, bug int) error {
	f, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644)
	if err != nil {
		return err
	}
	var text string
	for line := range strings.Lines(fmt.Sprintf("panic: oh\n\ngoroutine 1 [running]:\nmain.bug%d()\n\t/src/main.go:7 +0x25\nexit status 2\nstarting\n", bug)) {
		text += time.Now().Format(time.RFC3339Nano) + " stderr F " + line
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Close())
}

func (c *chaos) pause(upTo time.Duration) { time.Sleep(time.Duration(c.random.Int64N(int64(upTo)))) }

func (c *chaos) one(of []*daemon) *daemon { return of[c.random.IntN(len(of))] }

// kill calls between while they are down.
func (c *chaos) kill(between func(*daemon), all ...*daemon) {
	for _, d := range all {
		d.end(syscall.SIGKILL)
	}
	c.pause(2 * time.Second)
	for _, d := range all {
		between(d)
		d.launch()
	}
}

func (c *chaos) freeze(upTo time.Duration, all ...*daemon) {
	for _, d := range all {
		d.signal(syscall.SIGSTOP)
	}
	c.pause(upTo)
	for _, d := range all {
		d.signal(syscall.SIGCONT)
	}
}

func (c *chaos) faults() map[string]func() {
	keep, wipe := func(*daemon) {}, func(d *daemon) { check(c.t, os.RemoveAll(d.y.dir)) }
	faults := map[string]func(){
		"cut the bus off": func() { c.freeze(8*time.Second, c.servers...) },
		"kill the bus":    func() { c.kill(keep, c.servers...) },
		"wipe a server": func() {
			// No replication survives the loss of a disk that had the only other copy.
			c.awaitReplicas()
			c.kill(wipe, c.one(c.servers))
			c.awaitReplicas()
		},
		"wipe a symbolizer": func() { c.kill(wipe, c.one(c.symbolizers)) },
	}
	for name, kind := range map[string]func() []*daemon{
		"server": func() []*daemon { return c.servers }, "runner": func() []*daemon { return c.runners }, "symbolizer": func() []*daemon { return c.symbolizers },
		"aggregator": func() []*daemon { return c.keepers["aggregator"] }, "reporter": func() []*daemon { return c.keepers["reporter"] },
	} {
		faults["kill one "+name] = func() { c.kill(keep, c.one(kind())) }
		faults["stop one "+name] = func() { c.freeze(5*time.Second, c.one(kind())) }
	}
	for role := range c.keepers {
		faults["wipe one "+role] = func() { c.kill(wipe, c.one(c.keepers[role])) }
		faults["rescale the "+role] = func() { c.rescale(role) }
	}
	return faults
}

func (c *chaos) awaitReplicas() {
	c.awaitServers()
	person := c.as("person")
	eventually(c.t, "all streams to have their replicas", func() bool {
		status := parseLines[events.Status](c.t, person.do("status", "--json").stdout)
		return len(status) == 1 && !slices.ContainsFunc(status[0].Streams, func(s *events.StreamStatus) bool { return s.Problem != "" && !strings.Contains(s.Problem, "full") })
	})
}

// rescale rolls over one by one, as Kubernetes does, so for a while partitions have two owners, or none.
func (c *chaos) rescale(role string) {
	before := c.keepers[role]
	replicas := 1 + (len(before)+c.random.IntN(2))%3
	c.keepers[role] = slices.Clone(before[:min(replicas, len(before))])
	for ordinal := len(before); ordinal < replicas; ordinal++ {
		c.keepers[role] = append(c.keepers[role], c.serve(role, "--replicas", fmt.Sprint(replicas), "--ordinal", fmt.Sprint(ordinal)))
	}
	for ordinal, d := range before {
		if c.pause(time.Second); d.end(syscall.SIGTERM) > 0 {
			c.t.Errorf("%s did not stop cleanly:\n%s", d.name, d.stderr.String())
		}
		if d.args[slices.Index(d.args, "--replicas")+1] = fmt.Sprint(replicas); ordinal < replicas {
			d.launch()
		}
	}
}

// counted returns nothing while a partition is missing.
func (c *chaos) counted(person *yard) (crashes, samples map[string]uint64, issues map[string]int) {
	crashes, samples, issues = map[string]uint64{}, map[string]uint64{}, map[string]int{}
	for _, issue := range parseLines[events.Issue](c.t, person.do("issues", "list", "--json").stdout) {
		crashes[issue.Service+" "+issue.Culprit] += issue.Count
		issues[issue.Id]++
	}
	for service := range c.samples {
		for _, p := range parseLines[events.Profile](c.t, person.do("profile", "--json", "--service", service).stdout) {
			samples[service] = p.Samples
		}
	}
	return crashes, samples, issues
}

// settle waits until nothing is on its way, so that a copy that would count twice has come.
func (c *chaos) settle(person *yard) (status *events.Status) {
	var busy string
	admin := c.open("admin")
	for deadline := time.Now().Add(2 * patience); time.Now().Before(deadline); time.Sleep(200 * time.Millisecond) {
		r := person.do("status", "--json")
		// The consumer says what is yet to be delivered. The stream may hold acknowledged messages until NATS's next sweep.
		queue, err := admin.JS.Consumer(c.t.Context(), bus.CrashStream, "symbolizer")
		if busy = fmt.Sprint(r.stderr, err); r.status != 0 || err != nil {
			continue
		}
		status = parseLines[events.Status](c.t, r.stdout)[0]
		waiting := queue.CachedInfo().NumPending + uint64(queue.CachedInfo().NumAckPending)
		lags := slices.ContainsFunc(status.Partitions, func(p *events.PartitionStatus) bool { return p.Lag > 0 })
		spooled := slices.ContainsFunc(c.runners, func(d *daemon) bool { return !spool.New(filepath.Join(d.y.dir, "spool", wire.Digest(c.urls))).Empty() })
		if busy = fmt.Sprintf("%d of %d queued messages wait; lag %v; spooled %v", waiting, status.Queued, lags, spooled); waiting == 0 && !lags && !spooled {
			c.t.Log("idle:", busy)
			return status
		}
	}
	c.t.Fatal("the fleet does not become idle:", busy)
	return nil
}

func (c *chaos) verify() {
	person := c.as("person")
	for _, d := range c.services() {
		d.await("/readyz")
	}
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(time.Second) {
		if crashes, _, _ := c.counted(person); maps.Equal(crashes, c.crashes) {
			break
		}
	}
	c.settle(person)
	// What was counted must also be what the bus can rebuild.
	for _, when := range []string{"after the faults", "after all volumes were wiped"} {
		status := c.settle(person)
		crashes, samples, issues := c.counted(person)
		if diff := cmp.Diff(c.crashes, crashes) + cmp.Diff(c.samples, samples); diff != "" || len(status.Losses) > 0 || status.DeadLetters > 0 {
			c.t.Fatalf("%s: losses %v, %d dead letters, counts (-sent +counted):\n%s", when, status.Losses, status.DeadLetters, diff)
		}
		c.wantEachNewOnce(issues)
		if !strings.Contains(when, "wiped") {
			c.kill(func(d *daemon) { check(c.t, os.RemoveAll(d.y.dir)) }, c.services()...)
			for _, d := range c.services() {
				d.await("/readyz")
			}
		}
	}
	for role, replicas := range c.keepers {
		if !slices.ContainsFunc(replicas, func(d *daemon) bool { return strings.Contains(d.log(), "restored from a checkpoint") }) {
			c.t.Errorf("no %s needed a checkpoint, so those are not tested", role)
		}
	}
	c.wantNoDenials()
}

// wantEachNewOnce looks at the stream, and at the subscriber that was there all along. That one may get a report again, with the same ID.
func (c *chaos) wantEachNewOnce(issues map[string]int) {
	published, seen, ids := map[string]int{}, map[string]int{}, map[string]bool{}
	check(c.t, c.open("admin").Each(c.t.Context(), events.ReportStream, "", func(e bus.Entry) {
		r := &events.Report{}
		if check(c.t, proto.Unmarshal(e.Data, r)); ids[r.Id] {
			c.t.Errorf("published twice: %s", r.Text)
		}
		if ids[r.Id] = true; r.Change == events.Change_CHANGE_NEW {
			published[r.Issue.Id]++
		}
	}))
	eventually(c.t, "the subscriber to have all reports", func() bool {
		clear(seen)
		got := map[string]bool{}
		for _, r := range parseLines[events.Report](c.t, c.subscriber.stdout.String()) {
			if r.Change == events.Change_CHANGE_NEW && !got[r.Id] {
				seen[r.Issue.Id]++
			}
			got[r.Id] = true
		}
		return len(got) >= len(ids)
	})
	if diff := cmp.Diff(issues, published) + cmp.Diff(issues, seen); diff != "" {
		c.t.Errorf("reports of new issues:\n%s", diff)
	}
}
