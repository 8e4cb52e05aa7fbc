package symbolizer

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/symfile"
	"github.com/stackyard/stackyard/internal/wire"
)

const (
	roomPeriod = time.Minute
	// Eviction begins at crowded hundredths of the store, and ends at roomy.
	crowded, roomy = 80, 70
	// minFileAge spares a file whose first crash or sample is on its way. It is over the day for which a runner takes a file to be held.
	minFileAge = 48 * time.Hour
	// searchPause is the rest after a search, which reads all issues and call trees.
	searchPause = 30 * time.Minute
)

// keepRoom evicts from a store that fills up. Replicas that do so at once choose the same files.
func (s *fileStore) keepRoom(ctx context.Context) error {
	for pause := roomPeriod; bus.Sleep(ctx, pause) == nil; {
		stream, err := s.Bus.JS.Stream(ctx, bus.FileStream)
		if pause = roomPeriod; err != nil {
			continue
		}
		if used, limit := int64(stream.CachedInfo().State.Bytes), stream.CachedInfo().Config.MaxBytes; limit > 0 && used > limit/100*crowded {
			if pause, err = searchPause, s.evict(ctx, used-limit/100*roomy, time.Now()); err != nil && ctx.Err() == nil {
				s.Log.Warn("the store of files is nearly full, and nothing can be evicted now", "error", err)
			}
		}
	}
	return nil
}

// evict removes leftovers, and then the oldest modules that no kept profile and no unresolved issue needs.
// Files that belong to no one binary, such as dwz's, stay.
func (s *fileStore) evict(ctx context.Context, excess int64, now time.Time) error {
	objects, err := s.all(ctx)
	if err != nil {
		return err
	}
	if err := s.removeLeftovers(ctx, now); err != nil {
		return err
	}
	needed, err := s.needed(ctx)
	if err != nil {
		return err
	}
	slices.SortFunc(objects, func(a, b *jetstream.ObjectInfo) int { return a.ModTime.Compare(b.ModTime) })
	filesOf := map[string][]*jetstream.ObjectInfo{}
	for _, object := range objects {
		id, _, _ := strings.Cut(object.Name, ".")
		filesOf[id], needed[id] = append(filesOf[id], object), needed[id] || now.Sub(object.ModTime) < minFileAge
	}
	for _, object := range objects {
		id, content, _ := strings.Cut(object.Name, ".")
		if excess <= 0 || needed[id] || !symfile.Content(content).HasCode() {
			continue
		}
		for _, file := range filesOf[id] {
			if err := s.remove(ctx, file); err != nil {
				return err
			}
			excess -= int64(file.Size)
		}
		delete(filesOf, id)
	}
	return nil
}

// needed fails unless all partitions answer.
func (s *fileStore) needed(ctx context.Context) (map[string]bool, error) {
	ids := map[string]bool{}
	for _, p := range s.Bus.Partitions {
		for _, subject := range []string{p.NeededSubject(), p.SampledSubject()} {
			answer := &wire.Needed{}
			if err := s.Bus.Ask(ctx, subject, &wire.Needed{}, answer); err != nil {
				return nil, err
			}
			for _, id := range answer.GetIds() {
				ids[id] = true
			}
		}
	}
	return ids, nil
}

// remove tells the reporter first, so that it never waits for names from a file that is gone.
func (s *fileStore) remove(ctx context.Context, file *jetstream.ObjectInfo) error {
	id, content, _ := strings.Cut(file.Name, ".")
	if err := s.announce(ctx, &wire.StoredFile{Id: id, Content: content, Evicted: true}); err != nil {
		return err
	}
	if err := s.purge(ctx, infoSubject(file.Name)); err != nil {
		return err
	}
	evicted.Inc()
	s.Log.Info("a file is evicted", "file", file.Description, "id", id)
	return s.purge(ctx, chunkSubject(file.NUID))
}

// removeLeftovers purges the chunks of uploads whose replica was killed.
func (s *fileStore) removeLeftovers(ctx context.Context, now time.Time) error {
	stream, err := s.Bus.JS.Stream(ctx, bus.FileStream)
	if err != nil {
		return err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(chunkSubject("*")))
	if err != nil {
		return err
	}
	// Chunks are listed first, so that none belongs to a file that came after the list of files.
	objects, err := s.all(ctx)
	if err != nil {
		return err
	}
	subjects := info.State.Subjects
	for _, object := range objects {
		delete(subjects, chunkSubject(object.NUID))
	}
	for subject := range subjects {
		last, err := stream.GetLastMsgForSubject(ctx, subject)
		if err == nil && now.Sub(last.Time) > 2*transferTimeout {
			err = s.purge(ctx, subject)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
