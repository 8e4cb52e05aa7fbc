package spool

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/elffile"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// These are the parts of Deliver, for a runner that stays. They may run side by side, so that none holds up another.

// filePatience is how long a crash waits for its files. It then goes without, and is named when they arrive.
const filePatience = 10 * time.Second

// DeliverCrashes sends no files. connected is since when those could have been sent.
func (s *Spool) DeliverCrashes(ctx context.Context, conn *bus.Conn, log *slog.Logger, connected time.Time) error {
	if s.size(openDir)+s.size(sealedDir) == 0 {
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
	awaits := func(o *events.Occurrence) bool {
		return slices.ContainsFunc(wire.UsedModules(o), func(id elffile.ID) bool { return files.waiting[moduleTag(id)] != nil })
	}
	return s.deliverSealed(ctx, conn, log, sealed, func(f os.FileInfo, all []*events.Occurrence) (goes, matters bool) {
		return min(time.Since(f.ModTime()), time.Since(connected)) > filePatience || !slices.ContainsFunc(all, awaits), true
	})
}

// DeliverFiles sends either the large ones or the others, the smallest first.
func (s *Spool) DeliverFiles(ctx context.Context, conn *bus.Conn, log *slog.Logger, large bool) (failure error) {
	files, err := s.waitingFiles(conn, log)
	if err != nil {
		return err
	}
	all := slices.Concat(slices.Collect(maps.Values(files.waiting))...)
	slices.SortFunc(all, func(a, b os.FileInfo) int { return cmp.Compare(a.Size(), b.Size()) })
	for _, f := range all {
		if f.Size() > quickFile == large && ctx.Err() == nil {
			// One that is gone was sent by someone else.
			if err := files.send(ctx, f.Name()); !errors.Is(err, fs.ErrNotExist) {
				failure = cmp.Or(failure, err)
			}
		}
	}
	return failure
}
