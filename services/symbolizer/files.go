package symbolizer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/elffile"
	"github.com/stackyard/stackyard/internal/symcache"
	"github.com/stackyard/stackyard/internal/symfile"
	"github.com/stackyard/stackyard/internal/upload"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	// listingAge is how long another replica's upload may go unnoticed. The
	// reporter has a stack revised if that matters.
	listingAge     = time.Second
	maxListings    = 4096
	announcePeriod = 10 * time.Minute
	chunkTimeout   = 15 * time.Second
)

// fileStore is the object store of binaries and debug files. Nothing in it is overwritten.
type fileStore struct {
	Config
	stream jetstream.Stream

	looking singleflight.Group

	mu        sync.Mutex
	listings  map[elffile.ID]listing
	announced map[symfile.Name]time.Time
	// changes counts stored files, so that a listing made meanwhile is not kept.
	changes int
	// owners has a channel, closed when it is done, for each file being stored.
	owners map[symfile.Name]chan struct{}
}

type listing struct {
	contents []string
	made     time.Time
}

func openFileStore(ctx context.Context, config Config) (*fileStore, error) {
	stream, err := config.Bus.JS.Stream(ctx, bus.FileStream)
	return &fileStore{Config: config, stream: stream, listings: map[elffile.ID]listing{}, announced: map[symfile.Name]time.Time{}, owners: map[symfile.Name]chan struct{}{}}, err
}

// listed returns what held last did, if that is recent.
func (s *fileStore) listed(id elffile.ID) (contents []string, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.listings[id].contents, time.Since(s.listings[id].made) < listingAge
}

// held returns the contents stored under an ID. With fresh, it does not trust an earlier answer.
func (s *fileStore) held(ctx context.Context, id elffile.ID, fresh bool) ([]string, error) {
	if fresh {
		return s.look(ctx, id)
	} else if contents, known := s.listed(id); known {
		return contents, nil
	}
	// When a listing runs out, all messages that are under way want it at once.
	contents, err, _ := s.looking.Do(string(id), func() (any, error) { return s.look(context.WithoutCancel(ctx), id) })
	return contents.([]string), err
}

func (s *fileStore) look(ctx context.Context, id elffile.ID) ([]string, error) {
	s.mu.Lock()
	changes := s.changes
	s.mu.Unlock()
	found := listing{made: time.Now()}
	for _, content := range symfile.Contents {
		if info, _, err := s.info(ctx, symfile.Name{ID: id, Content: content}.String()); err != nil {
			return nil, err
		} else if info != nil {
			found.contents = append(found.contents, string(content))
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.listings) == maxListings {
		clear(s.listings)
	}
	if changes == s.changes {
		s.listings[id] = found
	}
	return found.contents, nil
}

// local returns a copy of a stored file on this machine.
func (s *fileStore) local(ctx context.Context, name symfile.Name) (symfile.File, error) {
	if f, ok := s.Cache.File(name); ok {
		return f, nil
	}
	return s.Cache.Add(name, func(w io.Writer) error { return s.get(ctx, name, w) })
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
		s.mu.Lock()
		defer s.mu.Unlock()
		close(s.owners[name])
		delete(s.owners, name)
		delete(s.listings, name.ID)
		s.looking.Forget(string(name.ID))
		s.changes++
	}, nil
}

// store stores what obtain returns, unless the name is held, and tells the reporter.
func (s *fileStore) store(ctx context.Context, name symfile.Name, shownPath string, obtain func() (symfile.File, error)) (alreadyHeld bool, err error) {
	release, err := s.own(ctx, name)
	if err != nil {
		return false, err
	}
	info, _, err := s.info(ctx, name.String())
	if alreadyHeld = info != nil; !alreadyHeld && err == nil {
		err = s.put(ctx, shownPath, obtain)
	}
	if release(); err != nil {
		return false, err
	}
	// Also if it was held: whoever stored it may have died before this step. But each of a fleet's nodes offers it daily.
	s.mu.Lock()
	announced := s.announced[name]
	s.mu.Unlock()
	if alreadyHeld && s.Bus.Fleet && time.Since(announced) < announcePeriod {
		return true, nil
	}
	if err := s.announce(ctx, &wire.StoredFile{Id: string(name.ID), Content: string(name.Content)}); err != nil {
		return false, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.announced) == maxListings {
		clear(s.announced)
	}
	s.announced[name] = time.Now()
	return alreadyHeld, nil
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

// receive answers an offer.
func (s *fileStore) receive(ctx context.Context, offer *wire.FileOffer) (*wire.FileAnswer, error) {
	file := offer.GetFile()
	name := symfile.Name{ID: elffile.ID(file.GetModuleId()), Content: symfile.Content(file.GetContent())}
	switch {
	case !name.Valid(), !bus.IsInbox(offer.GetChunkSubject()):
		return &wire.FileAnswer{Refusal: "the offer is malformed"}, nil
	case file.GetSize() > symcache.MaxFileSize:
		return &wire.FileAnswer{Refusal: fmt.Sprintf("it is over the limit of %d GiB", symcache.MaxFileSize>>30)}, nil
	}
	held, err := s.store(ctx, name, file.GetPath(), func() (symfile.File, error) {
		return s.Cache.Add(name, func(w io.Writer) error { return s.pull(ctx, offer, w) })
	})
	if refused, ok := errors.AsType[symcache.RefusedError](err); ok {
		return &wire.FileAnswer{Refusal: refused.Error()}, nil
	}
	return &wire.FileAnswer{AlreadyHeld: held}, err
}

func (s *fileStore) pull(ctx context.Context, offer *wire.FileOffer, w io.Writer) error {
	for offset, size := uint64(0), offer.GetFile().GetSize(); offset < size; {
		request := &wire.ChunkRequest{Offset: offset, Size: uint32(min(size-offset, upload.ChunkSize))}
		asking, cancel := context.WithTimeout(ctx, chunkTimeout)
		chunk, err := s.Bus.AskBytes(asking, offer.GetChunkSubject(), request, 0)
		if cancel(); err != nil {
			return err
		}
		if len(chunk) != int(request.Size) {
			return errors.New("the file changed while it was sent")
		}
		if _, err := w.Write(chunk); err != nil {
			return err
		}
		offset += uint64(len(chunk))
	}
	return nil
}

// list answers with the modules that have files.
func (s *fileStore) list(ctx context.Context, request *wire.PageRequest) (*wire.ModulePage, error) {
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
		m.Symbols = max(m.Symbols, symfile.Content(content).Level())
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
