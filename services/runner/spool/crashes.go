package spool

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"iter"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/fileio/atomicfile"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// maxLoaded bounds the files that are in memory at once, unless one alone is larger.
const maxLoaded = 64 * leastSize

// crashPolicy is what differs between the engine's ways of sending crashes.
type crashPolicy struct {
	// awaits says whether a file of crashes stays back for a binary that they need.
	awaits func(crashes os.FileInfo, binary waitingFile) bool
	// matters says whether it is an error if the bus has no room for a crash.
	matters func(*events.Occurrence) bool
}

func (e *Engine) sendCrashes(ctx context.Context, policy crashPolicy) error {
	return e.eachSpool(func(s *Spool) error {
		if s.size(openDir)+s.size(sealedDir) == 0 {
			return nil
		}
		sealed, err := s.seal()
		if err != nil {
			return err
		}
		return e.sendSealed(ctx, s, sealed, policy)
	})
}

// sendSealed goes on with the other services when the bus has no room for one.
func (e *Engine) sendSealed(ctx context.Context, s *Spool, sealed []os.FileInfo, policy crashPolicy) (refusal error) {
	// They are listed after the sealing, so that none is missed that a sealed crash needs.
	binaries, err := e.waitingFiles()
	if err != nil {
		return err
	}
	refused := map[serviceTag]error{}
	for group := range inGroups(sealed) {
		ready := map[string][]*events.Occurrence{}
		var mattering []*events.Occurrence
		for _, f := range group {
			// Once there is an error to return, a refused service's files need not even be read.
			if refusal != nil && refused[tagIn(f.Name())] != nil {
				continue
			}
			path := s.path(sealedDir, f.Name())
			all, err := s.load(path, e.Log)
			if err != nil {
				return err
			}
			needed := moduleTags(all)
			if all == nil || slices.ContainsFunc(binaries, func(b waitingFile) bool { return needed[b.module] && policy.awaits(f, b) }) {
				continue
			}
			ready[path] = all
			if slices.ContainsFunc(all, policy.matters) {
				mattering = append(mattering, all...)
			}
		}
		if err := s.publish(ctx, e.Conn, ready, refused); err != nil {
			return err
		}
		for service := range byService(mattering) {
			refusal = cmp.Or(refusal, refused[tagOf(service)])
		}
	}
	return refusal
}

// inGroups yields as many files at a time as may be in memory at once.
func inGroups(files []os.FileInfo) iter.Seq[[]os.FileInfo] {
	return func(yield func([]os.FileInfo) bool) {
		for len(files) > 0 {
			n := 0
			for size := int64(0); n < len(files) && size < maxLoaded; n++ {
				size += max(files[n].Size(), leastSize)
			}
			if !yield(files[:n]) {
				return
			}
			files = files[n:]
		}
	}
}

// seal closes the open occurrences to repeats, and returns all sealed ones: each service's oldest, then each one's second, and so on.
func (s *Spool) seal() ([]os.FileInfo, error) {
	lock, err := s.lockBriefly(editLock)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	open, err := atomicfile.List(s.path(openDir))
	for _, f := range open {
		err = errors.Join(err, s.sealOne(s.path(openDir, f.Name())))
	}
	sealed, listErr := atomicfile.List(s.path(sealedDir))
	slices.SortFunc(sealed, func(a, b os.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	turns, counts := map[string]int{}, map[serviceTag]int{}
	for _, f := range sealed {
		counts[tagIn(f.Name())]++
		turns[f.Name()] = counts[tagIn(f.Name())]
	}
	slices.SortStableFunc(sealed, func(a, b os.FileInfo) int { return turns[a.Name()] - turns[b.Name()] })
	return sealed, errors.Join(err, listErr)
}

func (s *Spool) sealOne(path string) error {
	if err := os.MkdirAll(s.path(sealedDir), 0o700); err != nil {
		return err
	}
	return os.Rename(path, s.path(sealedDir, tagIn(filepath.Base(path)).mark(rand.Text())))
}

// load returns nil for a file that is delivered already, or that cannot be.
func (s *Spool) load(path string, log *slog.Logger) ([]*events.Occurrence, error) {
	all, err := readOccurrences(path)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return all, nil
	}
	return nil, s.putAside(path, crashesMagic, err, log)
}

// publish takes occurrences by their paths. It adds the services that the bus has no room for to refused, and leaves their files.
func (s *Spool) publish(ctx context.Context, conn *bus.Conn, ready map[string][]*events.Occurrence, refused map[serviceTag]error) error {
	// The lock only spares duplicates, which would count once anyway.
	if lock, err := s.lockBriefly(deliveryLock); err == nil {
		defer lock.Close()
	}
	var waiting []*events.Occurrence
	for path, all := range ready {
		if _, err := os.Stat(path); err == nil {
			waiting = append(waiting, all...)
		}
	}
	unsent := map[*events.Occurrence]bool{}
	for service, all := range byService(waiting) {
		slices.SortStableFunc(all, func(a, b *events.Occurrence) int { return a.GetTime().AsTime().Compare(b.GetTime().AsTime()) })
		tag := tagOf(service)
		for _, some := range wire.Batches(all) {
			if refused[tag] == nil {
				batch := &nats.Msg{Subject: bus.CrashSubject(service), Data: wire.MarshalCrashes(some)}
				if _, err := conn.PublishMsg(ctx, batch); errors.Is(err, bus.ErrFull) {
					refused[tag] = err
				} else if err != nil {
					return err
				}
			}
			for _, o := range some {
				unsent[o] = refused[tag] != nil
			}
		}
	}
	for path, all := range ready {
		if err := settle(path, all, unsent); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// settle leaves in a file only what is unsent. Else one that is larger than the bus's room would be begun again for ever.
func settle(path string, all []*events.Occurrence, unsent map[*events.Occurrence]bool) error {
	switch left := slices.DeleteFunc(slices.Clone(all), func(o *events.Occurrence) bool { return !unsent[o] }); len(left) {
	case 0:
		return os.Remove(path)
	case len(all):
		return nil
	default:
		return writeFile(path, encodeOccurrences(left))
	}
}
