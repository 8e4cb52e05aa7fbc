package symbolize

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stackyard/stackyard/internal/binary/elffile"
	"github.com/stackyard/stackyard/internal/fileio/mmap"
	"github.com/stackyard/stackyard/internal/symbols/symcache"
	"github.com/stackyard/stackyard/internal/symbols/symfile"
	"github.com/stackyard/stackyard/internal/symbols/symindex"
)

// module is an index, or why there is none.
type module struct {
	index *symindex.Index
	err   error
	// names and paths have an element for each of the index's strings.
	names, paths []keptText
}

// module loads each once, and tells of its problems once.
func (t *Tool) module(ctx context.Context, name string) *module {
	m := t.modules[name]
	if m == nil {
		m = &module{}
		t.modules[name] = m
		if m.err = mmap.Guard(func() error { return t.load(ctx, name, m) }); m.err != nil && t.style != JSON {
			t.Warn(fmt.Sprintf("%s: %v", name, m.err))
		}
	}
	return m
}

func (t *Tool) load(ctx context.Context, name string, m *module) error {
	disk := symfile.Disk{DebugDirs: t.debugDirs}
	source := func(w symfile.Want) []symfile.File { return t.find(ctx, &disk, w) }
	var set *symfile.Set
	if id, ok := strings.CutPrefix(name, buildIDPrefix); ok {
		if id := elffile.ID(strings.ToLower(id)); symfile.ValidID(id) {
			set = symfile.Gather(id, "", source)
		} else {
			return errors.New("not a build ID")
		}
	} else {
		file, err := symfile.Describe(name)
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			return pathErr.Err
		} else if err != nil {
			return err
		}
		// A debug link is followed from where the file really is.
		resolved, _ := filepath.EvalSymlinks(name) // it was just opened
		resolved, _ = filepath.Abs(resolved)
		set = symfile.Gather(file.ID, resolved, source, file)
	}
	defer set.Close()
	for _, problem := range slices.Concat(disk.Refused, set.Problems) {
		t.Warn(problem)
	}
	if set.Debug == nil {
		return errors.New("no file with this build ID is uploaded or installed")
	}
	index, err := t.Cache.Index(set, func() (func(), error) { return func() {}, nil })
	m.index = index
	if index == nil {
		return err
	}
	m.names = make([]keptText, index.StringCount())
	m.paths = make([]keptText, index.StringCount())
	// A cache that cannot be written only costs time, and a sanitizer's report is no place to say so.
	if errors.Is(err, symindex.ErrCorrupt) {
		t.Warn(err.Error())
	}
	for _, problem := range index.Diagnostics() {
		t.Warn(name + ": " + problem)
	}
	return nil
}

// find looks on the disk, then among uploaded files, then on the servers.
func (t *Tool) find(ctx context.Context, disk *symfile.Disk, w symfile.Want) []symfile.File {
	if w.Units != nil && t.dwp != "" {
		w.Paths = []string{t.dwp}
	}
	files := disk.Find(w)
	hasLines := func(f symfile.File) bool { return f.Content.HasLines() }
	files = append(files, t.Cache.Find(w)...)
	if slices.ContainsFunc(files, hasLines) || !t.debuginfod {
		return files
	}
	file, err := (&symcache.Debuginfod{Cache: t.Cache, Servers: t.Servers}).Fetch(ctx, w.ID)
	if err == nil {
		return append(files, file)
	}
	if !errors.Is(err, symcache.ErrNotFound) {
		t.Warn(err.Error())
	}
	return files
}
