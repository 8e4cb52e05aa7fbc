package branch

import (
	"iter"

	"github.com/stackyard/stackyard/internal/addr"
	"github.com/stackyard/stackyard/internal/bytesio"
)

// Taken is a branch as a process took it.
type Taken struct {
	From, To addr.Runtime
	// Return may be unset for one, as not all hardware tells.
	Return, Mispredicted bool
}

// Stack is branches that a thread took in a row, the oldest first.
type Stack []Taken

// kernelStart is above all of a process's addresses.
const kernelStart = 1 << 63

// Runs yields each branch with the source of the next, which is 0 after the last. A
// detour through the kernel is left out, as the thread goes on where it was.
func (s Stack) Runs() iter.Seq2[Taken, addr.Runtime] {
	return func(yield func(Taken, addr.Runtime) bool) {
		var last *Taken
		for i := range s {
			if s[i].From|s[i].To >= kernelStart || s[i].From|s[i].To == 0 {
				continue
			}
			if last != nil && !yield(*last, s[i].From) {
				return
			}
			last = &s[i]
		}
		if last != nil {
			yield(*last, 0)
		}
	}
}

// Count returns the kind of the branch's trace, and a count of one.
func (t Taken) Count() (kind Kind, n Count) {
	if n.Taken = 1; t.Mispredicted {
		n.Mispredicted = 1
	}
	if t.Return {
		kind = Return
	}
	return kind, n
}

// EntrySize is that of the kernel's struct perf_branch_entry.
const EntrySize = 24

// AppendEntries takes an array of those, which has the newest first.
func (s Stack) AppendEntries(entries []byte) Stack {
	const typeShift, typeReturn = 20, 6
	for at := len(entries) - EntrySize; at >= 0; at -= EntrySize {
		r := bytesio.At(entries, uint64(at))
		from, to, flags := r.U64(), r.U64(), r.U64()
		s = append(s, Taken{addr.Runtime(from), addr.Runtime(to), flags>>typeShift&15 == typeReturn, flags&1 != 0})
	}
	return s
}
