package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/calltree"
	"github.com/stackyard/stackyard/internal/store"
	"github.com/stackyard/stackyard/internal/testprog"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/spool"
)

// storedFormat goes up with any format of the data directory. The archives of earlier ones stay, and must still open.
const storedFormat = 1

func storedPanic(t *testing.T, function, message string) string {
	return writeFile(t, "app.log", fmt.Sprintf("panic: %s\n\ngoroutine 1 [running]:\nmain.%s()\n\t/src/app/main.go:7 +0x25\nmain.main()\n\t/src/app/main.go:20 +0x13\n", message, function))
}

func storedCrash(id, function string) *events.Occurrence {
	return &events.Occurrence{
		Id: id, Time: timestamppb.Now(), Kind: events.Kind_KIND_CRASH, Cause: events.Cause_CAUSE_PANIC, Origin: &events.Origin{Service: "app", Release: "1.0", Node: "node-1"},
		Stacks: []*events.Stack{{Frames: []*events.Frame{{Function: "main." + function, File: "/src/app/main.go", Line: 7}}}},
	}
}

// writeStored makes the archive. It holds no binary, no key, and nothing of the machine.
func writeStored(t *testing.T) {
	y := newYard(t)
	up, endpoint := y.up()
	conn, tree := connect(t, endpoint), calltree.NewBuilder(nil)
	for i, function := range []string{"parse", "parse", "parse", "plan", "store", "flush"} {
		check(t, events.Publish(t.Context(), conn.NATS, storedCrash(fmt.Sprint(i), function)))
		check(t, conn.Settle(t.Context()))
	}
	var counter calltree.Counter
	counter.Add(tree.Call(0, tree.Place(tree.Code("", calltree.JIT, "hot"), 0, 0)), 42)
	now := time.Now().UnixMilli()
	_, err := conn.Publish(t.Context(), bus.Partition(0).SampleSubject(), &wire.SampleBatch{Id: "samples", Tree: tree.CallTree, Series: []*wire.Series{{
		Tags: wire.Marshal(&wire.Tags{Origin: &events.Origin{Service: "app"}, PeriodNanoseconds: 1e7}), Counts: counter.Pack(), First: now, Last: now,
	}}})
	check(t, err)
	y.profile()
	ids := map[string]string{}
	for _, issue := range y.issues() {
		ids[issue.Culprit] = issue.Id
	}
	y.ok("issues", "merge", ids["main.store"], ids["main.flush"])
	y.ok("issues", "resolve", ids["main.plan"])
	y.ok("issues", "helpers", "add", "main.must*")
	up.signal(syscall.SIGTERM)
	up.wait()
	check(t, spool.New(filepath.Join(y.dir, "spool", "embedded")).AddEach([]*events.Occurrence{storedCrash("spooled", "parse")}))
	check(t, os.MkdirAll(filepath.Dir(testprog.StoredArchive(storedFormat)), 0o755))
	testprog.Run(t, y.dir, "tar", "-czf", testprog.StoredArchive(storedFormat), "--owner=0", "--group=0", "--numeric-owner", "bus", "reporter", "aggregator", "symbolizer", "spool")
}

// Samples expire, so the aggregator's own test reads those.
func TestStoredDataOpens(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat(testprog.StoredArchive(storedFormat)); errors.Is(err, fs.ErrNotExist) {
		writeStored(t)
		t.Fatal("the archive of this format was missing, and has been made; commit it")
	}
	for format := 1; format <= storedFormat; format++ {
		y := newYard(t)
		y.dir = testprog.Stored(t, format)
		y.ok("ingest", "--service", "app", "--release", "2.0", storedPanic(t, "plan", "again"))
		got, listed := map[string]string{}, y.do("issues", "list", "--json")
		for _, issue := range parseLines[events.Issue](t, listed.stdout) {
			got[issue.Culprit] = fmt.Sprint(issue.State.Token(), " ", issue.Count, " ", len(issue.MergedIds))
		}
		want := map[string]string{"main.parse": "open 4 0", "main.plan": "open 2 0", "main.flush": "open 2 1"}
		if strings.Contains(listed.stderr, "1 events older than 90 days") {
			want["main.parse"] = "open 3 0" // the spooled one was read, and has aged with the archive
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("format %d:\n%s", format, diff)
		}
		wantText(t, y.ok("issues", "helpers", "list"), "main.must*")
		y.ok("status")
	}
}

func TestANewerStoreIsRefusedAndKept(t *testing.T) {
	t.Parallel()
	for _, service := range []string{"reporter", "aggregator"} {
		y := newYard(t)
		dir := filepath.Join(y.dir, service, "0")
		db, err := store.Open(dir, 99, slog.New(slog.DiscardHandler))
		check(t, err)
		check(t, db.Close())
		for range 2 {
			if r := y.do("status"); r.status != 1 || !strings.Contains(r.stderr, "format 99") {
				t.Errorf("%s: %+v", service, r)
			}
		}
	}
}
