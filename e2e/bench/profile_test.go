package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/e2e"
	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/partition/fold"
	"github.com/stackyard/stackyard/internal/profile/calltree"
	"github.com/stackyard/stackyard/internal/testkit/testbus"
	"github.com/stackyard/stackyard/internal/testkit/testprog"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/aggregator"
)

// cpuOf returns the time that a running process's threads have had.
func cpuOf(b *testing.B, pid int) (total time.Duration) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	for _, path := range paths {
		var ns time.Duration
		text, _ := os.ReadFile(path)
		_, err := fmt.Sscan(string(text), &ns)
		check(b, err)
		total += ns
	}
	return total
}

func peakMB(b *testing.B, pid int) (kilobytes int) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	check(b, err)
	_, after, _ := strings.Cut(string(text), "VmHWM:")
	_, err = fmt.Sscan(after, &kilobytes)
	check(b, err)
	return kilobytes / 1024
}

// orphansCPU waits for all children that are left.
func orphansCPU() (total time.Duration) {
	for {
		var usage unix.Rusage
		if _, err := unix.Wait4(-1, nil, 0, &usage); errors.Is(err, unix.ECHILD) {
			return total
		}
		total += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
}

func BenchmarkProfileAgainstPerf(b *testing.B) {
	const busy = 10 * time.Second
	y, data, runs := e2e.NewYard(b), filepath.Join(b.TempDir(), "perf.data"), 0
	python := []string{e2e.DebianPython(b), testprog.Source("programs/busy.py"), fmt.Sprint(busy.Seconds())}
	// perf script leaves its addr2line processes behind, which do most of its work.
	check(b, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	defer func() { check(b, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)) }()
	// The program stops at a fixed CPU time, so all beyond that is the profiler's own.
	own := func(record, fold []string) cost {
		first := measure(b, y.Wrapped(record[0], append(record[1:], python...)...), os.DevNull, 0)
		second := measure(b, y.Wrapped(fold[0], fold[1:]...), os.DevNull, 0)
		return cost{first.wall + second.wall - busy, first.cpu + second.cpu + orphansCPU() - busy, max(first.peakMB, second.peakMB)}
	}
	ours := func() cost {
		runs++
		service := fmt.Sprint("--service=run", runs)
		return own([]string{y.Binary, "run", "--profile", "--hz", "999", service, "--"},
			[]string{y.Binary, "profile", service, "--format", "folded"})
	}
	ours()
	perf := testprog.Tool(b, "perf")
	compare("python3.11 at 999 Hz, beyond its own 10 s", 3,
		contender{"perf record + script", func() cost {
			return own([]string{
				perf, "record", "-N", "-F", "999", "--call-graph", "dwarf", "-o", data, "--",
			}, []string{perf, "script", "--inline", "-i", data})
		}},
		contender{"stackyard run + profile", ours},
	)
	p := y.Profile("--service", fmt.Sprint("run", runs))
	fmt.Printf("%d samples, %d truncated, %d lost\n", p.Samples, p.Quality.Truncated, p.Quality.Lost)
}

// An interpreter's frames must be read at once, which costs several times what a native sample does.
func BenchmarkNodeRunner(b *testing.B) {
	b.Run("with interpreters", func(b *testing.B) {
		measureNodeRunner(b, e2e.DebianPython(b)+" "+testprog.Source("programs/busy.py")+" 9999", "gdb -batch -ex 'python while True: pass'",
			"sh -c 'while :; do g++ -O2 -S -o /dev/null "+testprog.Source("programs/ledger.cc")+"; done'")
	})
	b.Run("native", func(b *testing.B) { measureNodeRunner(b, "bzip2", "sha1sum", "b2sum") })
}

func measureNodeRunner(b *testing.B, further ...string) {
	var script strings.Builder
	for _, command := range append(further,
		"xz -0", "gzip", "zstd -9", "lz4 -9", "sha256sum", "md5sum",
		"base64", "od", "tr a b", "sed s/a/b/g",
		"grep -acE '(a|b).*c$'", "wc -w", "awk '{ n += NF }'", "perl -ne 'y/a//'", "bash -c 'while :; do :; done'",
		"dash -c 'while :; do :; done'",
		testprog.Compile(b, "go", "programs/busy.go", "-ldflags=-s -w")+" 99999999",
	) {
		// At a low priority, so that the runner gets its turn as it does on a node that is not overloaded a hundredfold.
		fmt.Fprintf(&script, "for i in $(seq 10); do nice -n 19 %s </dev/urandom >/dev/null & done\n", command)
	}
	y := e2e.NewYard(b)
	_, endpoint := y.Up()
	load := e2e.Start(b, y.Wrapped("sh", "-c", "sleep 2\n"+script.String()+"wait"))
	runner := e2e.Start(b, y.Command("serve", "runner", "--nats", endpoint.Url, "--creds", endpoint.Credentials, "--pid",
		fmt.Sprint(load.Process.Pid)))
	const warmUp, span = 40 * time.Second, time.Minute
	time.Sleep(warmUp)
	first := cpuOf(b, runner.Process.Pid)
	time.Sleep(span)
	used := cpuOf(b, runner.Process.Pid) - first
	p := y.Profile("--since", span.String())
	fmt.Printf(
		"\nserve runner at 19 Hz, 200 processes: %.2f%% of each busy core (%.0f s busy on %d cores), %.2f s in its first %v, peak %d MB; %d samples, %d truncated, %d lost\n",
		100*used.Seconds()/(p.CpuSeconds+p.Quality.UnsampledSeconds), p.CpuSeconds+p.Quality.UnsampledSeconds, runtime.NumCPU(),
		first.Seconds(), warmUp, peakMB(b, runner.Process.Pid),
		p.Samples, p.Quality.Truncated, p.Quality.Lost)
}

// recordedStacks returns a sample's stack for each that the sample log holds.
func recordedStacks(b *testing.B, conn *bus.Conn) (tree *calltree.Builder, stacks []calltree.Node) {
	stream, err := conn.JS.Stream(b.Context(), bus.Profiles.Log(0).Stream())
	check(b, err)
	tree = calltree.NewBuilder(nil)
	for sequence := range stream.CachedInfo().State.LastSeq {
		msg, err := stream.GetMsg(b.Context(), sequence+1)
		check(b, err)
		batch := &wire.SampleBatch{}
		check(b, proto.Unmarshal(msg.Data, batch))
		if batch.Id == "" {
			continue
		}
		graft := tree.Graft(calltree.Tree{CallTree: batch.Tree})
		for _, s := range batch.Series {
			for n, count := range calltree.Counts(s.Counts) {
				for range count {
					stacks = append(stacks, graft.Node(n))
				}
			}
		}
	}
	return tree, stacks
}

func BenchmarkAggregator(b *testing.B) {
	y := e2e.NewYard(b)
	up, endpoint := y.Up()
	conn := e2e.Connect(b, endpoint)
	y.Sample("python", 999, e2e.DebianPython(b), testprog.Source("programs/busy.py"), "30")
	y.Sample("cc1plus", 999, "sh", "-c",
		`for level in 0 1 2 3 s g; do for std in 17 20 23; do for source in "$@"; do g++ -g -O$level -std=c++$std -S -o /dev/null $source; done; done; done`,
		"sh", testprog.Source("programs/ledger.cc"), testprog.Source("corpus/bugs.cc"))
	y.Profile() // which builds the indexes
	tree, stacks := recordedStacks(b, conn)
	random := rand.New(rand.NewPCG(1, 2))
	random.Shuffle(len(stacks), func(i, j int) { stacks[i], stacks[j] = stacks[j], stacks[i] })

	// A batch is five seconds of a node with two busy cores at 19 Hz. These are used in turn.
	const perBatch, nodes = 190, 100
	var bodies []*wire.SampleBatch
	for ; len(stacks) >= perBatch; stacks = stacks[perBatch:] {
		part := calltree.NewBuilder(nil)
		graft := part.Graft(tree.Tree)
		var counter calltree.Counter
		for _, n := range stacks[:perBatch] {
			counter.Add(graft.Node(n), 1)
		}
		bodies = append(bodies, &wire.SampleBatch{Tree: part.CallTree, Series: []*wire.Series{{Counts: counter.Pack()}}})
	}
	send := func(conn *bus.Conn, service string, batches int) {
		begin := time.Now().Add(-65 * time.Minute)
		for i := range batches {
			batch, at := bodies[i%len(bodies)], begin.Add(time.Duration(i/nodes)*5*time.Second).UnixMilli()
			batch.Id, batch.Series[0].First, batch.Series[0].Last = fmt.Sprint(service, i), at, at+5000
			batch.Series[0].Tags = wire.Marshal(&wire.Tags{
				Origin: &events.Origin{Service: service, Node: fmt.Sprint(i % nodes)}, Process: "p", Thread: "p",
				Period: uint64(time.Second / 19),
			})
			_, err := conn.JS.PublishAsync(bus.Partition(0).SampleSubject(), wire.Marshal(batch))
			check(b, err)
			if i%500 == 499 {
				<-conn.JS.PublishAsyncComplete()
			}
		}
		<-conn.JS.PublishAsyncComplete()
	}
	// rate waits until all is folded, and counts a process's CPU time from before.
	rate := func(what string, conn *bus.Conn, batches, pid int, before time.Duration) {
		check(b, conn.Ask(b.Context(), bus.Partition(0).ProfileSubject(), &wire.ProfileQuery{Until: 1}, &wire.ProfilePart{}))
		fmt.Printf("%s: %d samples, %.0f for each CPU-second\n", what, batches*perBatch,
			float64(batches*perBatch)/(cpuOf(b, pid)-before).Seconds())
	}
	fmt.Printf("\n%d recorded samples in a tree of %d calls; a batch has %d bytes\n", len(bodies)*perBatch, tree.Len(), proto.Size(bodies[0]))
	// Here the log is written first, so that only reading and folding it is measured.
	for what, batches := range map[string]int{"the aggregator, each sample once": len(bodies), "the aggregator, six minutes": 72 * nodes} {
		alone := testbus.Start(b)
		send(alone, "s", batches)
		runtime.GC()
		before := cpuOf(b, os.Getpid())
		stop := testbus.Go(b, func(ctx context.Context) error {
			return fold.Run(ctx, aggregator.Service, fold.Config{Bus: alone, Dir: b.TempDir(), Log: testbus.Log})
		})
		rate(what, alone, batches, os.Getpid(), before)
		stop()
	}
	spans := map[string]int{"six minutes": 72 * nodes, "an hour": 720 * nodes}
	for _, service := range []string{"six minutes", "an hour"} {
		before := cpuOf(b, up.Process.Pid)
		send(conn, service, spans[service])
		rate("all of `up`, "+service, conn, spans[service], up.Process.Pid, before)
	}
	// The reports of all those windows must be out of the way.
	watch := y.Watch("--kind", "profile", "--service", "an hour")
	e2e.Eventually(b, "the windows' reports", func() bool { return strings.Count(watch.Stdout.String(), "\n") >= 60 })
	var contenders []contender
	for _, service := range []string{"six minutes", "an hour"} {
		if got := y.Profile("--service", service).Samples; int(got) != spans[service]*perBatch {
			b.Errorf("%s has %d samples", service, got)
		}
		contenders = append(contenders, contender{
			service, func() cost { return measure(b, y.Command("profile", "--service", service), os.DevNull, 0) },
		})
	}
	compare("a top of 100 nodes", 5, contenders...)
	fmt.Printf("%.2f bytes stored for each sample\n", float64(e2e.SizeOf(filepath.Join(y.Dir, "aggregator")))/float64(792*nodes*perBatch))
}
