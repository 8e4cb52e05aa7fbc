package store

import (
	"context"
	"fmt"
	"log/slog"
)

// logger is Pebble's. On a full disk Pebble calls Fatalf, from any goroutine,
// and expects no return. But this process may be supervising a user's program,
// and must live. So that goroutine stops for good, and the store is given up.
type logger struct {
	log *slog.Logger
	// alive ends with the fatal error as its cause.
	alive context.Context
	fail  context.CancelCauseFunc
}

func newLogger(log *slog.Logger) *logger {
	alive, fail := context.WithCancelCause(context.Background())
	return &logger{log, alive, fail}
}

func (l *logger) Infof(format string, args ...any)  { l.log.Debug(fmt.Sprintf(format, args...)) }
func (l *logger) Errorf(format string, args ...any) { l.log.Error(fmt.Sprintf(format, args...)) }

func (l *logger) Fatalf(format string, args ...any) {
	l.fail(fmt.Errorf(format, args...))
	select {}
}

// unlessFatal makes a call into Pebble that may never return.
func (l *logger) unlessFatal(call func() error) error {
	if err := context.Cause(l.alive); err != nil {
		return err
	}
	result := make(chan error, 1)
	go func() { result <- call() }()
	select {
	case err := <-result:
		return err
	case <-l.alive.Done():
		return context.Cause(l.alive)
	}
}
