package runner

import (
	"context"
	"fmt"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/cli/hosting"
	"github.com/stackyard/stackyard/internal/process/objfile"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/spool"
)

// spooler puts what a runner captures into its queue. It never waits for the bus.
type spooler struct {
	Config
	queue *spool.Queue
	// samplesAdded, if set, wakes whoever delivers them.
	samplesAdded func()
}

// keepFiles must come before what needs them is kept.
func (s *spooler) keepFiles(service string, files []objfile.Upload) (errs []error) {
	for _, f := range files {
		_, err := s.queue.Keep(func(to *spool.Spool) error { return to.AddFile(service, f.Module, f.Name, f.BaseName, f.Open) })
		if err != nil {
			errs = append(errs, fmt.Errorf("%s could not be kept for its symbols: %w", f.BaseName, err))
		}
	}
	return errs
}

func (s *spooler) keepFilesOf(o *events.Occurrence, files []objfile.Upload) {
	for _, err := range s.keepFiles(s.Origin.GetService(), files) {
		o.Diagnostics = append(o.Diagnostics, err.Error())
	}
}

func (s *spooler) keepSamples(batch *wire.SampleBatch) error {
	_, err := s.queue.Keep(func(to *spool.Spool) error { return to.AddSamples(batch) })
	if s.samplesAdded != nil {
		s.samplesAdded()
	}
	return err
}

// keepOrRefuse is for the node agent, which offers again what is refused.
func (s *spooler) keepOrRefuse(all []*events.Occurrence) error {
	fallback, err := s.queue.Keep(func(to *spool.Spool) error { return to.AddEach(all) })
	if err != nil {
		return err
	}
	var problem error
	if fallback != nil {
		problem = fmt.Errorf("%w; crashes wait in %s, which a restart may lose", fallback.Cause, fallback.Dir)
	}
	s.Status.Set("the spool", problem)
	return nil
}

// keepOrLose is for crashes that will not come again. It warns of them, and has them counted as lost.
func (s *spooler) keepOrLose(crashes int, add func(*spool.Spool) error) (kept bool) {
	fallback, err := s.queue.Keep(add)
	if err != nil {
		s.Log.Warn("this crash cannot be saved, and will not be counted", "error", err)
		_ = s.queue.Lose(wire.LossReason_LOSS_REASON_UNSAVED_CRASHES, crashes) // the user is told
	} else if fallback != nil {
		s.Log.Warn("the data directory cannot take this crash, so it waits in "+fallback.Dir, "error", fallback.Cause)
	}
	return err == nil
}

// watchRoom keeps the status up to date, and the queue out of the disk's reserve, until ctx ends.
func (s *spooler) watchRoom(ctx context.Context) {
	for ctx.Err() == nil {
		s.queue.Shed()
		s.Status.Spooled(s.queue.Size())
		_ = bus.AwaitSecond(ctx)
	}
}

func (s *spooler) engine(conn *bus.Conn) *spool.Engine {
	return &spool.Engine{Queue: s.queue, Conn: conn, Log: s.Log}
}

// Drain delivers all that any command has spooled for a backend.
func Drain(ctx context.Context, b *hosting.Backend, conn *bus.Conn) error {
	engine := spool.Engine{Queue: spool.NewQueue(b.Dir, b.Servers), Conn: conn, Log: b.Log}
	return engine.Flush(ctx, spool.Scope{Everything: true})
}

// Lose has the reporter count a loss: now if it can, and else when a later command delivers the spool.
func Lose(ctx context.Context, b *hosting.Backend, reason wire.LossReason) error {
	queue := spool.NewQueue(b.Dir, b.Servers)
	if err := queue.Lose(reason, 1); err != nil {
		return err
	}
	return b.Do(ctx, func(ctx context.Context, conn *bus.Conn) error {
		engine := spool.Engine{Queue: queue, Conn: conn, Log: b.Log}
		return engine.SendLosses(ctx)
	})
}
