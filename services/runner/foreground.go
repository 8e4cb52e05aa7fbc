package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/client"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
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
	// maxReceipts is how many are asked for at once.
	maxReceipts = 256
)

// foreground serves a command that a person watches. Beside the running program,
// it connects when there is something to deliver, flushes the queue, and tells
// the user of each crash once the reporter's receipt says which issue it is.
type foreground struct {
	spooler
	// sampling says that samples come every few seconds.
	sampling bool
	// hasSamples is set once any have been spooled.
	hasSamples  atomic.Bool
	wake        chan struct{}
	ended, done chan struct{}
	warnedAt    time.Time

	mu sync.Mutex
	// untold holds the crashes that the user has not been told of, in order.
	untold  []*untoldCrash
	shorter sync.Cond
	imports []untoldImport
}

type untoldCrash struct {
	*events.Occurrence
	// spooled is false if it could not be kept, and delivered says that the bus has it.
	spooled, delivered bool
}

// startForeground returns one that works until finish is called.
func startForeground(ctx context.Context, config Config, sampling bool) *foreground {
	f := &foreground{
		spooler:  spooler{Config: config, queue: spool.NewQueue(config.Backend.Dir, config.Backend.Servers)},
		sampling: sampling,
		wake:     make(chan struct{}, 1),
		ended:    make(chan struct{}),
		done:     make(chan struct{}),
	}
	f.samplesAdded = func() {
		f.hasSamples.Store(true)
		f.enqueue()
	}
	f.shorter.L = &f.mu
	go func() {
		defer close(f.done)
		f.run(ctx)
	}()
	return f
}

// finish returns once the user has been told of all.
func (f *foreground) finish() {
	close(f.ended)
	<-f.done
}

// expectCrash starts the bus and the services, or connects to them, while a crash is still being captured.
func (f *foreground) expectCrash() { f.enqueue() }

// take keeps an occurrence that has just happened. It never waits for the bus.
func (f *foreground) take(o *events.Occurrence) {
	var countedAs string
	spooled := f.keepOrLose(1, func(to *spool.Spool) (err error) {
		countedAs, err = to.Add(o)
		return err
	})
	if spooled && countedAs != o.GetId() {
		f.enqueue() // the spool folded it into an earlier crash, and it is told with that one
	} else {
		f.enqueue(&untoldCrash{Occurrence: o, spooled: spooled})
	}
}

// takeRead keeps occurrences that were read from a file. It waits while too many are under way.
func (f *foreground) takeRead(all []*events.Occurrence) {
	spooled := f.keepOrLose(len(all), func(to *spool.Spool) error { return to.AddEach(all) })
	var crashes []*untoldCrash
	for _, o := range all {
		crashes = append(crashes, &untoldCrash{Occurrence: o, spooled: spooled})
	}
	f.enqueue(crashes...)
	f.mu.Lock()
	defer f.mu.Unlock()
	for len(f.untold) > batchesUnderWay*len(all) {
		f.shorter.Wait()
	}
}

func (f *foreground) enqueue(crashes ...*untoldCrash) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.untold = append(f.untold, crashes...)
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

func (f *foreground) pending() []*untoldCrash {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.untold)
}

func (f *foreground) dropFirst() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.untold[0] = nil
	f.untold = f.untold[1:]
	f.shorter.Broadcast()
}

func (f *foreground) run(ctx context.Context) {
	var retry <-chan time.Time
	for last := false; !last; {
		select {
		case <-f.wake:
		case <-retry:
		case <-f.ended:
			if len(f.wake) == 0 && retry == nil {
				return
			}
			last = true
		}
		retry = nil
		wasAhead := len(f.pending()) == 0 && !f.hasSamples.Load()
		err := f.Backend.Do(ctx, f.deliverWhileBusy)
		if err == nil {
			continue
		}
		if wasAhead {
			f.forgetWake() // the crash that was expected has waited for this attempt, and does not wait for another
		}
		f.giveUp(err)
		if f.hasEnded() {
			last = len(f.wake) == 0
		} else {
			retry = time.After(retryPeriod)
		}
	}
}

func (f *foreground) hasEnded() bool {
	select {
	case <-f.ended:
		return true
	default:
		return false
	}
}

