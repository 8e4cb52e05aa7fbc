package spool

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/stackyard/stackyard/internal/atomicfile"
	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/elffile"
	"github.com/stackyard/stackyard/internal/symfile"
	"github.com/stackyard/stackyard/internal/upload"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// maxLoaded bounds the occurrences that are in memory at once.
const maxLoaded = 64

// Deliver hands over all that the spool holds now, whoever put it there. Files
// go first, so that a first crash is reported once, with names.
func (s *Spool) Deliver(ctx context.Context, conn *bus.Conn, log *slog.Logger) error {
	if s.Empty() {
		return nil
	}
	lock, err := atomicfile.Lock(ctx, s.path(deliveryLock))
	if err != nil {
		return err
	}
	defer lock.Close()
	sealed, err := s.seal()
	if err != nil {
		return err
	}
	if err := s.sendFiles(ctx, conn, log); ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		log.Warn("some symbols wait in the spool; their crashes are named when they arrive", "error", err)
	}
	for some := range slices.Chunk(sealed, maxLoaded) {
		if err := s.publish(ctx, conn, some, log); err != nil {
			return err
		}
	}
	return nil
}

// seal closes the open occurrences to repeats, and returns all sealed ones, oldest first.
func (s *Spool) seal() ([]os.FileInfo, error) {
	lock, err := s.lockEdits()
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	open, err := atomicfile.List(s.path(openDir))
	err = errors.Join(err, os.MkdirAll(s.path(sealedDir), 0o700))
	for _, f := range open {
		err = errors.Join(err, os.Rename(s.path(openDir, f.Name()), s.path(sealedDir, rand.Text())))
	}
	sealed, listErr := atomicfile.List(s.path(sealedDir))
	slices.SortFunc(sealed, func(a, b os.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	return sealed, errors.Join(err, listErr)
}

func (s *Spool) publish(ctx context.Context, conn *bus.Conn, files []os.FileInfo, log *slog.Logger) error {
	byService := map[string][]*events.Occurrence{}
	var published []string
	for _, f := range files {
		path := s.path(sealedDir, f.Name())
		switch o, err := readOccurrence(path); {
		case errors.Is(err, errNewerFormat):
			log.Warn("a spooled crash is left where it is", "file", path, "error", err)
		case err != nil:
			aside := s.path("damaged-" + f.Name())
			log.Warn("a spooled crash cannot be read, and is put aside", "file", aside, "error", errors.Join(err, os.Rename(path, aside)))
		default:
			service := o.GetOrigin().GetService()
			byService[service], published = append(byService[service], o), append(published, path)
		}
	}
	for service, all := range byService {
		for _, some := range wire.Batches(all) {
			if _, err := conn.Publish(ctx, bus.CrashSubject(service), &wire.CrashBatch{Occurrences: some}); err != nil {
				return err
			}
		}
	}
	var err error
	for _, path := range published {
		err = errors.Join(err, os.Remove(path))
	}
	return err
}

func (s *Spool) sendFiles(ctx context.Context, conn *bus.Conn, log *slog.Logger) error {
	files, err := atomicfile.List(s.path(filesDir))
	if err != nil || len(files) == 0 {
		return err
	}
	s.forgetSent()
	for _, f := range files {
		name, shown, _ := strings.Cut(f.Name(), "@")
		id, content, _ := strings.Cut(name, ".")
		baseName, _ := url.PathUnescape(shown)
		file := symfile.File{Name: symfile.Name{ID: elffile.ID(id), Content: symfile.Content(content)}, Path: s.path(filesDir, f.Name())}
		_, err := upload.Offer(ctx, conn, file, cmp.Or(baseName, shown), nil)
		if errors.Is(err, upload.ErrRefused) {
			log.Warn("a file is not stored", "file", shown, "error", err)
			err = nil
		} else if err == nil {
			err = atomicfile.Write(s.path(sentDir, name), func(*os.File) error { return nil })
		}
		if err == nil {
			err = os.Remove(file.Path)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", shown, err)
		}
	}
	return nil
}

func (s *Spool) forgetSent() {
	marks, _ := atomicfile.List(s.path(sentDir)) // an old mark is only clutter
	for _, mark := range marks {
		if time.Since(mark.ModTime()) > sentPeriod {
			_ = os.Remove(s.path(sentDir, mark.Name()))
		}
	}
}
