package dedupe

import (
	"slices"
	"syscall"

	"github.com/stackyard/stackyard/internal/binary/addr"
)

// Runtime names that of a language, by a string that each program with it contains.
type Runtime string

// Traits are what a witness shows of the failure itself. Most printed reports name no process, and only these
// tell one from the core of another process that died in the same container at the same time. A zero field is unknown.
type Traits struct {
	// Runtime is the one that printed a report. Lacks lists those that a core's program certainly does not have.
	Runtime Runtime   `json:",omitempty"`
	Lacks   []Runtime `json:",omitempty"`
	// Two witnesses of one death have at least one of Signals in common, and at least one of Addresses, which are of code.
	Signals   []syscall.Signal `json:",omitempty"`
	Addresses []addr.Runtime   `json:",omitempty"`
}

// excludes reports whether one is of a program that cannot have printed the other.
func (t *Traits) excludes(other *Traits) bool {
	return slices.Contains(t.Lacks, other.Runtime) || slices.Contains(other.Lacks, t.Runtime)
}

// has is false for a core whose files are missing, of which nothing is certain.
func (t *Traits) has(r Runtime) bool {
	return r != "" && len(t.Lacks) > 0 && !slices.Contains(t.Lacks, r)
}

// resembles reports whether both may be of one failure. If not, they can still be of one process, whose handler failed too.
func (t *Traits) resembles(other *Traits) bool {
	// Some handlers print the byte before a return address.
	isNear := func(a, b addr.Runtime) bool { return max(a, b)-min(a, b) <= 1 }
	isSame := func(a, b syscall.Signal) bool { return a == b }
	return mayShare(t.Signals, other.Signals, isSame) && mayShare(t.Addresses, other.Addresses, isNear)
}

func mayShare[T any](some, others []T, match func(a, b T) bool) bool {
	return len(some) == 0 || len(others) == 0 || slices.ContainsFunc(some, func(a T) bool {
		return slices.ContainsFunc(others, func(b T) bool { return match(a, b) })
	})
}