func (f *foreground) deliverWhileBusy(ctx context.Context, conn *bus.Conn) error {
	stay := linger
	if f.sampling {
		stay = samplingLinger
	}
	for {
		if err := f.deliver(ctx, conn); err != nil {
			return err
		}
		select {
		case <-f.wake:
		case <-f.ended:
			if len(f.wake) == 0 {
				return nil
			}
		case <-time.After(stay):
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}

func (f *foreground) forgetWake() {
	select {
	case <-f.wake:
	default:
	}
}

func (f *foreground) deliver(ctx context.Context, conn *bus.Conn) error {
	f.forgetWake() // this round covers it
	crashes := f.pending()
	imports := f.pendingImports()
	slow := time.AfterFunc(slowReport, func() {
		if len(crashes) > 0 || f.hasEnded() {
			f.Log.Info("waiting for symbols to be stored and indexed")
		}
	})
	defer slow.Stop()

	scope := spool.Scope{Everything: f.sampling || f.hasSamples.Load()}
	for _, crash := range crashes {
		scope.Own = append(scope.Own, crash.Occurrence)
	}
	flushErr := f.engine(conn).Flush(ctx, scope)
	if errors.Is(flushErr, spool.ErrFilesWait) {
		f.Log.Warn(flushErr.Error())
		flushErr = nil
	} else if flushErr != nil && !errors.Is(flushErr, spool.ErrSamplesWait) {
		return flushErr
	}
	for _, crash := range crashes {
		crash.delivered = true
	}
	if flushErr == nil {
		f.tellImports(ctx, conn, imports)
	}

	patience := embeddedPatience
	if !f.Backend.Embedded() {
		patience = fleetPatience
	}
	late := fmt.Errorf("it is not counted after %v; `stackyard status` shows where it waits", patience)
	ctx, cancel := context.WithTimeoutCause(ctx, patience, late)
	defer cancel()
	for left := crashes; len(left) > 0; {
		told, err := f.tell(ctx, conn, left)
		if err != nil {
			return err
		}
		for range told {
			f.dropFirst()
		}
		left = left[told:]
		slow.Reset(slowReport)
	}
	return flushErr
}

// tell tells of the first crash, and of as many after it as are counted by then.
func (f *foreground) tell(ctx context.Context, conn *bus.Conn, crashes []*untoldCrash) (told int, err error) {
	first := crashes[0]
	if !first.spooled {
		f.Uncounted(first.Occurrence)
		return 1, nil
	}
	service := first.GetOrigin().GetService()
	query := &wire.ReceiptQuery{OccurrenceId: first.GetId()}
	for _, next := range crashes[1:min(len(crashes), maxReceipts)] {
		if !next.spooled || next.GetOrigin().GetService() != service {
			break
		}
		query.NextIds = append(query.NextIds, next.GetId())
	}
	ask := func() (*wire.Receipt, error) { return client.Receipt(ctx, conn, service, query) }
	receipt, err := ask()
	if receipt.GetGone() {
		// That is the receipt of an earlier copy. Ours brings the deleted text in again, and only
		// once it has arrived does the answer wait for that to be erased.
		if err = f.Backend.Settle(ctx, conn); err == nil {
			receipt, err = ask()
		}
	}
	if err != nil {
		return 0, err
	}
	receipts := append([]*wire.Receipt{receipt}, receipt.GetNext()...)
	told = min(len(receipts), len(crashes))
	for i, crash := range crashes[:told] {
		countedBefore := !proto.Equal(receipts[i].GetReadTime(), crash.GetReadTime())
		f.Counted(crash.Occurrence, receipts[i], countedBefore)
	}
	return told, nil
}

// giveUp shows what there is. The crashes stay where they are, and count later.
func (f *foreground) giveUp(err error) {
	crashes := f.pending()
	spooled := slices.DeleteFunc(slices.Clone(crashes), func(crash *untoldCrash) bool { return !crash.spooled })
	switch {
	case len(spooled) > 0 && spooled[len(spooled)-1].delivered && !f.Backend.Embedded():
		f.Log.Warn("the crash is delivered, and the fleet will name and count it, but its report cannot be shown here", "error", err)
	case len(spooled) > 0:
		f.Log.Warn("the crash is saved, and will be named and counted by a later command; for now that fails", "error", err)
	case f.hasSamples.Load() && time.Since(f.warnedAt) > warningPeriod:
		f.Log.Warn("the samples are saved, and wait to be delivered; for now that fails", "error", err)
		f.warnedAt = time.Now()
	}
	for _, crash := range crashes {
		f.Uncounted(crash.Occurrence)
		f.dropFirst()
	}
}
