// Package symcache is the directory of symbol indexes and copies of stored
// files. All in it can be made again. Any number of processes may share it, as
// files appear whole, never change, and stay readable while they are mapped.
package symcache

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/stackyard/stackyard/internal/atomicfile"
	"github.com/stackyard/stackyard/internal/elffile"
	"github.com/stackyard/stackyard/internal/mmap"
	"github.com/stackyard/stackyard/internal/symfile"
	"github.com/stackyard/stackyard/internal/symindex"
)

const (
	// DefaultLimit is the size beyond which the least recently used files go.
	DefaultLimit = 8 << 30
	// MaxFileSize is twice the largest debug files in use.
	MaxFileSize = 16 << 30

	// A file is marked as used at most this often, and is not evicted sooner after.
	usePeriod = time.Minute

	indexDir, fileDir, missDir = "indexes", "files", "misses"
)

// Cache is such a directory.
type Cache struct {
	Dir   string
	Limit int64
}

func (c *Cache) indexPath(key string) string { return filepath.Join(c.Dir, indexDir, key) }

// markUsed reports whether path exists.
func markUsed(path string) bool {
	info, err := os.Stat(path)
	if now := time.Now(); err == nil && now.Sub(info.ModTime()) > usePeriod/2 {
		_ = os.Chtimes(path, now, now) // a read-only cache is never trimmed either
	}
	return err == nil
}

// OpenIndex returns the cached index with a symfile.Set's key. A corrupt one is removed.
func (c *Cache) OpenIndex(key string) (*symindex.Index, error) {
	markUsed(c.indexPath(key))
	index, err := symindex.Open(c.indexPath(key))
	if errors.Is(err, symindex.ErrCorrupt) {
		_ = os.Remove(c.indexPath(key)) // else the next save replaces it
	}
	return index, err
}

// Index returns the index of a set, from the cache or newly built. It calls
// admit before a build, and what that returns after it. An error that comes
// with an index says what is wrong with the cache.
func (c *Cache) Index(set *symfile.Set, admit func() (done func(), err error)) (*symindex.Index, error) {
	index, cacheErr := c.OpenIndex(set.Key())
	if cacheErr == nil {
		return index, nil
	}
	if errors.Is(cacheErr, symindex.ErrCorrupt) {
		cacheErr = fmt.Errorf("%w; it is built again", cacheErr)
	} else {
		cacheErr = nil
	}
	done, err := admit()
	if err != nil {
		return nil, err
	}
	defer done()
	if err := mmap.Guard(func() error { index = symindex.Build(set.Sources); return nil }); err != nil {
		return nil, err
	}
	// No sync: the checksum catches a file that a power cut tore.
	if err := atomicfile.Write(c.indexPath(set.Key()), func(f *os.File) error { return index.Write(f) }); err != nil {
		return index, errors.Join(cacheErr, fmt.Errorf("the index is not cached: %w", err))
	}
	c.trim()
	// The file costs only the pages that are read, and the collector nothing.
	if mapped, err := symindex.Open(c.indexPath(set.Key())); err == nil {
		index.Close()
		index = mapped
	}
	return index, cacheErr
}

// File returns the copy of a stored file, if there is one.
func (c *Cache) File(name symfile.Name) (symfile.File, bool) {
	f := symfile.File{Name: name, Path: filepath.Join(c.Dir, fileDir, name.String())}
	return f, name.Valid() && markUsed(f.Path)
}

// Find is a symfile.Source of the copies.
func (c *Cache) Find(w symfile.Want) []symfile.File {
	var files []symfile.File
	for _, content := range symfile.Contents {
		if f, ok := c.File(symfile.Name{ID: w.ID, Content: content}); ok {
			files = append(files, f)
		}
	}
	return files
}

// RefusedError says that a file is not what it was said to be.
type RefusedError struct{ error }

// Add keeps what fill writes, if that is a file of the given name.
func (c *Cache) Add(name symfile.Name, fill func(io.Writer) error) (symfile.File, error) {
	if !name.Valid() {
		return symfile.File{}, RefusedError{fmt.Errorf("%q is no name for a file", name)}
	}
	file, _ := c.File(name)
	defer c.trim()
	return file, atomicfile.Write(file.Path, func(w *os.File) error {
		if err := errors.Join(fill(w), w.Sync()); err != nil {
			return err
		}
		f, err := elffile.Map(w)
		if err == nil {
			defer f.Close()
			err = mmap.Guard(func() error { return symfile.Check(f, name) })
		}
		if err != nil {
			return RefusedError{err}
		}
		return nil
	})
}

// trim removes the least recently used files, down to the limit.
func (c *Cache) trim() {
	type entry struct {
		path string
		fs.FileInfo
	}
	var entries []entry
	var total int64
	for _, dir := range []string{indexDir, fileDir, missDir} {
		files, _ := atomicfile.List(filepath.Join(c.Dir, dir)) // what cannot be listed cannot be removed
		for _, info := range files {
			entries, total = append(entries, entry{filepath.Join(c.Dir, dir, info.Name()), info}), total+max(info.Size(), 4096)
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return a.ModTime().Compare(b.ModTime()) })
	for _, e := range entries {
		if total <= c.Limit || time.Since(e.ModTime()) < usePeriod {
			return
		}
		if os.Remove(e.path) == nil {
			total -= max(e.Size(), 4096)
		}
	}
}
