package spool

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/symfile"
	"github.com/stackyard/stackyard/internal/testbus"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

func addFor(s *Spool, service, id string) error {
	return s.AddEach([]*events.Occurrence{{
		Id: id, Count: 1, Time: timestamppb.Now(), Kind: events.Kind_KIND_CRASH, Origin: &events.Origin{Service: service},
		Stacks: []*events.Stack{{Frames: []*events.Frame{{ModuleId: service}}}},
	}})
}

func TestNoServiceFillsTheSpool(t *testing.T) {
	s := New(t.TempDir())
	s.eventLimit = 16 * leastSize
	for i, want := range []int{8, 4, 2} {
		kept := 0
		for kept < 20 && !errors.Is(addFor(s, string(rune('a'+i)), rand.Text()), ErrNoRoom) {
			kept++
		}
		if kept != want {
			t.Errorf("service %d keeps %d files, not %d", i, kept, want)
		}
	}
	huge := filepath.Join(t.TempDir(), "sparse")
	check(t, errors.Join(os.WriteFile(huge, nil, 0o600), os.Truncate(huge, maxFileBytes/2+1)))
	if err := s.AddFile("a", "m", symfile.Name{ID: "m", Content: symfile.Binary}, "sparse", func() (io.ReadCloser, error) { return os.Open(huge) }); !errors.Is(err, ErrNoRoom) {
		t.Errorf("a file of half the spool: %v", err)
	}
}

func limit(t *testing.T, conn *bus.Conn, subject string, change func(*jetstream.StreamConfig)) {
	name, err := conn.JS.StreamNameBySubject(t.Context(), subject)
	check(t, err)
	stream, err := conn.JS.Stream(t.Context(), name)
	check(t, err)
	config := stream.CachedInfo().Config
	change(&config)
	_, err = conn.JS.UpdateStream(t.Context(), config)
	check(t, err)
}

func TestRefusalHoldsBackOnlyItsOwn(t *testing.T) {
	conn, s := testbus.Start(t), New(t.TempDir())
	limit(t, conn, bus.CrashSubject("noisy"), func(c *jetstream.StreamConfig) { c.MaxMsgsPerSubject = 1 })
	limit(t, conn, bus.Profiles.Log(0).Subject(), func(c *jetstream.StreamConfig) { c.MaxMsgs = 1 })
	addSamples := func() {
		check(t, s.AddSamples(&wire.SampleBatch{Id: rand.Text(), Series: []*wire.Series{{Tags: wire.Marshal(&wire.Tags{Origin: &events.Origin{}})}}}))
	}
	addSamples()
	check(t, addFor(s, "noisy", "first"))
	check(t, s.Deliver(t.Context(), conn, testbus.Log, nil))

	addSamples()
	check(t, addFor(s, "calm", "beside samples"))
	if err := s.Deliver(t.Context(), conn, testbus.Log, nil); !errors.Is(err, ErrSamplesWait) || published(t, conn)["beside samples"] != 1 {
		t.Errorf("with a full log of samples: %v", err)
	}

	for range 2 * maxLoaded / leastSize {
		check(t, addFor(s, "noisy", rand.Text()))
	}
	check(t, addFor(s, "quiet", "beside crashes"))
	if err := s.DeliverCrashes(t.Context(), conn, testbus.Log, time.Time{}); !errors.Is(err, bus.ErrFull) || len(published(t, conn)) != 3 {
		t.Errorf("with a refused service: %v, %v", err, published(t, conn))
	}
	check(t, addFor(s, "another", "urgent"))
	check(t, s.Deliver(t.Context(), conn, testbus.Log, []string{"urgent"}))

	limit(t, conn, bus.CrashSubject("noisy"), func(c *jetstream.StreamConfig) { c.MaxMsgsPerSubject = 100 })
	check(t, s.DeliverCrashes(t.Context(), conn, testbus.Log, time.Time{}))
	if n := len(published(t, conn)); n != 4+2*maxLoaded/leastSize {
		t.Errorf("%d have arrived in the end", n)
	}
}

func TestCrashWaitsForItsFilesOnlySoLong(t *testing.T) {
	conn, s := testbus.Start(t), New(t.TempDir())
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader([]byte("x"))), nil }
	check(t, s.AddFile("slow", "slow", symfile.Name{ID: "slow", Content: symfile.Binary}, "slow", open))
	check(t, errors.Join(addFor(s, "slow", "with a file"), addFor(s, "quick", "without")))
	check(t, s.DeliverCrashes(t.Context(), conn, testbus.Log, time.Now().Add(time.Hour)))
	if got := published(t, conn); len(got) != 1 || got["without"] != 1 {
		t.Error(got)
	}
	waiting, _ := filepath.Glob(s.path(sealedDir, "*"))
	check(t, os.Chtimes(waiting[0], time.Time{}, time.Now().Add(-2*filePatience)))
	if check(t, s.DeliverCrashes(t.Context(), conn, testbus.Log, time.Time{})); len(published(t, conn)) != 2 {
		t.Error(published(t, conn))
	}
}

func TestDamagedFilesAreBoundedAndCounted(t *testing.T) {
	s := New(t.TempDir())
	check(t, os.MkdirAll(s.path(sealedDir), 0o700))
	for range maxDamaged + 5 {
		check(t, os.WriteFile(s.path(sealedDir, rand.Text()), []byte("torn"), 0o600))
	}
	check(t, s.DeliverCrashes(t.Context(), testbus.Start(t), testbus.Log, time.Time{}))
	kept, _ := filepath.Glob(s.path(damagedPrefix + "*"))
	if n := s.Damaged(); len(kept) != maxDamaged || n != maxDamaged+5 {
		t.Errorf("%d are kept of %d", len(kept), n)
	}
}
