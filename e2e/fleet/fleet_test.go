package fleet

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/stackyard/stackyard/e2e"
	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/client"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

func TestAPersonUsesAFleet(t *testing.T) {
	t.Parallel()
	c := e2e.NewCluster(e2e.NewRaceYard(t), 1, "--partitions", "2")
	symbolizer, aggregator, reporter := c.ServeAll()
	worker, person := c.Serve("snippets"), c.As("person")
	watch := c.As("subscriber").Watch("--durable", "team")
	issue := person.Crash(e2e.Bugs(t, "g++", "-O2"), "null_read", "2")
	if issue.Provisional || issue.Latest.Stacks[0].Frames[0].Line == 0 {
		t.Errorf("it lacks names: %v", issue)
	}
	person.Ok("issues", "resolve", issue.Id)
	watch.AwaitOutput("CHANGE_RESOLVED")
	person.Ok("run", "--profile", "--hz", "999", "--service", "busy", "--", "sh", "-c", "i=0; while [ $i -lt 200000 ]; do i=$((i+1)); done")
	if person.Profile("--service", "busy").Samples == 0 {
		t.Error("no samples")
	}
	e2e.WantText(t, person.Ok("symbols", "list"), "bugs")
	e2e.Eventually(t, "the snippet worker", func() bool { return person.Do("snippet", "run", "--report-faults", "--hex", "0f0b").Status == 0 })
	e2e.Eventually(t, "all members", func() bool {
		return len(e2e.ParseLines[events.Status](t, person.Ok("status", "--json"))[0].Members) == 4
	})
	e2e.WantText(t, person.Ok("status"), "2 of 2", "No losses")
	for d, metrics := range map[*e2e.Daemon][]string{
		symbolizer: {
			"stackyard_symbolizer_cache_misses_total", "stackyard_symbolizer_modules_without_symbols", "stackyard_symbolizer_lag_seconds",
		},
		reporter: {`stackyard_lag_entries{partition="1",service="reporter"}`},
	} {
		_, text := d.Get("/metrics")
		e2e.WantText(t, text, metrics...)
		if strings.Contains(text, "stackyard_runner_") || d != symbolizer && strings.Contains(text, "stackyard_symbolizer_") {
			t.Errorf("%s has another role's metrics:\n%s", d.Name, text)
		}
	}
	c.WantNoDenials()

	for role, command := range map[string]string{"subscriber": "issues list", "runner": "watch", "snippets": "status"} {
		if r := c.As(role).Do(strings.Fields(command)...); r.Status != 1 || !strings.Contains(r.Stderr, "credentials do not allow") {
			t.Errorf("%s as %s: %+v", command, role, r)
		}
	}
	e2e.WantText(t, c.As("runner").Run("sh", "-c", "kill -SEGV $$").Stderr, "the crash is delivered")
	for _, d := range []*e2e.Daemon{worker, symbolizer, aggregator, reporter} {
		if status := d.End(syscall.SIGTERM); status != 0 {
			t.Errorf("%s: exit %d", d.Name, status)
		}
		for line := range strings.Lines(d.Log()) {
			if !json.Valid([]byte(line)) {
				t.Errorf("%s logs %q", d.Name, line)
			}
		}
	}
	if r := person.Do("status", "--json"); r.Status != 1 || len(e2e.ParseLines[events.Status](t, r.Stdout)[0].Members) > 0 ||
		!strings.Contains(r.Stderr, "aggregator 1") {
		t.Errorf("after all have left: %+v", r)
	}
}

