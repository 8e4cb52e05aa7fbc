// Package live takes the stacks of a process that goes on running, and that must not notice.
//
// Stopping a thread cuts its system call short. Most calls then begin again by themselves, but a write
// returns with a part of its bytes, and epoll_wait starts its time-out anew. So a thread that sleeps in
// such a call is not stopped at all. Its stack stands still, and /proc says where that begins.
//
// Start with Dump.
package live

import (
	"errors"
	"io/fs"
	"maps"
	"slices"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/process"
	"github.com/stackyard/stackyard/internal/process/objfile"
	"github.com/stackyard/stackyard/internal/process/procfs"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/capture/snapshot"
	"github.com/stackyard/stackyard/services/runner/supervise/tracer"
)

// maxAttempts is how often a process is read, while threads that were not stopped move.
const maxAttempts = 3

// ErrGone says that a process has ended.
var ErrGone = errors.New("there is no such process")

// Stacks are those of one process. Its occurrence is a hang if it is deadlocked, and else has no kind.
type Stacks struct {
	*snapshot.Snapshot
	// Activity has what each thread was doing.
	Activity map[int32]Activity
}

// rooted is a process whose debug files lie in another file system than ours.
type rooted struct {
	*procfs.Process
	root *objfile.Root
}

func (p rooted) Root() *objfile.Root { return p.root }

type dumper struct {
	Stacks
	process *procfs.Process
	// via is one of its threads, as the first may have ended.
	via     procfs.ID
	threads map[procfs.ID]*thread
}

// Dump takes a process, or any of its threads. root is where its debug files lie, or nil. The caller closes the result.
func Dump(id procfs.ID, root *objfile.Root) (Stacks, error) {
	pid := id.Status().Process
	d := &dumper{threads: map[procfs.ID]*thread{}}
	d.listThreads(pid)
	if len(d.threads) == 0 {
		return Stacks{}, ErrGone
	}
	d.via = slices.Min(slices.Collect(maps.Keys(d.threads)))
	var err error
	d.process, err = procfs.Open(d.via)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return Stacks{}, errors.New("it may not be read: that takes CAP_SYS_PTRACE, " +
			"or that it is the same user's and kernel.yama.ptrace_scope is 0. Try sudo")
	case len(d.process.Mappings()) == 0 && d.via.Status().Process != 0:
		return Stacks{}, errors.New("it is a thread of the kernel")
	case err != nil:
		return Stacks{}, ErrGone
	}
	defer d.process.Close()
	described := &events.Process{Pid: int32(pid), Executable: d.via.Executable()}
	d.Snapshot = snapshot.New(described, nil)
	d.Guard(func() { d.Snapshot = snapshot.New(described, rooted{d.process, root}) })
	o := d.Occurrence
	o.Kind, o.Cause, o.Signal, o.Time = events.Kind_KIND_UNSPECIFIED, events.Cause_CAUSE_STILL_RUNNING, nil, timestamppb.Now()
	d.readThreads()
	d.Finish()
	if len(o.Stacks) == 0 {
		d.Close()
		return Stacks{}, errors.New("it has ended, or is no 64-bit program")
	}
	return d.Stacks, nil
}

func (d *dumper) listThreads(of procfs.ID) {
	for _, id := range of.Threads() {
		if d.threads[id] != nil {
			continue
		}
		if status := id.Status(); status.Process != 0 && status.State != 'Z' {
			described := process.Thread{ID: int32(id), Name: id.Name(), OwnPID: int32(status.OwnPID), OwnID: int32(status.OwnTID)}
			d.threads[id] = &thread{Thread: described, isStuck: status.State == 'D'}
		}
	}
}

func (d *dumper) readThreads() {
	for _, t := range d.threads {
		if t.look() {
			isWhole := d.Rehearse(t.asleep())
			t.isSpared = t.isStuck || tracer.MayBeHalfDone(t.call) || isWhole && !t.beginsAgainUnnoticed()
		}
	}
	d.FindGoroutines()
	var unread []int32
	var refusal error
	for range maxAttempts {
		var stopped []procfs.ID
		for id, t := range d.threads {
			if !t.isSpared {
				stopped = append(stopped, id)
			}
		}
		refusal = tracer.Hold(d.process.Memory(), stopped, func(held tracer.Held) { unread = d.addThreads(held) })
		if len(unread) == 0 {
			break
		}
	}
	if len(unread) > 0 {
		slices.Sort(unread)
		d.Note("the stacks of these threads are missing, as they ran and could not be stopped: %v", unread)
	}
	if refusal != nil {
		d.Note("the process was read without being stopped: %v", refusal)
	}
}

// addThreads returns those that were neither held nor asleep all the while.
func (d *dumper) addThreads(held tracer.Held) (unread []int32) {
	d.listThreads(d.via)
	d.Activity = map[int32]Activity{}
	asleep := map[procfs.ID]bool{}
	for id, t := range d.threads {
		if _, isHeld := held[id]; !isHeld {
			asleep[id] = t.look()
		}
	}
	mappings, _ := procfs.Mappings(d.via) // one that has just ended has none
	d.Restart(mappings)
	for id, t := range d.threads {
		if regs, isHeld := held[id]; isHeld {
			t.Regs, t.IsAsleep = regs, false
			d.add(t)
			continue
		}
		// The rehearsal reads its stack into the snapshot's cache, from which it is then added.
		if asleep[id] {
			d.Rehearse(t.asleep())
		}
		switch {
		case asleep[id] && t.hasNotMoved():
			d.add(t)
		case id.Status().Process != 0:
			t.isSpared = false
			unread = append(unread, t.ID)
			d.Activity[t.ID] = Running
			d.AddUnreadThread(&t.Thread)
		}
	}
	d.Guard(d.AddGoroutines)
	return unread
}

func (d *dumper) add(t *thread) {
	d.Guard(func() { d.AddThread(&t.Thread) })
	d.Activity[t.ID] = t.activity()
}

// Activity says how likely a thread is to be why its program does not end. The higher it is, the likelier.
type Activity int

// The activities.
const (
	// AwaitingProcess is waiting for a child, or for the other end of a pipe.
	AwaitingProcess Activity = iota
	Waiting
	Running
)

func (t *thread) activity() Activity {
	number, result := int64(t.Regs.Orig_rax), int64(t.Regs.Rax)
	switch {
	case number < 0, result >= 0:
		return Running
	case number == unix.SYS_WAIT4, number == unix.SYS_WAITID, number == unix.SYS_RT_SIGSUSPEND, t.isAtPipe():
		return AwaitingProcess
	}
	return Waiting
}
