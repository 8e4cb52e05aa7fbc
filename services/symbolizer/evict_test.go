package symbolizer

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/symfile"
	"github.com/stackyard/stackyard/internal/testbus"
	"github.com/stackyard/stackyard/internal/testprog"
	"github.com/stackyard/stackyard/internal/wire"
)

func (r *rig) subjects() map[string]uint64 {
	info, err := r.files.stream.Info(r.t.Context(), jetstream.WithSubjectFilter(">"))
	check(r.t, err)
	return info.State.Subjects
}

func TestReplicasStoreAFileOnce(t *testing.T) {
	r := newRig(t)
	file, err := symfile.Describe(testprog.Compile(t, "g++", "corpus/twins.cc", "-g", "-pthread"))
	check(t, err)
	var replicas sync.WaitGroup
	for range 4 {
		replicas.Go(func() {
			if err := r.files.put(t.Context(), "twins", func() (symfile.File, error) { return file, nil }); err != nil {
				t.Error(err)
			}
		})
	}
	replicas.Wait()
	if subjects := r.subjects(); len(subjects) != 2 || subjects[infoSubject(file.String())] != 1 {
		t.Errorf("the store holds %v", subjects)
	}
	// NATS's own client reads it, and checks its digest.
	objects, err := r.Bus.JS.ObjectStore(t.Context(), bus.FileBucket)
	check(t, err)
	_, err = objects.GetBytes(t.Context(), file.String())
	check(t, errors.Join(err, r.files.get(t.Context(), file.Name, io.Discard)))
}

func TestOnlyWhatNobodyNeedsIsEvicted(t *testing.T) {
	r := newRig(t)
	crashed, _ := r.program("corpus/twins.cc")
	r.program("corpus/bugs.cc")
	_, err := r.Bus.JS.Publish(t.Context(), chunkSubject("leftover"), nil)
	check(t, err)
	needs := func(ids ...string) bus.Handler {
		return bus.Typed(func(context.Context, *wire.Needed) (*wire.Needed, error) { return &wire.Needed{Ids: ids}, nil })
	}
	testbus.Go(t, func(ctx context.Context) error {
		return r.Bus.ServeAll(ctx, map[string]bus.Handler{bus.Partition(0).NeededSubject(): needs(string(crashed.ID)), bus.Partition(0).SampledSubject(): needs()})
	})
	for _, step := range []struct {
		age      time.Duration
		subjects int
	}{{time.Minute, 5}, {3 * time.Hour, 4}, {3 * 24 * time.Hour, 2}} {
		if check(t, r.files.evict(t.Context(), 1<<30, time.Now().Add(step.age))); len(r.subjects()) != step.subjects {
			t.Errorf("after %v the store holds %v", step.age, r.subjects())
		}
	}
	if held, err := r.files.held(t.Context(), crashed.ID, true); err != nil || !slices.Contains(held, string(crashed.Content)) {
		t.Errorf("of the needed one it holds %v: %v", held, err)
	}
}