func TestAnAnswerNamesItsMissingPartitions(t *testing.T) {
	t.Parallel()
	c, w := e2e.NewCluster(e2e.NewYard(t), 1, "--partitions", "2"), e2e.NewWorkload(t)
	c.Serve("symbolizer").Await("/readyz")
	c.Serve("reporter", "--replicas", "2", "--ordinal", "0").Await("/readyz")
	conn, person := c.Open("person"), c.As("person")
	var present int
	for i := range 6 {
		service := fmt.Sprint("s", i)
		check(t, events.Publish(t.Context(), conn.NATS, w.Crash(service, service, "", 0)))
		if conn.PartitionOf(service) == 0 {
			_, err := client.Receipt(t.Context(), conn, service, &wire.ReceiptQuery{OccurrenceId: wire.Digest(service)})
			check(t, err)
			present++
		}
	}
	r := person.Do("issues", "list", "--json")
	found := e2e.ParseLines[events.Issue](t, r.Stdout)
	if r.Status != 1 || !strings.Contains(r.Stderr, "lacks partition 1") || strings.Contains(r.Stderr, "partition 0") ||
		len(found) != present {
		t.Fatalf("%+v", r)
	}
	if r := person.Do("issues", "show", found[0].Id); r.Status != 1 || !strings.Contains(r.Stdout, found[0].Id) ||
		!strings.Contains(r.Stderr, "lacks partition 1") {
		t.Errorf("an issue of the partition that is there: %+v", r)
	}
	c.Serve("reporter", "--replicas", "2", "--ordinal", "reporter-1").Await("/readyz")
	e2e.Eventually(t, "all issues", func() bool { return len(person.Issues()) == 6 })
	var services []string
	for _, issue := range person.Issues("--limit", "3") {
		services = append(services, issue.Service)
	}
	if !slices.Equal(services, []string{"s5", "s4", "s3"}) {
		t.Errorf("the latest three are %v", services)
	}
}

func TestAFloodLeavesRoomForOthers(t *testing.T) {
	t.Parallel()
	c, w := e2e.NewCluster(e2e.NewYard(t), 1, "--partitions", "1", "--storage", "256MiB"), e2e.NewWorkload(t)
	c.Serve("reporter").Await("/readyz")
	conn, person := c.Open("runner"), c.As("person")
	fill := func(subject string, message func(int) []byte) (taken int) {
		for ; ; taken++ {
			if _, err := conn.PublishMsg(t.Context(), &nats.Msg{Subject: subject, Data: message(taken)}); errors.Is(err, bus.ErrFull) {
				return taken
			} else if err != nil {
				t.Fatal(err)
			}
		}
	}
	fill(bus.Partition(0).SampleSubject(), func(int) []byte { return make([]byte, 900<<10) })
	flood := fill(bus.CrashSubject("flood"), func(i int) []byte {
		return wire.Marshal(&wire.CrashBatch{Occurrences: []*events.Occurrence{w.Crash(fmt.Sprint(i), "flood", "", 0)}})
	})
	_, err := conn.Publish(t.Context(), bus.CrashSubject("quiet"), &wire.CrashBatch{
		Occurrences: []*events.Occurrence{w.Crash("quiet", "quiet", "", 0)},
	})
	check(t, err)
	if flood != bus.QueueShare {
		t.Errorf("the queue took %d messages of one service", flood)
	}
	e2e.WantText(t, person.Do("status").Stdout, "over 90% full", "STACKYARD_SAMPLES_0", "1025 messages")
	c.Serve("symbolizer")
	e2e.Eventually(t, "both to be counted", func() bool {
		var sum uint64
		for _, issue := range person.Issues() {
			sum += issue.Count
		}
		return sum == bus.QueueShare+1
	})
}

