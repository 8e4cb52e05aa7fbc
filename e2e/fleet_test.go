package e2e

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

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/client"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

func TestAPersonUsesAFleet(t *testing.T) {
	t.Parallel()
	c := newCluster(newRaceYard(t), 1, "--partitions", "2")
	symbolizer, aggregator, reporter := c.serveAll()
	worker, person := c.serve("snippets"), c.as("person")
	watch := c.as("subscriber").watch("--durable", "team")
	issue := person.crash(bugs(t, "g++", "-O2"), "null_read", "2")
	if issue.Provisional || issue.Latest.Stacks[0].Frames[0].Line == 0 {
		t.Errorf("it lacks names: %v", issue)
	}
	person.ok("issues", "resolve", issue.Id)
	watch.awaitOutput("CHANGE_RESOLVED")
	person.ok("run", "--profile", "--hz", "999", "--service", "busy", "--", "sh", "-c", "i=0; while [ $i -lt 200000 ]; do i=$((i+1)); done")
	if person.profile("--service", "busy").Samples == 0 {
		t.Error("no samples")
	}
	wantText(t, person.ok("symbols", "list"), "bugs")
	eventually(t, "the snippet worker", func() bool { return person.do("snippet", "run", "--report-faults", "--hex", "0f0b").status == 0 })
	eventually(t, "all members", func() bool { return len(parseLines[events.Status](t, person.ok("status", "--json"))[0].Members) == 4 })
	wantText(t, person.ok("status"), "2 of 2", "No losses")
	for d, metrics := range map[*daemon][]string{
		symbolizer: {"stackyard_symbolizer_cache_misses_total", "stackyard_symbolizer_modules_without_symbols", "stackyard_symbolizer_lag_seconds"},
		reporter:   {`stackyard_lag_entries{partition="1",service="reporter"}`},
	} {
		_, text := d.get("/metrics")
		wantText(t, text, metrics...)
	}
	c.wantNoDenials()

	for role, command := range map[string]string{"subscriber": "issues list", "runner": "watch", "snippets": "status"} {
		if r := c.as(role).do(strings.Fields(command)...); r.status != 1 || !strings.Contains(r.stderr, "credentials do not allow") {
			t.Errorf("%s as %s: %+v", command, role, r)
		}
	}
	wantText(t, c.as("runner").run("sh", "-c", "kill -SEGV $$").stderr, "the crash is delivered")
	for _, d := range []*daemon{worker, symbolizer, aggregator, reporter} {
		if status := d.end(syscall.SIGTERM); status != 0 {
			t.Errorf("%s: exit %d", d.name, status)
		}
		for line := range strings.Lines(d.log()) {
			if !json.Valid([]byte(line)) {
				t.Errorf("%s logs %q", d.name, line)
			}
		}
	}
	if r := person.do("status", "--json"); r.status != 1 || len(parseLines[events.Status](t, r.stdout)[0].Members) > 0 || !strings.Contains(r.stderr, "aggregator 1") {
		t.Errorf("after all have left: %+v", r)
	}
}

func TestAnAnswerNamesItsMissingPartitions(t *testing.T) {
	t.Parallel()
	c, w := newCluster(newYard(t), 1, "--partitions", "2"), newWorkload(t)
	c.serve("symbolizer").await("/readyz")
	c.serve("reporter", "--replicas", "2", "--ordinal", "0").await("/readyz")
	conn, person := c.open("person"), c.as("person")
	var present int
	for i := range 6 {
		service := fmt.Sprint("s", i)
		check(t, events.Publish(t.Context(), conn.NATS, w.crash(service, service, "", 0)))
		if conn.PartitionOf(service) == 0 {
			_, err := client.Receipt(t.Context(), conn, service, wire.Digest(service))
			check(t, err)
			present++
		}
	}
	r := person.do("issues", "list", "--json")
	found := parseLines[events.Issue](t, r.stdout)
	if r.status != 1 || !strings.Contains(r.stderr, "lacks partition 1") || strings.Contains(r.stderr, "partition 0") || len(found) != present {
		t.Fatalf("%+v", r)
	}
	if r := person.do("issues", "show", found[0].Id); r.status != 1 || !strings.Contains(r.stdout, found[0].Id) || !strings.Contains(r.stderr, "lacks partition 1") {
		t.Errorf("an issue of the partition that is there: %+v", r)
	}
	c.serve("reporter", "--replicas", "2", "--ordinal", "reporter-1").await("/readyz")
	eventually(t, "all issues", func() bool { return len(person.issues()) == 6 })
	var services []string
	for _, issue := range person.issues("--limit", "3") {
		services = append(services, issue.Service)
	}
	if !slices.Equal(services, []string{"s5", "s4", "s3"}) {
		t.Errorf("the latest three are %v", services)
	}
}

