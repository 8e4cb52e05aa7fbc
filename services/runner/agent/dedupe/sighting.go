package dedupe

import (
	"slices"
	"syscall"
	"time"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/occurrence/fact"
	"github.com/stackyard/stackyard/internal/process/procfs"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/pods"
)

// Key names a sighting. It is the same whenever that is read again.
type Key string

// Sighting is what one witness knows of a death. A zero field is unknown.
type Sighting struct {
	Key    Key
	Source events.Source
	// From and Until are apart for a report that took time to print.
	From, Until time.Time
	// Placed says that Container is known, be it as none.
	Placed    bool      `json:",omitempty"`
	Container pods.Name `json:",omitzero"`
	// Process and Thread are the node's IDs, and OwnID is the process's in its own namespace.
	Process, Thread, OwnID procfs.ID    `json:",omitempty"`
	PC, SP                 addr.Runtime `json:",omitempty"`
	// Programs are the names by which the program may go.
	Programs []string `json:",omitempty"`
	Signal   Signal   `json:",omitempty"`
	// Exit is the signal that ended it. KilledItself says that it sent that with kill, with no fault before.
	Exit         syscall.Signal `json:",omitempty"`
	KilledItself bool           `json:",omitempty"`
	Traits       Traits         `json:",omitzero"`
}

// Supervisor is the Source of what systemd says of a service's end. It knows the unit, but not the process.
const Supervisor = events.Source_SOURCE_PROCESS

// DumpLog is the Source of what systemd-coredump logs. Its core may have been read before it was deleted.
const DumpLog events.Source = -1

// Signal is how a process died, or for a report how it may die next.
type Signal string

// The kinds of Signal.
const (
	// Abort is all that a panic or a sanitizer's report leads to. Its process may as well exit, or live on.
	Abort Signal = "abort"
	// Fault is any other that dumps a core. A handler's dump may be followed by either.
	Fault Signal = "fault"
	// Killed is an OOM kill, which has no other witness.
	Killed Signal = "killed"
)

// SignalOf takes a core's or a kernel line's occurrence.
func SignalOf(o *events.Occurrence) Signal {
	switch exit := syscall.Signal(o.GetProcess().GetExitSignal()); {
	case o.GetCause() == events.Cause_CAUSE_OUT_OF_MEMORY:
		return Killed
	case exit == syscall.SIGABRT && o.GetMessage() == "", // an assertion that has its own words is another failure
		exit == syscall.SIGILL, syscall.Signal(o.GetSignal().GetNumber()) == syscall.SIGILL,
		// A container's first process ignores the signal that it sends itself, and abort then ends in a hlt.
		o.GetCause() == events.Cause_CAUSE_GENERAL_PROTECTION,
		exit == syscall.SIGSEGV && syscall.Signal(o.GetSignal().GetNumber()) == syscall.SIGABRT && o.GetMessage() == "":
		return Abort
	}
	return Fault
}

const (
	// nearby allows for systemd's times, which are whole seconds, and for a busy node.
	nearby = 5 * time.Second
	// sameProcess is for witnesses that name one process. Only the reuse of its ID could mislead.
	sameProcess = 5 * time.Minute
)

func (s *Sighting) distance(other *Sighting) time.Duration {
	return max(0, s.From.Sub(other.Until), other.From.Sub(s.Until))
}

func (s *Sighting) sharesProgram(other *Sighting) bool {
	return slices.ContainsFunc(s.Programs, func(name string) bool { return slices.Contains(other.Programs, name) })
}

// contradicts reports whether two sightings cannot be of one death.
func (s *Sighting) contradicts(other *Sighting) bool {
	a, b := s.Container, other.Container
	switch {
	case s.Source == other.Source, s.Signal == Killed, other.Signal == Killed, s.Traits.excludes(&other.Traits),
		fact.Differ(s.Process, other.Process), fact.Differ(s.OwnID, other.OwnID),
		s.Placed && other.Placed && (a.UID != b.UID || fact.Differ(a.Container, b.Container) || fact.Differ(a.Log, b.Log)):
		return true
	case s.Source == events.Source_SOURCE_TEXT:
		return s.Signal == Abort && other.Signal != Abort
	case other.Source == events.Source_SOURCE_TEXT:
		return other.Signal == Abort && s.Signal != Abort
	}
	return false
}

// echoes reports whether a sighting is of a wrapper, such as unshare, that has passed on the other's death by raising its signal.
// It learns of that death only once the core is stored, which may take minutes.
func (s *Sighting) echoes(other *Sighting) bool {
	a, b := s.Container, other.Container
	return s.KilledItself && !other.KilledItself && s.Exit == other.Exit && !s.sharesProgram(other) &&
		a.UID == b.UID && a.Container == b.Container && a.Unit == b.Unit && other.From.Sub(s.From) <= nearby && s.distance(other) <= sameProcess
}

// evidence is how surely two sightings that do not contradict each other are of one death.
type evidence int

const (
	none evidence = iota
	byRuntime
	byName
	byContainer
	byRegisters
	byID
)

// isStrayCoreOf is for a report that names no program, as a panic does not, and the core of a process that was never seen.
// Such a runtime prints before it aborts, so the core has some report, and the number of deaths holds whichever it joins.
func (s *Sighting) isStrayCoreOf(report *Sighting) bool {
	return !s.Placed && len(report.Programs) == 0 && s.Traits.has(report.Traits.Runtime)
}

func (s *Sighting) evidence(other *Sighting) evidence {
	sameContainer := s.Placed && other.Placed && fact.Agree(s.Container.UID, other.Container.UID)
	printed := s.Source == events.Source_SOURCE_TEXT || other.Source == events.Source_SOURCE_TEXT
	switch distance := s.distance(other); {
	case distance > sameProcess:
		return none
	case fact.Agree(s.Process, other.Process), fact.Agree(s.Thread, other.Thread),
		sameContainer && fact.Agree(s.OwnID, other.OwnID) && distance <= nearby:
		return byID
	case distance > nearby:
		return none
	case fact.Agree(s.PC, other.PC) && s.SP == other.SP:
		return byRegisters
	case fact.Agree(s.Container.Unit, other.Container.Unit) && (s.Source == Supervisor || other.Source == Supervisor):
		return byContainer
	case !printed, !s.Traits.resembles(&other.Traits):
		return none
	case sameContainer:
		return byContainer
	case s.sharesProgram(other):
		return byName
	case s.isStrayCoreOf(other), other.isStrayCoreOf(s):
		return byRuntime
	}
	return none
}