func TestDeadLettersAreListedAndReplayed(t *testing.T) {
	t.Parallel()
	c, w := e2e.NewCluster(e2e.NewYard(t), 1, "--partitions", "1"), e2e.NewWorkload(t)
	c.ServeAll()
	conn, person, admin := c.Open("admin"), c.As("person"), c.As("admin")
	timeless := w.Crash("timeless", "s", "", 0)
	timeless.Time = nil
	for subject, body := range map[string][]byte{
		bus.CrashSubject("s"): wire.Marshal(&wire.CrashBatch{
			Occurrences: []*events.Occurrence{timeless, w.Crash("sound", "s", "", 0)},
		}),
		events.OccurrencePrefix + "s":    []byte("\xff"),
		bus.Partition(0).LogSubject():    []byte("\xff"),
		bus.Partition(0).SampleSubject(): wire.Marshal(&wire.SampleBatch{Id: "empty"}),
	} {
		_, err := conn.JS.Publish(t.Context(), subject, body)
		check(t, err)
	}
	letters := func(n int) (all []*events.DeadLetter) {
		e2e.Eventually(t, fmt.Sprint(n, " dead letters"), func() bool {
			all = e2e.ParseLines[events.DeadLetter](t, person.Ok("dead-letters", "list", "--json"))
			return len(all) == n
		})
		return all
	}
	first := letters(4)[0]
	e2e.WantText(t, person.Ok("dead-letters", "list"), "needs a time", "cannot be decoded", "could not be decoded", "malformed")
	e2e.WantText(t, person.Ok("status"), "4 dead letters")
	if r := person.Do("dead-letters", "discard", "--all"); r.Status != 1 {
		t.Errorf("a person discards: %+v", r)
	}
	admin.Ok("dead-letters", "replay", "--all")
	letters(4)
	admin.Ok("dead-letters", "discard", first.Id[:8])
	letters(3)

	// This is what a letter is once an upgrade can read it.
	subject, letter := bus.DeadLetter(bus.CrashSubject("s"),
		wire.Marshal(&wire.CrashBatch{Occurrences: []*events.Occurrence{w.Crash("later", "s", "", 0)}}), "too new")
	_, err := conn.Publish(t.Context(), subject, letter)
	check(t, err)
	admin.Ok("dead-letters", "replay", letter.Id)
	letters(3)
	check(t, conn.Settle(t.Context()))
	if person.OnlyIssue().Count != 2 {
		t.Errorf("want the sound one once, and the later one:\n%s", person.Ok("issues", "list"))
	}
}

func TestAServiceWaitsForItsBusAndGuardsItsMetrics(t *testing.T) {
	t.Parallel()
	c := e2e.NewCluster(e2e.NewYard(t), 1)
	for complaint, args := range map[string]string{
		"needs a token": "serve reporter --listen 0.0.0.0:0", "below --replicas": "serve aggregator --replicas 2 --ordinal 2",
		"for each partition": "serve symbolizer --storage 1MiB",
	} {
		if r := c.As("reporter").Do(strings.Fields(args)...); r.Status != 2 || !strings.Contains(r.Stderr, complaint) {
			t.Errorf("%s: %+v", args, r)
		}
	}
	c.Servers[0].End(syscall.SIGKILL)
	reporter := c.Serve("reporter", "--token-file", c.Secret("http-token"))
	reporter.Await("/healthz")
	token, err := os.ReadFile(c.Secret("http-token"))
	check(t, err)
	for _, want := range []struct {
		path, token string
		status      int
	}{
		{"/readyz", "", http.StatusServiceUnavailable}, {"/metrics", "", http.StatusUnauthorized},
		{"/metrics", "wrong", http.StatusUnauthorized}, {"/metrics", string(token), http.StatusOK},
	} {
		if status, body := reporter.Get(want.path, "Authorization", "Bearer "+want.token); status != want.status ||
			strings.Contains(body, "127.0.0.1") {
			t.Errorf("%v: %d %s", want, status, body)
		}
	}
	c.Servers[0].Launch()
	reporter.Await("/readyz")

	conn := c.Open("admin")
	layout, err := conn.JS.Stream(t.Context(), bus.LayoutStream)
	check(t, err)
	config := layout.CachedInfo().Config
	config.Metadata["stackyard.format"] = "99"
	_, err = conn.JS.UpdateStream(t.Context(), config)
	check(t, err)
	if r := c.As("aggregator").Do("serve", "aggregator"); r.Status != 1 || !strings.Contains(r.Stderr, "format 99") {
		t.Errorf("on newer streams: %+v", r)
	}
}
