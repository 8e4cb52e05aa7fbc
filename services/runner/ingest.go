package runner

import (
	"bytes"
	"cmp"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/input"
	"github.com/stackyard/stackyard/internal/symfile"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/bind"
	"github.com/stackyard/stackyard/services/runner/core"
	"github.com/stackyard/stackyard/services/runner/logs"
	"github.com/stackyard/stackyard/services/runner/objfile"
)

const (
	// batchSize is the bytes of occurrences that go to the spool at once.
	batchSize = 128 << 10
	// pipePause is how long a pipe may be silent before what it has brought is counted.
	pipePause = 2 * time.Second
)

// Ingest takes in cores and logs. A file that cannot be read costs only itself,
// and is part of the error. binaries are the files that ran, where those are not at their paths.
func Ingest(ctx context.Context, config Config, paths, binaries []string) error {
	in := &ingestion{Config: config, binaryPaths: binaries, kept: map[symfile.Name]bool{}, used: map[*objfile.File]bool{}}
	for _, path := range binaries {
		f, err := objfile.Open(path)
		if err != nil {
			return fmt.Errorf("--binary: %w", err)
		}
		defer f.Close()
		if _, err := symfile.Identify(f.ELF); err != nil {
			return fmt.Errorf("--binary: %s: %w", path, err)
		}
		f.Prepare() // what is wrong with it is noted where it is used
		in.binaries = append(in.binaries, f)
	}
	in.courier = startCourier(ctx, config, false)
	var errs []error
	for _, path := range paths {
		if err := in.read(path); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", input.Name(path), err))
		}
	}
	in.flush()
	in.courier.finish()
	for _, f := range in.binaries {
		if !in.used[f] && in.found > 0 {
			config.Log.Warn(fmt.Sprintf("--binary %s names no frame: no stack runs through its build, %s", f.Path, f.ID()))
		}
	}
	return errors.Join(errs...)
}

// notLogs are files that users may take for one, with what to do instead.
var notLogs = map[string]string{
	elf.ELFMAG:   "it is a program or a library, not a core; give it with --binary, or to `stackyard symbols upload`",
	"LPKSHHRH":   "it is a journal file; pipe in `journalctl --file FILE`",
	"PK\x03\x04": "it is a zip archive; unpack it first",
	"BZh91AY&SY": "it is compressed with bzip2; pipe in `bzcat FILE`",
	"MDMP":       "it is a minidump, which is not read",
}

type ingestion struct {
	Config
	courier     *courier
	binaryPaths []string
	binaries    []*objfile.File
	used        map[*objfile.File]bool
	// kept holds the files that are in the spool.
	kept  map[symfile.Name]bool
	found int

	batch     []*events.Occurrence
	batchSize int
}

func (in *ingestion) read(path string) error {
	f, err := input.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if core.Is(f.Head) {
		dump, err := core.Read(core.Input{File: f.Plain, Stream: f, TempDir: in.Site.Dir, Binaries: in.binaryPaths, Dir: filepath.Dir(path)})
		if err != nil {
			return err
		}
		defer dump.Close()
		in.add(dump.Occurrence, dump.Uploads(), dump.Key, dump.Program, f.Written())
		return nil
	}
	for magic, advice := range notLogs {
		if bytes.HasPrefix(f.Head, []byte(magic)) {
			return errors.New(advice)
		}
	}
	before := in.found
	if err = in.scan(f, filepath.Dir(path)); err == nil && in.found == before {
		in.Log.Info(fmt.Sprintf("%s holds no report. Recognised are ELF cores; %s", input.Name(path), logs.Formats))
	}
	return err
}

func (in *ingestion) scan(f *input.File, dir string) error {
	binder := &bind.Binder{Given: in.binaries, Dir: dir}
	defer binder.Close()
	scanner := logs.NewScanner(func(r *logs.Report) {
		binder.Written = f.Written()
		files := binder.Bind(r)
		at := f.Written()
		if r.TimeOfFile = r.Time == nil && !f.IsPipe; r.Time != nil {
			at = r.Time.AsTime()
		}
		in.add(r.Occurrence, files, r.Key, r.Program, at)
	})
	defer scanner.Flush()

	// A log that is followed has no end, so its reports are counted as they come.
	var scanning sync.Mutex
	pause := time.AfterFunc(pipePause, func() {
		if f.IsPipe && scanning.TryLock() {
			defer scanning.Unlock()
			scanner.Pause()
			in.flush()
		}
	})
	var progress uint64
	text := f.Text()
	for buffer, flushed := make([]byte, 256<<10), time.Now(); ; pause.Reset(pipePause) {
		n, err := text.Read(buffer)
		pause.Stop()
		scanning.Lock()
		if _, refusal := scanner.Write(buffer[:n]); err != nil || refusal != nil {
			if errors.Is(err, io.EOF) {
				return refusal // the lock stays taken, so that a late pause does nothing
			}
			return cmp.Or(refusal, err)
		}
		if time.Since(flushed) > pipePause {
			if f.IsPipe && scanner.Progress() == progress && n < len(buffer) {
				scanner.Pause() // only other output has come
			}
			in.flush()
			flushed, progress = time.Now(), scanner.Progress()
		}
		scanning.Unlock()
	}
}

// add gives the occurrence an ID that it gets again whenever it is read with the same flags.
func (in *ingestion) add(o *events.Occurrence, files []objfile.Upload, key, program string, at time.Time) {
	used := wire.UsedModules(o)
	for _, f := range in.binaries {
		if slices.Contains(used, f.ID()) {
			in.used[f], files = true, append(files, f.Uploads()...) // it may be a debug file
		}
	}
	files = slices.DeleteFunc(files, func(f objfile.Upload) bool { return in.kept[f.Name] })
	in.courier.keepFilesOf(o, files)
	for _, f := range files {
		in.kept[f.Name] = true
	}
	now := time.Now()
	if at.After(now) {
		at = now
	}
	o.Id, o.Time, o.ReadTime = wire.Digest(key, string(wire.Marshal(in.Origin))), timestamppb.New(at), timestamppb.New(now)
	in.complete(o, program)
	in.found++
	if in.batch, in.batchSize = append(in.batch, o), in.batchSize+proto.Size(o); in.batchSize > batchSize {
		in.flush()
	}
}

func (in *ingestion) flush() {
	if len(in.batch) > 0 {
		in.courier.takeRead(in.batch)
	}
	in.batch, in.batchSize = nil, 0
}
