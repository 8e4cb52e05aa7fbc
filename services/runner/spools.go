package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/site"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/services/runner/spool"
)

// drainPeriod is how soon a host delivers what a killed command left.
const drainPeriod = 500 * time.Millisecond

// place is somewhere to keep a spool.
type place struct {
	*spool.Spool
	dir string
	// private, if set, is a directory in a shared one, which must be ours alone.
	private string
}

// places returns the spool in the data directory, and then those that stand in
// for it when it is full. Each destination has its own, so that a crash never
// goes to a bus that it was not meant for.
func places(s *site.Site) []place {
	destination := "embedded"
	if !s.Embedded() {
		destination = wire.Digest(s.Servers)
	}
	all := []place{{dir: filepath.Join(s.Dir, "spool", destination)}}
	for _, shared := range []string{os.TempDir(), "/dev/shm"} {
		private := filepath.Join(shared, fmt.Sprintf("stackyard-%d", os.Geteuid()))
		all = append(all, place{dir: filepath.Join(private, wire.Digest(s.Dir, destination)), private: private})
	}
	for i := range all {
		all[i].Spool = spool.New(all[i].dir)
	}
	return all
}

// check returns an error unless the place is safe to use. With create, it makes a missing one.
func (p *place) check(create bool) error {
	if p.private == "" {
		return nil
	}
	if create {
		_ = os.Mkdir(p.private, 0o700) // Lstat tells what came of it
	}
	info, err := os.Lstat(p.private)
	if err == nil && (!info.IsDir() || info.Mode().Perm() != 0o700 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid()) {
		return fmt.Errorf("%s is not a private directory", p.private)
	}
	return err
}

// keep tries each place in turn. It returns the one that worked, or the first error.
func (c *courier) keep(add func(*place) error) (*place, error) {
	var first error
	for i := range c.places {
		p := &c.places[i]
		err := p.check(true)
		if err == nil {
			err = add(p)
		}
		if err == nil {
			return p, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}

// Drain delivers all that is spooled for a site, by any command.
func Drain(ctx context.Context, s *site.Site, conn *bus.Conn) error { return drain(ctx, s, conn, nil) }

// drain returns spool.ErrFilesWait only if nothing worse happened.
func drain(ctx context.Context, s *site.Site, conn *bus.Conn, urgent []string) error {
	var failure, filesWait error
	// A large file is likelier than its crash to have needed a stand-in, so those go first.
	for _, p := range slices.Backward(places(s)) {
		if p.check(false) != nil {
			continue
		}
		if err := p.Deliver(ctx, conn, s.Log, urgent); errors.Is(err, spool.ErrFilesWait) {
			filesWait = err
		} else {
			failure = cmp.Or(failure, err)
		}
	}
	return cmp.Or(failure, filesWait)
}

// KeepDraining calls Drain now and then, until ctx ends.
func KeepDraining(ctx context.Context, s *site.Site, conn *bus.Conn) {
	for delay := drainPeriod; bus.Sleep(ctx, delay) == nil; {
		if err := Drain(ctx, s, conn); err == nil {
			delay = drainPeriod
		} else if ctx.Err() == nil {
			s.Log.Warn("the spool is not delivered", "error", err)
			delay = min(2*delay, time.Minute)
		}
	}
}
