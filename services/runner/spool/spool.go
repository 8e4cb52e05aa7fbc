// Package spool keeps occurrences, and the files that they need, on disk until
// the bus has acknowledged them. Any number of processes may share a spool, and
// any of them may die at any point.
//
// An occurrence is written to open/, where repeats of its stack from the same
// runner only raise its count. Delivery moves it to sealed/ first, after which
// it never changes, so every copy that reaches the bus under one ID is the same.
package spool

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/atomicfile"
	"github.com/stackyard/stackyard/internal/symfile"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	// header begins each occurrence's file. Its last byte is the format's version.
	header = "stackyard-spool\x01"

	maxEventBytes = 256 << 20
	maxFileBytes  = 32 << 30
	// sentPeriod is how long a file is taken to be held once it was sent. After
	// that it is offered again, in case the other side has lost it.
	sentPeriod = 24 * time.Hour
	// editTimeout gives up on a process that was stopped while it held the edit lock.
	editTimeout = 10 * time.Second

	openDir, sealedDir, filesDir, sentDir = "open", "sealed", "files", "sent"
	editLock, deliveryLock                = "edit.lock", "delivery.lock"
)

// Spool is one runner's handle on a spool directory.
type Spool struct {
	dir    string
	runner string
}

// New returns a handle. It touches no file.
func New(dir string) *Spool { return &Spool{dir: dir, runner: rand.Text()} }

func (s *Spool) path(parts ...string) string {
	return filepath.Join(append([]string{s.dir}, parts...)...)
}

func (s *Spool) lockEdits() (*os.File, error) {
	ctx, cancel := context.WithTimeout(context.Background(), editTimeout)
	defer cancel()
	return atomicfile.Lock(ctx, s.path(editLock))
}

// Add keeps an occurrence, and returns the ID under which it will be counted.
func (s *Spool) Add(o *events.Occurrence) (id string, err error) {
	lock, err := s.lockEdits()
	if err != nil {
		return "", err
	}
	defer lock.Close()
	path := s.path(openDir, s.runner+"-"+wire.Digest(wire.Fingerprint(o), o.GetOrigin().GetRelease()))
	if earlier, err := readOccurrence(path); err == nil {
		earlier.Count += o.GetCount()
		o = earlier
	} else if s.size(openDir)+s.size(sealedDir) > maxEventBytes {
		return "", fmt.Errorf("the spool %s is full: it holds %d MiB of undelivered crashes", s.dir, maxEventBytes>>20)
	}
	return o.GetId(), atomicfile.Copy(path, bytes.NewReader(append([]byte(header), wire.Marshal(o)...)))
}

func (s *Spool) size(dir string) (total int64) {
	files, _ := atomicfile.List(s.path(dir)) // writing will report what is wrong
	for _, f := range files {
		total += f.Size()
	}
	return total
}

var errNewerFormat = errors.New("it was written by a newer Stackyard")

func readOccurrence(path string) (*events.Occurrence, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	body, ok := bytes.CutPrefix(data, []byte(header))
	if !ok && bytes.HasPrefix(data, []byte(header[:len(header)-1])) {
		return nil, errNewerFormat
	} else if !ok {
		return nil, errors.New("it is not a spooled crash")
	}
	o := &events.Occurrence{}
	if err := proto.Unmarshal(body, o); err != nil {
		return nil, err
	}
	return o, wire.Check(o)
}

// AddFile copies a binary or debug file, unless it is waiting or was sent. It
// must come before the occurrences that need it. A link would not do, as the
// file may be overwritten in place.
func (s *Spool) AddFile(name symfile.Name, baseName string, open func() (io.ReadCloser, error)) error {
	if sent, err := os.Stat(s.path(sentDir, name.String())); err == nil && time.Since(sent.ModTime()) < sentPeriod {
		return nil
	}
	shown := url.PathEscape(baseName)
	path := s.path(filesDir, name.String()+"@"+shown[:min(len(shown), 64)])
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	if s.size(filesDir) > maxFileBytes {
		return fmt.Errorf("the spool %s is full: it holds %d GiB of undelivered files", s.dir, maxFileBytes>>30)
	}
	source, err := open()
	if err != nil {
		return err
	}
	defer source.Close()
	return atomicfile.Copy(path, source)
}

// Empty reports whether there is nothing to deliver.
func (s *Spool) Empty() bool { return s.size(openDir)+s.size(sealedDir)+s.size(filesDir) == 0 }
