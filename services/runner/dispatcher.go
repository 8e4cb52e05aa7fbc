package runner

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/services/runner/spool"
)

const (
	dispatchPeriod = 250 * time.Millisecond
	// failurePause is how soon a delivery that failed, or a bus that is away, is tried again.
	failurePause = time.Second
	// drainTime and the rest of a shutdown fit Kubernetes' grace period of 30 s.
	drainTime = 15 * time.Second
	// hopelessTime ends a drain while the bus is away. The spool waits for the next start.
	hopelessTime = 3 * time.Second
)

var errNotYet = errors.New("it is not this lane's turn")

// dispatcher delivers a node's spool for as long as the agent runs. Unlike a courier it asks for no
// receipts, and it sends crashes, files and samples side by side, so that none waits for another.
type dispatcher struct {
	Config
	spool   *spool.Spool
	stop    context.CancelFunc
	running sync.WaitGroup
	// conn is nil while there is none.
	conn atomic.Pointer[bus.Conn]
}

// startDispatcher returns one that outlasts ctx, until finish.
func startDispatcher(ctx context.Context, config Config, s *spool.Spool) *dispatcher {
	d := &dispatcher{Config: config, spool: s}
	ctx, d.stop = context.WithCancel(context.WithoutCancel(ctx))
	d.running.Go(func() { d.watchSpool(ctx, s) })
	d.running.Go(func() {
		for ctx.Err() == nil {
			if !d.Site.Embedded() {
				_ = d.Site.Serve(ctx, nil, func(error) {}, d.deliver) // the heartbeat says why the bus is away
			} else if err := d.Site.Do(ctx, d.deliver); ctx.Err() == nil {
				d.Status.Set("delivery", err)
			}
			_ = bus.Sleep(ctx, failurePause)
		}
	})
	return d
}

func (d *dispatcher) finish() {
	for start, reached := time.Now(), time.Now(); !d.spool.Empty(); time.Sleep(dispatchPeriod / 4) {
		if conn := d.conn.Load(); conn != nil && conn.NATS.IsConnected() {
			reached = time.Now()
		}
		if time.Since(start) > drainTime || time.Since(reached) > hopelessTime {
			d.Log.Warn("the spool is not delivered, and waits for the next start", "bytes", d.spool.Size())
			break
		}
	}
	d.stop()
	d.running.Wait()
}

// deliver is a site.Job.
func (d *dispatcher) deliver(ctx context.Context, conn *bus.Conn) error {
	d.Status.Set("delivery", nil)
	d.conn.Store(conn)
	defer d.conn.Store(nil)
	var lanes sync.WaitGroup
	lane := func(what string, send func(connected time.Time) error) {
		lanes.Go(func() {
			connected := time.Now()
			for pause := time.Duration(0); bus.Sleep(ctx, pause) == nil && !conn.NATS.IsClosed(); {
				if pause = dispatchPeriod; !conn.NATS.IsConnected() {
					connected = time.Now()
					continue
				}
				err := send(connected)
				if err != nil {
					pause = failurePause
				}
				if ctx.Err() == nil && !errors.Is(err, errNotYet) {
					d.Status.Set("delivering "+what, err)
				}
			}
		})
	}
	// Samples begin only after a round of crashes, so that those go first once the bus is back.
	var crashesTried atomic.Bool
	lane("crashes", func(connected time.Time) error {
		defer crashesTried.Store(true)
		return d.spool.DeliverCrashes(ctx, conn, d.Log, connected)
	})
	lane("files", func(time.Time) error { return d.spool.DeliverFiles(ctx, conn, d.Log, false) })
	lane("large files", func(time.Time) error { return d.spool.DeliverFiles(ctx, conn, d.Log, true) })
	lane("samples", func(time.Time) error {
		if !crashesTried.Swap(false) {
			return errNotYet
		}
		return d.spool.DeliverSamples(ctx, conn, d.Log)
	})
	lanes.Wait()
	return errors.Join(context.Cause(ctx), conn.NATS.LastError())
}

// watchSpool keeps the status up to date until ctx ends.
func (c *Config) watchSpool(ctx context.Context, s *spool.Spool) {
	for ctx.Err() == nil {
		c.Status.Spooled(s.Size())
		c.Status.Lose("spooled files that were damaged", s.Damaged(), nil)
		_ = bus.Sleep(ctx, time.Second)
	}
}
