// Package mixed finds the language runtimes of a process, for stacks that mix their frames with the native ones.
//
// Start with Runtimes.
package mixed

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"github.com/stackyard/stackyard/internal/binary/cfi"
	"github.com/stackyard/stackyard/internal/process"
	"github.com/stackyard/stackyard/internal/process/cpython"
	"github.com/stackyard/stackyard/internal/process/hotspot"
	"github.com/stackyard/stackyard/internal/process/language"
	"github.com/stackyard/stackyard/internal/process/objfile"
	"github.com/stackyard/stackyard/internal/process/unwind"
	v8 "github.com/stackyard/stackyard/internal/process/v8"
)

var known = []language.Runtime{
	cpython.Runtime,
	hotspot.Runtime,
	v8.Runtime,
}

// MayHold reports whether a library is worth a look.
func MayHold(library string) bool {
	return slices.ContainsFunc(known, func(r language.Runtime) bool { return r.Library().MatchString(path.Base(library)) })
}

// Runtimes are those of one process. The zero value has none.
type Runtimes []found

// found has either a reader, or the reason for having none.
type found struct {
	language string
	reader   language.Reader
	refusal  error
}

// In returns those that a module holds. The program's executable, and each library that MayHold one, is to be asked once.
func In(module objfile.Loaded) (runtimes Runtimes) {
	for _, r := range known {
		if reader, err := r.Recognize(module); reader != nil || err != nil {
			runtimes = append(runtimes, found{r.Language, reader, err})
		}
	}
	return runtimes
}

// InImage returns those of a process that stands still.
func InImage(im *process.Image, executable string) (runtimes Runtimes) {
	for i, m := range im.Modules {
		if i == 0 || m.Path == executable || MayHold(m.Path) {
			runtimes = append(runtimes, In(m.Loaded)...)
		}
	}
	return runtimes
}

// Caller serves unwind.Generated.
func (rs Runtimes) Caller(space process.Space, f *unwind.Frame, regs *cfi.Registers) (cfi.Registers, unwind.Step) {
	for _, r := range rs {
		if r.reader == nil {
			continue
		}
		if caller, step := r.reader.Caller(space, f, regs); step != unwind.NotGenerated {
			f.IsGenerated = true
			return caller, step
		}
	}
	return cfi.Registers{}, unwind.NotGenerated
}

// Read returns the calls of each runtime that can be read. The error, such as "no Java frames: ...", tells of one that cannot.
func (rs Runtimes) Read(space process.Space, t language.Thread) (all language.Calls, problem error) {
	for _, r := range rs {
		var calls language.Calls
		err := r.refusal
		if err == nil {
			calls, err = r.reader.Read(space, t)
		}
		switch {
		case err != nil:
			problem = cmp.Or(problem, fmt.Errorf("no %s frames: %w", r.language, err))
		case all == nil:
			all = calls
		default:
			for i, frames := range calls {
				all[i] = append(all[i], frames...)
			}
		}
	}
	return all, problem
}

// Locks returns what finds those of all runtimes, for as long as the process stands still.
func (rs Runtimes) Locks(space process.Space) language.LockFinder {
	var finders []language.LockFinder
	for _, r := range rs {
		if reader, hasLocks := r.reader.(language.LockReader); hasLocks {
			finders = append(finders, reader.Locks(space))
		}
	}
	finders = slices.DeleteFunc(finders, func(find language.LockFinder) bool { return find == nil })
	return func(t language.Waiter) *language.Lock {
		for _, find := range finders {
			if lock := find(t); lock != nil {
				return lock
			}
		}
		return nil
	}
}

// IsInterpreter reports whether a native frame is some runtime's own. Its module's file is nil if it has none.
func (rs Runtimes) IsInterpreter(module objfile.Loaded, f *unwind.Frame) bool {
	return f.IsGenerated || module.File != nil && slices.ContainsFunc(rs, func(r found) bool {
		return r.reader != nil && r.reader.IsInterpreter(module, f)
	})
}