func TestAFloodLeavesRoomForOthers(t *testing.T) {
	t.Parallel()
	c, w := newCluster(newYard(t), 1, "--partitions", "1", "--storage", "256MiB"), newWorkload(t)
	c.serve("reporter").await("/readyz")
	conn, person := c.open("runner"), c.as("person")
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
		return wire.Marshal(&wire.CrashBatch{Occurrences: []*events.Occurrence{w.crash(fmt.Sprint(i), "flood", "", 0)}})
	})
	_, err := conn.Publish(t.Context(), bus.CrashSubject("quiet"), &wire.CrashBatch{Occurrences: []*events.Occurrence{w.crash("quiet", "quiet", "", 0)}})
	if check(t, err); flood != bus.QueueShare {
		t.Errorf("the queue took %d messages of one service", flood)
	}
	wantText(t, person.do("status").stdout, "over 90% full", "STACKYARD_SAMPLES_0", "1025 messages")
	c.serve("symbolizer")
	eventually(t, "both to be counted", func() bool {
		var sum uint64
		for _, issue := range person.issues() {
			sum += issue.Count
		}
		return sum == bus.QueueShare+1
	})
}

func TestDeadLettersAreListedAndReplayed(t *testing.T) {
	t.Parallel()
	c, w := newCluster(newYard(t), 1, "--partitions", "1"), newWorkload(t)
	c.serveAll()
	conn, person, admin := c.open("admin"), c.as("person"), c.as("admin")
	timeless := w.crash("timeless", "s", "", 0)
	timeless.Time = nil
	for subject, body := range map[string][]byte{
		bus.CrashSubject("s"):            wire.Marshal(&wire.CrashBatch{Occurrences: []*events.Occurrence{timeless, w.crash("sound", "s", "", 0)}}),
		events.OccurrencePrefix + "s":    []byte("\xff"),
		bus.Partition(0).LogSubject():    []byte("\xff"),
		bus.Partition(0).SampleSubject(): wire.Marshal(&wire.SampleBatch{Id: "empty"}),
	} {
		_, err := conn.JS.Publish(t.Context(), subject, body)
		check(t, err)
	}
	letters := func(n int) (all []*events.DeadLetter) {
		eventually(t, fmt.Sprint(n, " dead letters"), func() bool {
			all = parseLines[events.DeadLetter](t, person.ok("dead-letters", "list", "--json"))
			return len(all) == n
		})
		return all
	}
	first := letters(4)[0]
	wantText(t, person.ok("dead-letters", "list"), "needs a time", "cannot be decoded", "could not be decoded", "malformed")
	wantText(t, person.ok("status"), "4 dead letters")
	if r := person.do("dead-letters", "discard", "--all"); r.status != 1 {
		t.Errorf("a person discards: %+v", r)
	}
	admin.ok("dead-letters", "replay", "--all")
	letters(4)
	admin.ok("dead-letters", "discard", first.Id[:8])
	letters(3)

	// This is what a letter is once an upgrade can read it.
	subject, letter := bus.DeadLetter(bus.CrashSubject("s"), wire.Marshal(&wire.CrashBatch{Occurrences: []*events.Occurrence{w.crash("later", "s", "", 0)}}), "too new")
	_, err := conn.Publish(t.Context(), subject, letter)
	check(t, err)
	admin.ok("dead-letters", "replay", letter.Id)
	letters(3)
	if check(t, conn.Settle(t.Context())); person.onlyIssue().Count != 2 {
		t.Errorf("want the sound one once, and the later one:\n%s", person.ok("issues", "list"))
	}
}

func TestAServiceWaitsForItsBusAndGuardsItsMetrics(t *testing.T) {
	t.Parallel()
	c := newCluster(newYard(t), 1)
	for complaint, args := range map[string]string{
		"needs a token": "serve reporter --listen 0.0.0.0:0", "below --replicas": "serve aggregator --replicas 2 --ordinal 2", "for each partition": "serve symbolizer --storage 1MiB",
	} {
		if r := c.as("reporter").do(strings.Fields(args)...); r.status != 2 || !strings.Contains(r.stderr, complaint) {
			t.Errorf("%s: %+v", args, r)
		}
	}
	c.servers[0].end(syscall.SIGKILL)
	reporter := c.serve("reporter", "--token-file", c.secret("http-token"))
	reporter.await("/healthz")
	token, err := os.ReadFile(c.secret("http-token"))
	check(t, err)
	for _, want := range []struct {
		path, token string
		status      int
	}{{"/readyz", "", http.StatusServiceUnavailable}, {"/metrics", "", http.StatusUnauthorized}, {"/metrics", "wrong", http.StatusUnauthorized}, {"/metrics", string(token), http.StatusOK}} {
		if status, body := reporter.get(want.path, "Authorization", "Bearer "+want.token); status != want.status || strings.Contains(body, "127.0.0.1") {
			t.Errorf("%v: %d %s", want, status, body)
		}
	}
	c.servers[0].launch()
	reporter.await("/readyz")

	conn := c.open("admin")
	layout, err := conn.JS.Stream(t.Context(), bus.LayoutStream)
	check(t, err)
	config := layout.CachedInfo().Config
	config.Metadata["stackyard.format"] = "99"
	_, err = conn.JS.UpdateStream(t.Context(), config)
	check(t, err)
	if r := c.as("aggregator").do("serve", "aggregator"); r.status != 1 || !strings.Contains(r.stderr, "format 99") {
		t.Errorf("on newer streams: %+v", r)
	}
}
