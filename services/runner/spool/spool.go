// Package spool keeps occurrences and samples, and the files that they need, on disk until
// the bus has acknowledged them. Any number of processes may share a spool, and
// any of them may die at any point.
//
// An occurrence is written to open/, where repeats of its stack from the same
// runner only raise its count. Delivery moves it to sealed/ first, after which
// it never changes, so every copy that reaches the bus under one ID is the same.
package spool

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/atomicfile"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	// header begins each file of occurrences. Its last byte is the format's version.
	header = "stackyard-spool\x01"

	maxEventBytes = 256 << 20
	// foldPeriod bounds how far off the time of a folded repeat is.
	foldPeriod = 10 * time.Second
	// lockTimeout gives up on a process that was stopped while it held a lock.
	lockTimeout = 10 * time.Second

	openDir, sealedDir, filesDir, sentDir, samplesDir = "open", "sealed", "files", "sent", "samples"
	editLock, deliveryLock                            = "edit.lock", "delivery.lock"
)

// Spool is one runner's handle on a spool directory.
type Spool struct {
	dir    string
	runner string
	// eventLimit is the room of all undelivered occurrences.
	eventLimit int64
	damaged    atomic.Uint64
	// newer holds the paths of a newer format that have been warned of.
	newer sync.Map
}

// New returns a handle. It touches no file.
func New(dir string) *Spool { return &Spool{dir: dir, runner: rand.Text(), eventLimit: maxEventBytes} }

func (s *Spool) path(parts ...string) string {
	return filepath.Join(append([]string{s.dir}, parts...)...)
}

func (s *Spool) lockBriefly(name string) (*os.File, error) {
	ctx, cancel := context.WithTimeout(context.Background(), lockTimeout)
	defer cancel()
	return atomicfile.Lock(ctx, s.path(name))
}

// Add keeps an occurrence, and returns the ID under which it will be counted.
func (s *Spool) Add(o *events.Occurrence) (id string, err error) {
	lock, err := s.lockBriefly(editLock)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	tag := tagOf(o.GetOrigin().GetService())
	path := s.path(openDir, tag.mark(s.runner+"-"+wire.Digest(wire.Fingerprint(o), o.GetOrigin().GetRelease())))
	switch earlier, err := readOccurrences(path); {
	case err == nil && o.GetTime().AsTime().Sub(earlier[0].GetTime().AsTime()) < foldPeriod:
		earlier[0].Count += o.GetCount()
		o = earlier[0]
	case s.checkRoom(tag) != nil:
		return "", s.checkRoom(tag)
	case !errors.Is(err, os.ErrNotExist):
		if err := s.sealOne(path); err != nil {
			return "", err
		}
	}
	return o.GetId(), write(path, o)
}

// AddEach keeps occurrences under their own IDs, as those that were read from a file must be.
func (s *Spool) AddEach(all []*events.Occurrence) (failure error) {
	for service, own := range byService(all) {
		tag := tagOf(service)
		err := s.checkRoom(tag)
		if err == nil {
			err = write(s.path(sealedDir, tag.mark(rand.Text())), own...)
		}
		failure = cmp.Or(failure, err)
	}
	return failure
}

func byService(all []*events.Occurrence) map[string][]*events.Occurrence {
	sorted := map[string][]*events.Occurrence{}
	for _, o := range all {
		sorted[o.GetOrigin().GetService()] = append(sorted[o.GetOrigin().GetService()], o)
	}
	return sorted
}

func write(path string, all ...*events.Occurrence) error {
	return atomicfile.Copy(path, bytes.NewReader(append([]byte(header), wire.Marshal(&wire.CrashBatch{Occurrences: all})...)))
}

func (s *Spool) size(dir string) int64 {
	files, _ := atomicfile.List(s.path(dir)) // writing will report what is wrong
	return totalSize(files)
}

func totalSize(files []os.FileInfo) (total int64) {
	for _, f := range files {
		total += f.Size()
	}
	return total
}

var errNewerFormat = errors.New("it was written by a newer Stackyard")

func readBody(path, header string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	body, ok := bytes.CutPrefix(data, []byte(header))
	if !ok && bytes.HasPrefix(data, []byte(header[:len(header)-1])) {
		return nil, errNewerFormat
	} else if !ok {
		return nil, errors.New("it lacks its header")
	}
	return body, nil
}

// readOccurrences returns at least one.
func readOccurrences(path string) ([]*events.Occurrence, error) {
	body, err := readBody(path, header)
	if err != nil {
		return nil, err
	}
	batch := &wire.CrashBatch{}
	if err := proto.Unmarshal(body, batch); err != nil {
		return nil, err
	}
	if len(batch.Occurrences) == 0 {
		return nil, errors.New("it is empty")
	}
	for _, o := range batch.Occurrences {
		err = cmp.Or(err, wire.Check(o))
	}
	return batch.Occurrences, err
}

// Size returns the bytes that wait to be delivered.
func (s *Spool) Size() int64 {
	return s.size(openDir) + s.size(sealedDir) + s.size(filesDir) + s.size(samplesDir)
}

// Empty reports whether there is nothing to deliver.
func (s *Spool) Empty() bool { return s.Size() == 0 }
