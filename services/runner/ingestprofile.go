package runner

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/client"
	"github.com/stackyard/stackyard/internal/fileio/input"
	"github.com/stackyard/stackyard/internal/fileio/mmap"
	"github.com/stackyard/stackyard/internal/process/objfile"
	"github.com/stackyard/stackyard/internal/process/procfs"
	"github.com/stackyard/stackyard/internal/profile"
	"github.com/stackyard/stackyard/internal/profile/importer"
	"github.com/stackyard/stackyard/internal/wire"
)

// readProfile returns importer.ErrNoProfile for any other file, which can then be read from its start.
func (in *ingestion) readProfile(f *input.File, name string) error {
	var opened []*objfile.File
	defer func() {
		for _, binary := range opened {
			binary.Close()
		}
	}()
	open := func(path, buildID string, isSame func(*objfile.File) bool) *objfile.File {
		if i := slices.IndexFunc(in.binaries, isSame); i >= 0 {
			in.used[in.binaries[i]] = true
			return in.binaries[i]
		}
		binary := findBinary(path, buildID, isSame)
		if binary != nil {
			opened = append(opened, binary)
		}
		return binary
	}
	imported, err := importer.Read(f, importer.Options{
		Origin: in.origin(""), Name: name, Written: f.Written(), Hz: in.foldedHz, Open: open, TempDir: in.Backend.Dir,
	})
	if err != nil {
		return err
	}
	in.found++
	for _, note := range imported.Notes {
		in.Log.Info(name + ": " + note)
	}
	for _, binary := range imported.Binaries {
		err := mmap.Guard(func() error {
			binary.Prepare() // what is wrong with it shows as missing symbols
			return errors.Join(in.foreground.keepFiles(imported.Service, binary.Uploads())...)
		})
		if err != nil {
			in.Log.Warn(err.Error())
		}
	}
	totals := profile.Totals{}
	for _, batch := range imported.Batches {
		if err := in.foreground.keepSamples(batch); err != nil {
			return err
		}
		totals.Add(batch)
	}
	in.foreground.takeImport(name, imported.Reading())
	for _, t := range totals.Types() {
		in.Sampled(totals.Of(t, imported.Service))
	}
	return nil
}

// untoldImport is a profile in the spool, of which it is not yet known whether it was ingested before.
type untoldImport struct {
	name    string
	reading *wire.Import
}

func (f *foreground) takeImport(name string, reading *wire.Import) {
	f.mu.Lock()
	f.imports = append(f.imports, untoldImport{name, reading})
	f.mu.Unlock()
	f.enqueue()
}

func (f *foreground) pendingImports() []untoldImport {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.imports)
}

// tellImports takes the first of the pending ones, once they are delivered.
func (f *foreground) tellImports(ctx context.Context, conn *bus.Conn, delivered []untoldImport) {
	for _, file := range delivered {
		isRepeat, err := client.WasImportedBefore(ctx, conn, f.origin("").GetNode(), file.reading)
		if err != nil {
			f.Log.Warn("the samples are delivered, and count once, but it cannot be told whether they were ingested before", "error", err)
			break
		}
		if isRepeat {
			f.Log.Info(file.name + ": " + client.ImportedBefore)
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.imports = f.imports[len(delivered):]
}

// findBinary looks where it ran, and among the copies that perf record keeps.
func findBinary(path, buildID string, isSame func(*objfile.File) bool) *objfile.File {
	candidates := []string{path}
	if home, err := os.UserHomeDir(); err == nil && len(buildID) > 2 {
		candidates = append(candidates, filepath.Join(home, ".debug/.build-id", buildID[:2], buildID[2:], "elf"))
	}
	for _, candidate := range candidates {
		f, err := objfile.Open(candidate)
		if candidate == objfile.VDSO {
			f = procfs.OwnVDSO()
		} else if err != nil {
			continue
		}
		if f != nil && isSame(f) {
			f.Path = path
			return f
		} else if f != nil {
			f.Close()
		}
	}
	return nil
}
