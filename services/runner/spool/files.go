package spool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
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

const (
	maxFileBytes = 32 << 30
	// sentPeriod is how long a file is taken to be held once it was sent. After
	// that it is offered again, in case the other side has lost it.
	sentPeriod = 24 * time.Hour
	// quickFile is the largest that is sent for an occurrence that is not urgent.
	quickFile = 32 << 20
	// maxShownName keeps a waiting file's name within 255 bytes.
	maxShownName = 56
)

// A waiting file is named NAME@MODULE@BASE@SERVICE: what it is stored under, a digest
// of the module that needs it, its own name, for people, and the tag of whose share it takes.

func moduleTag(id elffile.ID) string { return wire.Digest(string(id))[:8] }

// AddFile copies a module's binary or debug file, unless it is waiting or was
// sent. It must come before the occurrences that need it. A link would not do,
// as the file may be overwritten in place.
func (s *Spool) AddFile(service string, module elffile.ID, name symfile.Name, baseName string, open func() (io.ReadCloser, error)) error {
	if sent, err := os.Stat(s.path(sentDir, name.String())); err == nil && time.Since(sent.ModTime()) < sentPeriod {
		return nil
	}
	shown := url.QueryEscape(baseName)
	prefix := name.String() + "@" + moduleTag(module) + "@"
	waiting, _ := atomicfile.List(s.path(filesDir)) // writing will report what is wrong
	if slices.ContainsFunc(waiting, func(f os.FileInfo) bool { return strings.HasPrefix(f.Name(), prefix) }) {
		return nil
	}
	source, err := open()
	if err != nil {
		return err
	}
	defer source.Close()
	tag := tagOf(service)
	room := s.room(tag, maxFileBytes, filesDir)
	if room <= sizeOf(source) {
		return fmt.Errorf("%w: this service's share of the %d GiB for undelivered files in %s cannot hold it", ErrNoRoom, maxFileBytes>>30, s.dir)
	}
	return atomicfile.Copy(s.path(filesDir, tag.mark(prefix+shown[:min(len(shown), maxShownName)])), io.LimitReader(source, room))
}

// sizeOf returns 0 for what is no file.
func sizeOf(source io.Reader) int64 {
	if f, ok := source.(*os.File); ok {
		if info, err := f.Stat(); err == nil {
			return info.Size()
		}
	}
	return 0
}

// sender offers each waiting file once. Several processes may offer the same
// one: the symbolizer takes it from the first, and has the others wait.
type sender struct {
	*Spool
	conn *bus.Conn
	log  *slog.Logger
	// waiting is by module tag.
	waiting map[string][]os.FileInfo
	failure error
}

func (s *Spool) waitingFiles(conn *bus.Conn, log *slog.Logger) (*sender, error) {
	files, err := atomicfile.List(s.path(filesDir))
	sender := &sender{Spool: s, conn: conn, log: log, waiting: map[string][]os.FileInfo{}}
	for _, f := range files {
		if parts := strings.Split(f.Name(), "@"); len(parts) >= 3 {
			sender.waiting[parts[1]] = append(sender.waiting[parts[1]], f)
		}
	}
	if len(files) > 0 {
		s.forgetSent()
	}
	return sender, err
}

// sendFor reports whether the occurrence may go: whether all its files have been tried.
func (s *sender) sendFor(ctx context.Context, o *events.Occurrence, evenLarge bool) bool {
	for _, id := range wire.UsedModules(o) {
		if !s.sendModule(ctx, moduleTag(id), evenLarge) {
			return false
		}
	}
	return true
}

func (s *sender) sendRest(ctx context.Context, evenLarge bool) error {
	for tag := range s.waiting {
		s.sendModule(ctx, tag, evenLarge)
	}
	if s.failure != nil && ctx.Err() == nil {
		return fmt.Errorf("%w: %w", ErrFilesWait, s.failure)
	}
	return context.Cause(ctx)
}

func (s *sender) sendModule(ctx context.Context, tag string, evenLarge bool) bool {
	var size int64
	for _, f := range s.waiting[tag] {
		size += f.Size()
	}
	if size > quickFile && !evenLarge {
		return false
	}
	for _, f := range s.waiting[tag] {
		// One that is gone was sent by someone else.
		if err := s.send(ctx, f.Name()); !errors.Is(err, fs.ErrNotExist) {
			s.failure = cmp.Or(s.failure, err)
		}
	}
	delete(s.waiting, tag)
	return true
}

func (s *sender) send(ctx context.Context, fileName string) error {
	parts := strings.Split(fileName, "@")
	id, content, _ := strings.Cut(parts[0], ".")
	baseName, _ := url.QueryUnescape(parts[2]) // it may be cut inside an escape
	baseName = cmp.Or(baseName, parts[2])
	file := symfile.File{Name: symfile.Name{ID: elffile.ID(id), Content: symfile.Content(content)}, Path: s.path(filesDir, fileName)}
	_, err := upload.Offer(ctx, s.conn, file, baseName, nil)
	if errors.Is(err, upload.ErrRefused) {
		s.log.Warn("a file is not stored", "file", baseName, "error", err)
		err = nil
	} else if err == nil {
		err = atomicfile.Mark(s.path(sentDir, parts[0]))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", baseName, err)
	}
	return os.Remove(file.Path)
}

func (s *Spool) forgetSent() {
	marks, _ := atomicfile.List(s.path(sentDir)) // an old mark is only clutter
	for _, mark := range marks {
		if time.Since(mark.ModTime()) > sentPeriod {
			_ = os.Remove(s.path(sentDir, mark.Name()))
		}
	}
}
