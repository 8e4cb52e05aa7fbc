// Package spool keeps occurrences and samples, and the files that they need, on disk until
// the bus has acknowledged them. Any number of processes may share a spool, and
// any of them may die at any point.
//
// An occurrence is written to open/, where repeats of its stack from the same
// runner only raise its count. Delivery moves it to sealed/ first, after which
// it never changes, so every copy that reaches the bus under one ID is the same.
//
// Start with Queue, which is what a runner adds to, and Engine, which delivers it.
package spool

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/stackyard/stackyard/internal/fileio/atomicfile"
	"github.com/stackyard/stackyard/internal/occurrence"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	// foldPeriod bounds how far off the time of a folded repeat is.
	foldPeriod = 10 * time.Second
	// lockTimeout gives up on a process that was stopped while it held a lock.
	lockTimeout = 10 * time.Second

	openDir, sealedDir     = "open", "sealed"
	filesDir, sentDir      = "files", "sent"
	samplesDir, lossesDir  = "samples", "losses"
	editLock, deliveryLock = "edit.lock", "delivery.lock"
)

// Spool is one runner's handle on a spool directory.
type Spool struct {
	dir    string
	runner string
	// privateDir is set in a fallback: the directory in a shared one that must be this user's alone.
	privateDir string
	// Limits may be changed before the first use.
	Limits Limits
	// newer holds the paths of a newer format that have been warned of.
	newer sync.Map
}

// New returns a handle. It touches no file.
func New(dir string) *Spool { return &Spool{dir: dir, runner: rand.Text(), Limits: DefaultLimits} }

func (s *Spool) path(parts ...string) string {
	return filepath.Join(append([]string{s.dir}, parts...)...)
}

func (s *Spool) lockBriefly(name string) (*os.File, error) {
	held := fmt.Errorf("another command has held %s for %v; is it stopped?", s.path(name), lockTimeout)
	ctx, cancel := context.WithTimeoutCause(context.Background(), lockTimeout, held)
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
	path := s.path(openDir, tag.mark(s.runner+"-"+wire.Digest(occurrence.Fingerprint(o), o.GetOrigin().GetRelease())))
	earlier, err := readOccurrences(path)
	if err == nil && o.GetTime().AsTime().Sub(earlier[0].GetTime().AsTime()).Abs() < foldPeriod {
		earlier[0].Count = wire.AddCounts(max(earlier[0].GetCount(), 1), max(o.GetCount(), 1))
		return earlier[0].GetId(), s.write(path, earlier[0])
	}
	if err := s.checkShare(tag); err != nil {
		return "", err
	}
	if !errors.Is(err, os.ErrNotExist) {
		if err := s.sealOne(path); err != nil {
			return "", err
		}
	}
	return o.GetId(), s.write(path, o)
}

// AddEach keeps occurrences under their own IDs, as those that were read from a file must be.
func (s *Spool) AddEach(all []*events.Occurrence) (failure error) {
	for service, own := range byService(all) {
		tag := tagOf(service)
		err := s.checkShare(tag)
		if err == nil {
			err = s.write(s.path(sealedDir, tag.mark(rand.Text())), own...)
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

func encodeOccurrences(all []*events.Occurrence) []byte {
	return encode(crashesMagic, wire.MarshalCrashes(all))
}

func (s *Spool) write(path string, all ...*events.Occurrence) error {
	content := encodeOccurrences(all)
	if err := s.makeRoom(int64(len(content))+crashSlack, samplesDir, filesDir); err != nil {
		return err
	}
	return writeFile(path, content)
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

// readOccurrences returns at least one.
func readOccurrences(path string) ([]*events.Occurrence, error) {
	body, err := readMessage(path, crashesMagic)
	if err != nil {
		return nil, err
	}
	all, err := wire.UnmarshalCrashes(body)
	if err != nil {
		return nil, err
	}
	if len(all) == 0 {
		return nil, errors.New("it is empty")
	}
	for _, o := range all {
		err = cmp.Or(err, occurrence.Check(o))
	}
	return all, err
}

// Size returns the bytes that wait to be delivered.
func (s *Spool) Size() int64 {
	return s.size(openDir) + s.size(sealedDir) + s.size(filesDir) + s.size(samplesDir)
}
