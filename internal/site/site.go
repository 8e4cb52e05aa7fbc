// Package site connects a command to its bus: a fleet's servers, or the one
// that is embedded in a data directory.
//
// Whichever command takes the directory's lock hosts the server and the
// services, and the others connect to it. When it leaves or dies, one of them
// takes over and starts its job again.
package site

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/stackyard/stackyard/internal/atomicfile"
	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	// hostLock is held by the host. stayLock is held by a host that stays, and
	// by one that is about to, so that others make way.
	hostLock, stayLock = "host.lock", "up.lock"

	// hostPatience is how long another command may hold the lock without answering.
	hostPatience = 20 * time.Second
	retryPeriod  = 5 * time.Millisecond
	// A host that is stopped, as by SIGSTOP, is noticed after three missed pings.
	pingPeriod = 5 * time.Second
)

var errHostLeft = errors.New("the hosting command left")

// Job is work that needs the bus. It is started again if the host changes, so
// it must be safe to repeat.
type Job func(context.Context, *bus.Conn) error

// Site is where a command's data lives.
type Site struct {
	Dir string
	// Servers are a fleet's NATS URLs. If there are none, the bus is embedded.
	Servers, Credentials, TLSCA string
	// Services runs the pipeline while this process is the host.
	Services Job
	Log      *slog.Logger
}

// Embedded reports whether the bus is that of the data directory.
func (s *Site) Embedded() bool { return s.Servers == "" }

func (s *Site) path(name string) string { return filepath.Join(s.Dir, name) }

// Do runs a job to its end.
func (s *Site) Do(ctx context.Context, job Job) error {
	if !s.Embedded() {
		return s.doInFleet(ctx, job)
	}
	for lastContact := time.Now(); ; {
		connected, err := s.attempt(ctx, job)
		switch {
		case connected && !errors.Is(err, errHostLeft):
			return err
		case connected:
			lastContact = time.Now()
		case time.Since(lastContact) > hostPatience:
			return fmt.Errorf("another stackyard command holds %s and does not answer; is it stopped? (%w)", s.path(hostLock), err)
		}
		if err := bus.Sleep(ctx, retryPeriod); err != nil {
			return err
		}
	}
}

// attempt runs the job as the host or as its guest. connected is false if neither was possible yet.
func (s *Site) attempt(ctx context.Context, job Job) (connected bool, err error) {
	if !atomicfile.Locked(s.path(stayLock)) {
		lock, err := atomicfile.TryLock(s.path(hostLock))
		if err != nil {
			return true, err
		}
		if lock != nil {
			defer lock.Close()
			ctx, leave := context.WithCancelCause(ctx)
			defer leave(nil)
			go s.makeWay(ctx, leave)
			return true, s.host(ctx, 0, job)
		}
	}
	return s.visit(ctx, job)
}

// makeWay ends a host's turn once `up` wants the directory.
func (s *Site) makeWay(ctx context.Context, leave context.CancelCauseFunc) {
	for bus.Sleep(ctx, 200*time.Millisecond) == nil {
		if atomicfile.Locked(s.path(stayLock)) {
			leave(errHostLeft)
		}
	}
}

func (s *Site) visit(ctx context.Context, job Job) (connected bool, err error) {
	address, err := s.readAddress()
	if err != nil {
		return false, err
	}
	login, err := events.Credentials(address.Credentials)
	if err != nil {
		return false, err
	}
	ctx, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	nc, err := nats.Connect(address.URL, login, nats.NoReconnect(), nats.PingInterval(pingPeriod), s.logErrors(),
		nats.ClosedHandler(func(*nats.Conn) { leave(errHostLeft) }))
	if err != nil {
		return false, err
	}
	defer nc.Close()
	if nc.ConnectedServerId() != address.ServerID {
		return false, fmt.Errorf("another server listens on %s", address.URL)
	}
	conn, err := bus.Open(ctx, nc)
	if err != nil {
		return false, err
	}
	// A host that shuts down fails requests just before it hangs up.
	if err = job(ctx, conn); err != nil && (nc.FlushTimeout(pingPeriod) != nil || !s.stillHosts(address)) {
		return true, errHostLeft
	}
	return true, err
}

func (s *Site) stillHosts(address Address) bool {
	current, err := s.readAddress()
	return err == nil && current == address
}

func (s *Site) logErrors() nats.Option {
	return nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		if errors.Is(err, nats.ErrPermissionViolation) || errors.Is(err, nats.ErrSlowConsumer) {
			s.Log.Warn("the bus reports an error", "error", err)
		}
	})
}

// Stay hosts until the job ends, on the given port, or on the directory's usual one for 0.
func (s *Site) Stay(ctx context.Context, port int, job func(context.Context, *bus.Conn, Address) error) error {
	for i, name := range []string{stayLock, hostLock} {
		waiting, cancel := context.WithTimeout(ctx, []time.Duration{time.Second, hostPatience}[i])
		lock, err := atomicfile.Lock(waiting, s.path(name))
		if cancel(); errors.Is(err, context.DeadlineExceeded) {
			address, _ := s.readAddress() // without it, the message has less detail
			return fmt.Errorf("%s is already served by process %d, at %s", s.Dir, address.PID, address.URL)
		} else if err != nil {
			return err
		}
		defer lock.Close()
	}
	return s.host(ctx, port, func(ctx context.Context, conn *bus.Conn) error {
		address, err := s.readAddress()
		if err != nil {
			return err
		}
		return job(ctx, conn, address)
	})
}
