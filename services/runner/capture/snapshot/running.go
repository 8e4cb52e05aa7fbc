package snapshot

import (
	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/cfi"
	"github.com/stackyard/stackyard/internal/process"
	"github.com/stackyard/stackyard/internal/process/unwind"
	"github.com/stackyard/stackyard/pkg/events"
)

// A process that goes on running should stand still as briefly as it can. So its threads are unwound once before it
// is stopped, which opens its files and reads their tables, and then again.

// Rehearse unwinds a thread without adding it, and reports whether its stack is whole.
func (s *Snapshot) Rehearse(t *process.Thread) (isWhole bool) {
	s.Guard(func() {
		stack := unwind.Walk(s.image, t.Registers())
		isWhole = stack.End == events.StackEnd_STACK_END_ROOT
	})
	return isWhole
}

// Restart forgets the threads and the memory of a process that has run since.
func (s *Snapshot) Restart(mappings process.Mappings) {
	s.image.Renew(mappings)
	s.others, s.threads, s.goroutines = nil, nil, nil
	s.findLock = nil
}

// AddUnreadThread lists one whose registers are not known.
func (s *Snapshot) AddUnreadThread(t *process.Thread) {
	stack := &events.Stack{Thread: &events.Thread{Id: t.ID, Name: t.Name}}
	s.others = append(s.others, stack)
	s.threads = append(s.threads, &thread{stack: stack, ownID: t.OwnID})
}

// FunctionStart makes an image an unwind.Partial, for the threads that are read as they sleep.
func (im image) FunctionStart(pc addr.Runtime, row *cfi.Row) addr.Runtime {
	return im.Code(pc).Bias.Runtime(row.Function)
}
