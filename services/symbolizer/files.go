package symbolizer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/stackyard/stackyard/internal/binary/elffile"
	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/client/upload"
	"github.com/stackyard/stackyard/internal/symbols/sources"
	"github.com/stackyard/stackyard/internal/symbols/symfile"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	announcePeriod = 10 * time.Minute
	// maxRemembered bounds each of a fileStore's caches.
	maxRemembered = 4096
)

// fileStore is the object store of binaries and debug files. Only a better copy replaces a file: see offers.go.
type fileStore struct {
	Config
	stream    jetstream.Stream
	catalogue *catalogue

	looking singleflight.Group

	listings  *lru.Cache[elffile.ID, datedListing]
	announced *lru.Cache[symfile.Name, time.Time]
	// checked has the digests of the copies in the cache that were read in full.
	checked *lru.Cache[symfile.Name, string]
	// damages has how much is wrong with each copy, by its digest, that has been compared with another.
	damages *lru.Cache[string, int]

	mu sync.Mutex
	// changes counts stored files, so that a listing made meanwhile is not kept.
	changes int
	// owners has a channel, closed when it is done, for each file being stored.
	owners map[symfile.Name]chan struct{}
}

func openFileStore(ctx context.Context, config Config, catalogue *catalogue) (*fileStore, error) {
	stream, err := config.Bus.JS.Stream(ctx, bus.FileStream)
	return &fileStore{
		Config:    config,
		stream:    stream,
		catalogue: catalogue,
		listings:  newCache[elffile.ID, datedListing](maxRemembered),
		announced: newCache[symfile.Name, time.Time](maxRemembered),
		checked:   newCache[symfile.Name, string](maxRemembered),
		damages:   newCache[string, int](maxRemembered),
		owners:    map[symfile.Name]chan struct{}{},
	}, err
}

func newCache[K comparable, V any](size int) *lru.Cache[K, V] {
	cache, _ := lru.New[K, V](size) // only a size below 1 is refused
	return cache
}

// local returns a sound copy of a stored file on this machine. A file that is
// damaged on the bus is removed from there, so that it can be offered again.
func (s *fileStore) local(ctx context.Context, name symfile.Name) (symfile.File, error) {
	info, err := s.cachedInfo(ctx, name.String())
	if info == nil || err != nil {
		return symfile.File{}, cmp.Or(err, fmt.Errorf("%s is not stored", name))
	}
	f, cached := s.Cache.File(name)
	if cached && !s.hasDigest(f, info.Digest) {
		if name.Content != sources.Content {
			s.Cache.DropIndexes(name.ID)
		}
		cached = false
	}
	if !cached {
		f, err = s.Cache.Add(name, func(w io.Writer) error { return s.get(ctx, info, w) })
	}
	if errors.Is(err, errDamagedFile) {
		s.Log.Warn("a stored file is damaged, and is removed; `stackyard symbols upload` brings it back", "file", info.Description)
		err = errors.Join(err, s.remove(ctx, info))
		s.forget(name.ID)
	}
	if err != nil {
		return f, err
	}
	s.checked.Add(name, info.Digest)
	if n := replacementsOf(info); n > 0 {
		f.Stamp = strconv.Itoa(n) // so that it has an index of its own
	}
	return f, nil
}

func (s *fileStore) hasDigest(f symfile.File, digest string) bool {
	if checked, _ := s.checked.Get(f.Name); checked == digest {
		return true
	}
	found, err := upload.Digest(f.Path)
	return err == nil && found == digest
}

// own waits until nobody else here is storing a name, so that a file which a thousand nodes offer is sent once.
func (s *fileStore) own(ctx context.Context, name symfile.Name) (release func(), err error) {
	for {
		s.mu.Lock()
		other, taken := s.owners[name]
		if !taken {
			s.owners[name] = make(chan struct{})
		}
		s.mu.Unlock()
		if !taken {
			break
		}
		select {
		case <-other:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return func() {
		s.forget(name.ID)
		s.mu.Lock()
		defer s.mu.Unlock()
		close(s.owners[name])
		delete(s.owners, name)
	}, nil
}

// store stores what obtain returns, unless the name is held, and tells the reporter. It returns the file that was held, or nil.
func (s *fileStore) store(
	ctx context.Context, name symfile.Name, shownPath string, obtain func() (symfile.File, error),
) (*jetstream.ObjectInfo, error) {
	release, err := s.own(ctx, name)
	if err != nil {
		return nil, err
	}
	held, _, err := s.info(ctx, name.String())
	if held == nil && err == nil {
		var file symfile.File
		if file, err = obtain(); err == nil {
			err = s.put(ctx, file, shownPath, nil)
		}
	}
	release()
	if err != nil {
		return nil, err
	}
	// Also if it was held: whoever stored it may have died before this step. But each of a fleet's nodes offers it daily.
	if announced, _ := s.announced.Get(name); held != nil && s.Bus.Fleet && time.Since(announced) < announcePeriod {
		return held, nil
	}
	if err := s.announce(ctx, &wire.StoredFile{Id: string(name.ID), Content: string(name.Content)}); err != nil {
		return nil, err
	}
	s.announced.Add(name, time.Now())
	return held, nil
}

func (s *fileStore) announce(ctx context.Context, file *wire.StoredFile) error {
	var group errgroup.Group
	for _, p := range s.Bus.Partitions {
		group.Go(func() error {
			_, err := s.Bus.Publish(ctx, p.LogSubject(), &wire.LogEntry{StoredFile: file})
			return err
		})
	}
	return group.Wait()
}

// list answers with the modules that have files.
func (s *fileStore) list(ctx context.Context, request *wire.PageRequest) (*wire.ModulePage, error) {
	if request.GetProbe() {
		return &wire.ModulePage{}, nil
	}
	objects, err := s.all(ctx)
	if err != nil {
		return nil, err
	}
	byID := map[string]*events.ModuleSymbols{}
	for _, object := range objects {
		id, content, _ := strings.Cut(object.Name, ".")
		if id <= request.GetAfter() {
			continue
		}
		if byID[id] == nil {
			byID[id] = &events.ModuleSymbols{Id: id, BuildId: elffile.ID(id).BuildID()}
		}
		m := byID[id]
		m.Files = append(m.Files, &events.SymbolFile{ModuleId: id, Content: content, Path: object.Description, Size: object.Size})
		if symfile.Content(content) != sources.Content {
			m.Symbols = max(m.Symbols, symfile.Content(content).Level())
		}
		if m.Name == "" || symfile.Content(content).HasCode() {
			m.Name = filepath.Base(object.Description)
		}
	}
	page := &wire.ModulePage{}
	var size wire.PageSize
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		if page.More = !size.Admit(byID[id]); page.More {
			break
		}
		page.Modules = append(page.Modules, byID[id])
	}
	return page, nil
}
