package spool

import (
	"errors"
	"fmt"
	"strings"

	"github.com/stackyard/stackyard/internal/atomicfile"
	"github.com/stackyard/stackyard/internal/wire"
)

// ErrNoRoom says that the spool, or a service's share of it, is full.
var ErrNoRoom = errors.New("the spool is full")

// leastSize is what a file counts as, which bounds their number too.
const leastSize = 16 << 10

// serviceTag stands for a service at the end of its files' names, after an @.
type serviceTag string

func tagOf(service string) serviceTag { return serviceTag(wire.Digest(service)[:12]) }

func (t serviceTag) mark(name string) string { return name + "@" + string(t) }

// tagIn returns something unique for a file that has none.
func tagIn(name string) serviceTag { return serviceTag(name[strings.LastIndexByte(name, '@')+1:]) }

// room returns how much a service may add to directories that share a limit. It may hold as
// much as is left free, so the first gets half, the next a quarter, and there is room for one more.
func (s *Spool) room(tag serviceTag, limit int64, dirs ...string) int64 {
	for _, dir := range dirs {
		files, _ := atomicfile.List(s.path(dir)) // writing will report what is wrong
		for _, f := range files {
			size := max(f.Size(), leastSize)
			if limit -= size; tagIn(f.Name()) == tag {
				limit -= size
			}
		}
	}
	return limit / 2
}

func (s *Spool) checkRoom(tag serviceTag) error {
	if s.room(tag, s.eventLimit, openDir, sealedDir) <= 0 {
		return fmt.Errorf("%w: this service has its share of the %d MiB for undelivered crashes in %s", ErrNoRoom, s.eventLimit>>20, s.dir)
	}
	return nil
}
