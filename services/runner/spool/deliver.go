package spool

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/stackyard/stackyard/internal/atomicfile"
	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// maxLoaded bounds the files that are in memory at once, unless one alone is larger.
const maxLoaded = 64 * leastSize

// ErrFilesWait says that the occurrences were delivered, but not all files.
var ErrFilesWait = errors.New("some symbols wait in the spool; their crashes are named when they arrive")

// Deliver hands over what the spool holds now, whoever put it there. An
// occurrence's files go before it, so that a first crash is reported once, with names.
//
// If urgent is not nil, only the occurrences with those IDs are sure to go.
// Others go along unless they would be slow, so that one program's huge binary
// does not hold up another's crash.
func (s *Spool) Deliver(ctx context.Context, conn *bus.Conn, log *slog.Logger, urgent []string) error {
	if s.Empty() {
		return nil
	}
	sealed, err := s.seal()
	if err != nil {
		return err
	}
	files, err := s.waitingFiles(conn, log)
	if err != nil {
		return err
	}
	refusal := s.deliverSealed(ctx, conn, log, sealed, func(_ os.FileInfo, all []*events.Occurrence) (goes, matters bool) {
		isUrgent := urgent == nil || slices.ContainsFunc(all, func(o *events.Occurrence) bool { return slices.Contains(urgent, o.GetId()) })
		return !slices.ContainsFunc(all, func(o *events.Occurrence) bool { return !files.sendFor(ctx, o, isUrgent) }), isUrgent
	})
	if refusal != nil && !errors.Is(refusal, bus.ErrFull) {
		return refusal
	}
	filesErr := files.sendRest(ctx, urgent == nil)
	// Samples come last, and are nobody's urgent business.
	if urgent == nil {
		err = s.DeliverSamples(ctx, conn, log)
	}
	return cmp.Or(refusal, err, filesErr)
}

// judge says whether a sealed file goes now, and whether it is an error if the bus has no room for it.
type judge func(os.FileInfo, []*events.Occurrence) (goes, matters bool)

// deliverSealed goes on with the other services when the bus has no room for one.
func (s *Spool) deliverSealed(ctx context.Context, conn *bus.Conn, log *slog.Logger, sealed []os.FileInfo, judge judge) (refusal error) {
	refused := map[serviceTag]error{}
	for len(sealed) > 0 {
		n := 0
		for size := int64(0); n < len(sealed) && size < maxLoaded; n++ {
			size += max(sealed[n].Size(), leastSize)
		}
		some := sealed[:n]
		sealed = sealed[n:]
		ready, mattering := map[string][]*events.Occurrence{}, []*events.Occurrence{}
		for _, f := range some {
			// Once there is an error to return, a refused service's files need not even be read.
			if refusal != nil && refused[tagIn(f.Name())] != nil {
				continue
			}
			path := s.path(sealedDir, f.Name())
			all, err := s.load(path, log)
			if err != nil {
				return err
			} else if all == nil {
				continue
			}
			goes, matters := judge(f, all)
			if goes {
				ready[path] = all
			}
			if goes && matters {
				mattering = append(mattering, all...)
			}
		}
		if err := s.publish(ctx, conn, ready, refused); err != nil {
			return err
		}
		for service := range byService(mattering) {
			refusal = cmp.Or(refusal, refused[tagOf(service)])
		}
	}
	return refusal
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
	return nil, s.putAside(path, "crash", err, log)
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
				if _, err := conn.Publish(ctx, bus.CrashSubject(service), &wire.CrashBatch{Occurrences: some}); errors.Is(err, bus.ErrFull) {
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
		return write(path, left...)
	}
}
