package spool

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"slices"

	"github.com/stackyard/stackyard/internal/atomicfile"
	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// maxLoaded bounds the files that are in memory at once.
const maxLoaded = 64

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
	for some := range slices.Chunk(sealed, maxLoaded) {
		ready := map[string][]*events.Occurrence{}
		for _, f := range some {
			path := s.path(sealedDir, f.Name())
			all, err := s.load(path, log)
			if err != nil {
				return err
			}
			isUrgent := urgent == nil || slices.ContainsFunc(all, func(o *events.Occurrence) bool { return slices.Contains(urgent, o.GetId()) })
			if all != nil && !slices.ContainsFunc(all, func(o *events.Occurrence) bool { return !files.sendFor(ctx, o, isUrgent) }) {
				ready[path] = all
			}
		}
		if err := s.publish(ctx, conn, ready); err != nil {
			return err
		}
	}
	filesErr := files.sendRest(ctx, urgent == nil)
	// Samples come last, and are nobody's urgent business.
	if urgent == nil {
		err = s.deliverSamples(ctx, conn, log)
	}
	return cmp.Or(err, filesErr)
}

// seal closes the open occurrences to repeats, and returns all sealed ones, oldest first.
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
	return sealed, errors.Join(err, listErr)
}

func (s *Spool) sealOne(path string) error {
	if err := os.MkdirAll(s.path(sealedDir), 0o700); err != nil {
		return err
	}
	return os.Rename(path, s.path(sealedDir, rand.Text()))
}

// load returns nil for a file that is delivered already, or that cannot be.
func (s *Spool) load(path string, log *slog.Logger) ([]*events.Occurrence, error) {
	all, err := readOccurrences(path)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return all, nil
	}
	return nil, s.putAside(path, "crash", err, log)
}

// putAside keeps a file that cannot be delivered from blocking the others. It fails for one that may yet be read.
func (s *Spool) putAside(path, what string, why error, log *slog.Logger) error {
	if _, unreadable := errors.AsType[*fs.PathError](why); unreadable {
		return why
	}
	if errors.Is(why, errNewerFormat) {
		log.Warn("a spooled "+what+" is left where it is", "file", path, "error", why)
		return nil
	}
	aside := s.path("damaged-" + rand.Text())
	log.Warn("a spooled "+what+" is damaged, and is put aside uncounted", "file", aside, "error", errors.Join(why, os.Rename(path, aside)))
	return nil
}

// publish takes occurrences by their paths.
func (s *Spool) publish(ctx context.Context, conn *bus.Conn, ready map[string][]*events.Occurrence) error {
	// The lock only spares duplicates, which would count once anyway.
	if lock, err := s.lockBriefly(deliveryLock); err == nil {
		defer lock.Close()
	}
	byService := map[string][]*events.Occurrence{}
	for path, all := range ready {
		if _, err := os.Stat(path); err != nil {
			continue
		}
		for _, o := range all {
			byService[o.GetOrigin().GetService()] = append(byService[o.GetOrigin().GetService()], o)
		}
	}
	for service, all := range byService {
		slices.SortStableFunc(all, func(a, b *events.Occurrence) int { return a.GetTime().AsTime().Compare(b.GetTime().AsTime()) })
		for _, some := range wire.Batches(all) {
			if _, err := conn.Publish(ctx, bus.CrashSubject(service), &wire.CrashBatch{Occurrences: some}); err != nil {
				return err
			}
		}
	}
	for path := range ready {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
