package hosting

import (
	"context"
	"errors"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/partition/store"
)

const (
	// drainPeriod is how soon a host delivers what a killed command left in the spool.
	drainPeriod = 500 * time.Millisecond
	// guestDelay is longer than it takes to report a crash.
	guestDelay = 150 * time.Millisecond
	// slowQuery is when to say why the user is waiting.
	slowQuery = 5 * time.Second
)

// Service is one that runs in the hosting command.
type Service struct {
	// Run begins while the bus starts, so that it can open its stores meanwhile.
	Run func(context.Context, bus.Pending) error
	// WithoutIt is set if the others go on when it fails, and says what that means for the user.
	WithoutIt string
	// IsForGuests says that this command has no use for it. It then starts only if the command lasts.
	IsForGuests bool
}

// startServices returns a function that hands them the bus, and one that stops them. It calls fail when they have ended.
func (b *Backend) startServices(fail func(error)) (connect func(*bus.Conn), stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	connections := make(chan *bus.Conn, 1)
	pending := sync.OnceValues(func() (*bus.Conn, error) {
		select {
		case conn := <-connections:
			return conn, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	})
	var running sync.WaitGroup
	running.Go(func() { fail(b.runServices(ctx, pending)) })
	connect = func(conn *bus.Conn) { connections <- conn }
	return connect, func() {
		cancel()
		running.Wait()
	}
}

// runServices returns once ctx has ended, or a service has failed that the others need.
func (b *Backend) runServices(ctx context.Context, pending bus.Pending) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, service := range b.Services {
		group.Go(func() error {
			if service.IsForGuests && bus.Sleep(ctx, guestDelay) != nil {
				return nil
			}
			err := service.Run(ctx, pending)
			concernsAll := errors.Is(err, store.ErrNewer) || errors.Is(err, syscall.ENOSPC)
			if err == nil || ctx.Err() != nil || concernsAll || service.WithoutIt == "" {
				return err
			}
			b.Log.Warn(service.WithoutIt, "error", err)
			return nil
		})
	}
	conn, err := pending()
	for delay := drainPeriod; err == nil && bus.Sleep(ctx, delay) == nil; {
		if b.drain(ctx, conn) {
			delay = drainPeriod
		} else {
			delay = min(2*delay, time.Minute)
		}
	}
	return group.Wait()
}

func (b *Backend) drain(ctx context.Context, conn *bus.Conn) (ok bool) {
	if b.Drain == nil {
		return true
	}
	err := b.Drain(ctx, conn)
	if err != nil && ctx.Err() == nil {
		b.Log.Warn("the spool is not delivered", "error", err)
	}
	return err == nil
}

// Query runs a job once all that earlier commands left undone is counted.
func (b *Backend) Query(ctx context.Context, job Job) error {
	return b.Do(ctx, func(ctx context.Context, conn *bus.Conn) error {
		slow := time.AfterFunc(slowQuery, func() {
			b.Log.Info("waiting, for up to 10 minutes, for earlier crashes to be named and counted")
		})
		defer slow.Stop()
		b.drain(ctx, conn)
		if err := b.Settle(ctx, conn); err != nil {
			return err
		}
		slow.Stop()
		return job(ctx, conn)
	})
}

// Diagnose is Query for a job that shows what is stuck, and so waits only briefly.
func (b *Backend) Diagnose(ctx context.Context, job Job) error {
	return b.Do(ctx, func(ctx context.Context, conn *bus.Conn) error {
		if b.Embedded() {
			// What is wrong with the spool shows only in delivering it.
			draining, cancel := context.WithTimeout(ctx, slowQuery)
			defer cancel()
			_ = errors.Join(b.Drain(draining, conn), conn.Settle(draining))
		}
		return job(ctx, conn)
	})
}

// Settle waits for the embedded services to be idle. A fleet's never are, and are not waited for.
func (b *Backend) Settle(ctx context.Context, conn *bus.Conn) error {
	if !b.Embedded() {
		return nil
	}
	return conn.Settle(ctx)
}
