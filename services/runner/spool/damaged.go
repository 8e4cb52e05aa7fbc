package spool

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/stackyard/stackyard/internal/atomicfile"
)

const (
	damagedPrefix = "damaged-"
	// maxDamaged is how many damaged files are kept for someone to look at: the latest.
	maxDamaged = 16
)

// putAside keeps a file that cannot be delivered from blocking the others. It fails for one that may yet be read.
func (s *Spool) putAside(path, what string, why error, log *slog.Logger) error {
	if _, unreadable := errors.AsType[*fs.PathError](why); unreadable {
		return why
	}
	if errors.Is(why, errNewerFormat) {
		if _, told := s.newer.LoadOrStore(path, true); !told {
			log.Warn("a spooled "+what+" is left where it is", "file", path, "error", why)
		}
		return nil
	}
	files, _ := atomicfile.List(s.dir) // the next damaged file tries again
	files = slices.DeleteFunc(files, func(f os.FileInfo) bool { return !strings.HasPrefix(f.Name(), damagedPrefix) })
	slices.SortFunc(files, func(a, b os.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, f := range files[min(len(files), maxDamaged-1):] {
		_ = os.Remove(s.path(f.Name()))
	}
	s.damaged.Add(1)
	aside := s.path(damagedPrefix + rand.Text())
	log.Warn("a spooled "+what+" is damaged, and is put aside uncounted", "file", aside, "error", errors.Join(why, os.Rename(path, aside)))
	return nil
}

// Damaged returns how many files this handle has put aside since the last call.
func (s *Spool) Damaged() uint64 { return s.damaged.Swap(0) }
