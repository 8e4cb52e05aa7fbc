package render

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stackyard/stackyard/internal/plaintext"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	// maxDumpLines is what a dump shows of a stack, unless it is Full.
	maxDumpLines = 200
	// maxDeadlockLines is how many of the waits in deadlocks are spelled out at the top.
	maxDeadlockLines = 16
)

// Dump renders all threads of a process that runs.
func (s Style) Dump(o *events.Occurrence) string {
	s.isDump = true
	p := page{Style: s}
	name := fmt.Sprintf("Process %d, %s", o.GetProcess().GetPid(), plaintext.Clip(filepath.Base(o.GetProcess().GetExecutable()), maxName))
	if labels := o.GetOrigin().GetLabels(); labels["pod"] != "" {
		name += ", in pod " + plaintext.Clip(labels["namespace"]+"/"+labels["pod"], maxName)
	}
	if node := o.GetOrigin().GetLabels()["node"]; node != "" {
		name += ", on " + plaintext.Clip(node, maxName)
	}
	fmt.Fprintf(&p, "%s: %s\n", p.paint(bold, name), countThreads(o))
	for _, line := range deadlock(o) {
		p.line("%s", p.paint(red, line))
	}
	p.foldedThreads(o, o.GetStacks(), maxDumpLines)
	p.notes(o)
	return p.String()
}

func isGoroutine(t *events.Thread) bool { return strings.HasPrefix(t.GetLabel(), "goroutine ") }

func countThreads(o *events.Occurrence) string {
	threads, goroutines := 0, 0
	for _, stack := range o.GetStacks() {
		for _, t := range append([]*events.Thread{stack.GetThread()}, stack.GetIdenticalThreads()...) {
			if isGoroutine(t) {
				goroutines++
			} else {
				threads++
			}
		}
	}
	if goroutines == 0 {
		return Count(threads, "thread")
	}
	return Count(threads, "thread") + ", and " + Count(goroutines, "goroutine") + " on none of them"
}

// deadlock has a line for each thread that is part of one.
func deadlock(o *events.Occurrence) (lines []string) {
	for _, s := range o.GetStacks() {
		if s.GetBlocker().GetDeadlocked() && len(lines) < maxDeadlockLines {
			lines = append(lines, fmt.Sprintf("Deadlock: %s waits for %s.", threadText(s.GetThread()), blockerText(o, s)))
		}
	}
	return lines
}

// waitSuffix goes after the name of a stack's thread.
func waitSuffix(o *events.Occurrence, s *events.Stack) string {
	if s.GetBlocker() == nil {
		return ""
	}
	return ", waiting for " + blockerText(o, s)
}

var lockTypes = map[events.BlockerType]string{
	events.BlockerType_BLOCKER_TYPE_UNSPECIFIED:     "lock",
	events.BlockerType_BLOCKER_TYPE_MUTEX:           "mutex",
	events.BlockerType_BLOCKER_TYPE_READ_WRITE_LOCK: "read-write lock",
	events.BlockerType_BLOCKER_TYPE_MONITOR:         "monitor",
}

func blockerText(o *events.Occurrence, s *events.Stack) string {
	b := s.GetBlocker()
	holder := fmt.Sprint("thread ", b.GetHolder())
	if i := slices.IndexFunc(o.GetStacks(), func(other *events.Stack) bool { return other.GetThread().GetId() == b.GetHolder() }); i >= 0 {
		holder = threadText(o.GetStacks()[i].GetThread())
	}
	if b.GetType() == events.BlockerType_BLOCKER_TYPE_THREAD {
		return holder + " to end"
	}
	lock := fmt.Sprintf("the %s at %#x", lockTypes[b.GetType()], b.GetAddress())
	if l := b.GetLocation(); l.GetName() != "" && l.GetOffset() == 0 {
		lock = fmt.Sprintf("%s `%s`", lockTypes[b.GetType()], plaintext.Clip(l.GetName(), maxName))
	} else if l.GetName() != "" {
		lock = fmt.Sprintf("the %s %d bytes into `%s`", lockTypes[b.GetType()], l.GetOffset(), plaintext.Clip(l.GetName(), maxName))
	}
	switch {
	case b.GetHolder() == 0:
		return lock
	case b.GetHolder() == s.GetThread().GetId():
		return lock + ", which it holds itself"
	case b.GetHolderEnded():
		return fmt.Sprintf("%s, which %s has left locked: that has ended, or is in the process that forked this one", lock, holder)
	}
	return fmt.Sprintf("%s, held by %s", lock, holder)
}
