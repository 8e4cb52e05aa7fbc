package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/client"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/objfile"
	"github.com/stackyard/stackyard/services/runner/spool"
)

const (
	// linger keeps the connection between the crashes of a loop, and samplingLinger between batches.
	linger         = 2 * time.Second
	samplingLinger = time.Minute
	// retryPeriod is how often a running program's undelivered crashes are tried again.
	retryPeriod = 10 * time.Second
	// warningPeriod is how often it is said that samples cannot be delivered.
	warningPeriod = 10 * time.Minute
	// slowReport is when to say why the user is waiting.
	slowReport = 3 * time.Second
	// An embedded pipeline is worth waiting for, as it ends with us. A fleet's goes on.
	embeddedPatience = 10 * time.Minute
	fleetPatience    = 30 * time.Second
	// batchesUnderWay keeps the pipeline busy while a file is read, and the reader's memory constant.
	batchesUnderWay = 4
)

// courier spools each crash at once, and delivers it beside the running program.
type courier struct {
	Config
	// sampling says that samples come every few seconds.
	sampling    bool
	places      []place
	wake        chan struct{}
	ended, done chan struct{}

	warnedAt time.Time

	mu sync.Mutex
	// waiting holds the crashes that the user has not been told of.
	waiting []*waitingCrash
	shorter sync.Cond
}

type waitingCrash struct {
	*events.Occurrence
	// spooledAs is the ID under which it counts, or "" if it could not be kept.
	spooledAs string
	// delivered says that the bus has it.
	delivered bool
}

// startCourier returns one that works until finish is called.
func startCourier(ctx context.Context, config Config, sampling bool) *courier {
	c := &courier{Config: config, sampling: sampling, places: places(config.Site), wake: make(chan struct{}, 1), ended: make(chan struct{}), done: make(chan struct{})}
	c.shorter.L = &c.mu
	go func() {
		defer close(c.done)
		c.run(ctx)
	}()
	return c
}

// finish returns once the user has been told of all.
func (c *courier) finish() {
	close(c.ended)
	<-c.done
}

// keepFiles must come before what needs them is taken.
func (c *courier) keepFiles(service string, files []objfile.Upload) (errs []error) {
	for _, f := range files {
		if _, err := c.keep(func(p *place) error { return p.AddFile(service, f.Module, f.Name, f.BaseName, f.Open) }); err != nil {
			errs = append(errs, fmt.Errorf("%s could not be kept for its symbols: %w", f.BaseName, err))
		}
	}
	return errs
}

func (c *courier) keepFilesOf(o *events.Occurrence, files []objfile.Upload) {
	for _, err := range c.keepFiles(c.Origin.GetService(), files) {
		o.Diagnostics = append(o.Diagnostics, err.Error())
	}
}

func (c *courier) takeSamples(batch *wire.SampleBatch) error {
	_, err := c.keep(func(p *place) error { return p.AddSamples(batch) })
	c.enqueue()
	return err
}

// take keeps an occurrence that has just happened. It never waits for the bus.
func (c *courier) take(o *events.Occurrence) {
	crash := &waitingCrash{Occurrence: o}
	c.spool(func(p *place) error {
		id, err := p.Add(o)
		if err == nil {
			crash.spooledAs = id
		}
		return err
	})
	// A repeat that the spool folded into an earlier crash is told with that one.
	if crash.spooledAs == "" || crash.spooledAs == o.GetId() {
		c.enqueue(crash)
	} else {
		c.enqueue()
	}
}

// takeRead keeps occurrences that were read from a file. It waits while too many are under way.
func (c *courier) takeRead(all []*events.Occurrence) {
	kept := c.spool(func(p *place) error { return p.AddEach(all) })
	var crashes []*waitingCrash
	for _, o := range all {
		if crashes = append(crashes, &waitingCrash{Occurrence: o}); kept {
			crashes[len(crashes)-1].spooledAs = o.GetId()
		}
	}
	c.enqueue(crashes...)
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.waiting) > batchesUnderWay*len(all) {
		c.shorter.Wait()
	}
}

func (c *courier) spool(add func(*place) error) (kept bool) {
	where, err := c.keep(add)
	if where == nil {
		c.Log.Warn("this crash cannot be saved, and will not be counted", "error", err)
	} else if where.private != "" {
		c.Log.Warn("the data directory cannot take this crash, so it waits in " + where.dir)
	}
	return where != nil
}

func (c *courier) enqueue(crashes ...*waitingCrash) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting = append(c.waiting, crashes...)
	select {
	case c.wake <- struct{}{}:
	default:
	}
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
			if c.hasEnded() {
				last = len(c.wake) == 0
			} else {
				retry = time.After(retryPeriod)
			}
		}
	}
}

func (c *courier) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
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
	c.waiting[0], c.waiting = nil, c.waiting[1:]
	c.shorter.Broadcast()
}

// deliver is a site.Job.
func (c *courier) deliver(ctx context.Context, conn *bus.Conn) error {
	stay := linger
	if c.sampling {
		stay = samplingLinger
	}
	for {
		if err := c.deliverWaiting(ctx, conn); err != nil {
			return err
		}
		select {
		case <-c.wake:
		case <-c.ended:
			return nil
		case <-time.After(stay):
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
	slow := time.AfterFunc(slowReport, func() {
		if len(crashes) > 0 || c.hasEnded() {
			c.Log.Info("waiting for symbols to be stored and indexed")
		}
	})
	defer slow.Stop()
	own := []string{}
	for _, crash := range crashes {
		own = append(own, crash.spooledAs)
	}
	if c.sampling {
		own = nil // so that all goes
	}
	var samplesWait error
	if err := drain(ctx, c.Site, conn, own); errors.Is(err, spool.ErrFilesWait) {
		c.Log.Warn(err.Error())
	} else if errors.Is(err, spool.ErrSamplesWait) {
		samplesWait = err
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
		crash.delivered = true
	}
	for _, crash := range crashes {
		if crash.spooledAs == "" {
			c.Uncounted(crash.Occurrence)
		} else if receipt, err := client.Receipt(ctx, conn, crash.GetOrigin().GetService(), crash.spooledAs); err == nil {
			c.Counted(receipt, !proto.Equal(receipt.GetReadTime(), crash.GetReadTime()))
		} else {
			return err
		}
		c.told()
		slow.Reset(slowReport)
	}
	return samplesWait
}

// giveUp shows what there is. The crashes stay where they are, and count later.
func (c *courier) giveUp(err error) {
	crashes := c.untold()
	switch kept := slices.DeleteFunc(slices.Clone(crashes), func(crash *waitingCrash) bool { return crash.spooledAs == "" }); {
	case len(kept) > 0 && kept[len(kept)-1].delivered && !c.Site.Embedded():
		c.Log.Warn("the crash is delivered, and the fleet will name and count it, but its report cannot be shown here", "error", err)
	case len(kept) > 0:
		c.Log.Warn("the crash is saved, and will be named and counted by a later command; for now that fails", "error", err)
	case c.sampling && time.Since(c.warnedAt) > warningPeriod:
		c.Log.Warn("the samples are saved, and wait to be delivered; for now that fails", "error", err)
		c.warnedAt = time.Now()
	}
	for _, crash := range crashes {
		c.Uncounted(crash.Occurrence)
		c.told()
	}
}
