package bus

import (
	"context"
	"time"

	"github.com/stackyard/stackyard/internal/wire"
)

// Settle returns once all that was published before the call has been counted,
// and the stacks that this made stale have been symbolized again.
func (c *Conn) Settle(ctx context.Context) error {
	// Counting may ask for revisions, and those may fetch files that ask for
	// more. A busy bus is never idle, so the rounds end there.
	var before uint64
	for round := range 3 {
		last, err := c.drainQueue(ctx)
		if err != nil || round > 0 && last == before {
			return err
		}
		before = last
		for _, p := range c.Partitions {
			if err := c.Ask(ctx, p.ProgressSubject(), &wire.Progress{}, &wire.Progress{}); err != nil {
				return err
			}
		}
	}
	return nil
}

// drainQueue waits until the symbolizer has passed on what is queued now. It
// returns the queue's last sequence.
func (c *Conn) drainQueue(ctx context.Context) (uint64, error) {
	stream, err := c.JS.Stream(ctx, CrashStream)
	if err != nil {
		return 0, err
	}
	info, start := stream.CachedInfo(), time.Now()
	last := info.State.LastSeq
	for info.State.Msgs > 0 && info.State.FirstSeq <= last {
		if err := Sleep(ctx, time.Millisecond+min(time.Since(start)/8, time.Second)); err != nil {
			return 0, err
		}
		if info, err = stream.Info(ctx); err != nil {
			return 0, err
		}
	}
	return last, nil
}
