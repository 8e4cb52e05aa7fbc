package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/client"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/snapshot"
	"github.com/stackyard/stackyard/services/runner/spool"
)

const (
	// linger keeps the connection between the crashes of a loop.
	linger = 2 * time.Second
	// retryPeriod is how often a running program's undelivered crashes are tried again.
	retryPeriod = 10 * time.Second
	// slowReport is when to say why the user is waiting.
	slowReport = 3 * time.Second
	// An embedded pipeline is worth waiting for, as it ends with us. A fleet's goes on.
	embeddedPatience = 10 * time.Minute
	fleetPatience    = 30 * time.Second
)

// courier spools each crash at once, and delivers it beside the running program.
type courier struct {
	Config
	places []place
	wake   chan struct{}
	ended  chan struct{}

	mu sync.Mutex
	// waiting holds the crashes that the user has not been told of.
	waiting []*waitingCrash
}

type waitingCrash struct {
	*events.Occurrence
	// spooledAs is the ID under which it counts, or "" if it could not be kept.
	spooledAs string
}

func newCourier(config Config) *courier {
	return &courier{Config: config, places: places(config.Site), wake: make(chan struct{}, 1), ended: make(chan struct{})}
}

func (c *courier) take(o *events.Occurrence, files []snapshot.File) {
	for _, f := range files {
		if _, err := c.keep(func(p *place) error { return p.AddFile(f.Module, f.Name, f.BaseName, f.Open) }); err != nil {
			o.Diagnostics = append(o.Diagnostics, fmt.Sprintf("%s could not be kept for its symbols: %v", f.BaseName, err))
		}
	}
	crash := &waitingCrash{Occurrence: o}
	where, err := c.keep(func(p *place) error {
		id, err := p.Add(o)
		if err == nil {
			crash.spooledAs = id
		}
		return err
	})
	if where == nil {
		c.Log.Warn("this crash cannot be saved, and will not be counted", "error", err)
	} else if where.private != "" {
		c.Log.Warn("the data directory cannot take this crash, so it waits in " + where.dir)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// A repeat that the spool folded into an earlier crash is told with that one.
	if crash.spooledAs == "" || crash.spooledAs == o.GetId() {
		c.waiting = append(c.waiting, crash)
	}
	select {
	case c.wake <- struct{}{}:
	default:
	}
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

func (c *courier) run(ctx context.Context) {
	var retry <-chan time.Time
	for last := false; !last; {
		select {
		case <-c.wake:
		case <-retry:
		case <-c.ended:
			if last = true; len(c.wake) == 0 && retry == nil {
				return
			}
		}
		err := c.Site.Do(ctx, c.deliver)
		if retry = nil; err != nil {
			c.giveUp(err)
			select {
			case <-c.ended:
				last = len(c.wake) == 0
			default:
				retry = time.After(retryPeriod)
			}
		}
	}
}

func (c *courier) untold() []*waitingCrash {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.waiting)
}

func (c *courier) told() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting = c.waiting[1:]
}

// deliver is a site.Job.
func (c *courier) deliver(ctx context.Context, conn *bus.Conn) error {
	for {
		if err := c.deliverWaiting(ctx, conn); err != nil {
			return err
		}
		select {
		case <-c.wake:
		case <-c.ended:
			return nil
		case <-time.After(linger):
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}

func (c *courier) deliverWaiting(ctx context.Context, conn *bus.Conn) error {
	select {
	case <-c.wake: // this round covers it
	default:
	}
	crashes := c.untold()
	defer time.AfterFunc(slowReport, func() { c.Log.Info("waiting for symbols to be stored and indexed") }).Stop()
	own := []string{}
	for _, crash := range crashes {
		own = append(own, crash.spooledAs)
	}
	if err := drain(ctx, c.Site, conn, own); errors.Is(err, spool.ErrFilesWait) {
		c.Log.Warn(err.Error())
	} else if err != nil {
		return err
	}
	patience := embeddedPatience
	if !c.Site.Embedded() {
		patience = fleetPatience
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, crash := range crashes {
		if crash.spooledAs == "" {
			c.Uncounted(crash.Occurrence)
		} else if receipt, err := client.Receipt(ctx, conn, crash.GetOrigin().GetService(), crash.spooledAs); err == nil {
			c.Counted(receipt)
		} else {
			return err
		}
		c.told()
	}
	return nil
}

// giveUp shows what there is. The crashes stay where they are, and count later.
func (c *courier) giveUp(err error) {
	crashes := c.untold()
	if slices.ContainsFunc(crashes, func(crash *waitingCrash) bool { return crash.spooledAs != "" }) {
		c.Log.Warn("the crash is saved, and will be named and counted by a later command; for now that fails", "error", err)
	}
	for _, crash := range crashes {
		c.Uncounted(crash.Occurrence)
		c.told()
	}
}
