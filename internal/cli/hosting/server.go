package hosting

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/stackyard/stackyard/pkg/events"
)

const (
	loopback     = "127.0.0.1"
	startTimeout = time.Minute
	// acknowledgementPatience allows for a disk that is slow to sync.
	acknowledgementPatience = 5 * time.Second
	// unlimitedStore stops the server from reserving each stream's limit on the disk.
	unlimitedStore = 1 << 50
)

// hostUser is the host's own connection, which needs no key: checking a signature would take a millisecond of each command.
const hostUser = "host"

// logins are the owner's public key, and the host's password, which never leaves its process.
type logins struct{ ownerKey, hostPassword string }

// startServer calls fail if the server can no longer write.
func startServer(dir string, port int, admitted logins, log *slog.Logger, fail func(error)) (*server.Server, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	s, err := server.NewServer(&server.Options{
		Host: loopback, Port: port, NoSigs: true,
		Nkeys:     []*server.NkeyUser{{Nkey: admitted.ownerKey}},
		Users:     []*server.User{{Username: hostUser, Password: admitted.hostPassword}},
		JetStream: true, StoreDir: dir, JetStreamMaxStore: unlimitedStore, DisableJetStreamBanner: true,
		// An acknowledged event leaves its spool, so it must be on the disk.
		SyncAlways: true,
	})
	if err != nil {
		return nil, err
	}
	logger := &serverLogger{Logger: log, dir: dir, fail: fail}
	s.SetLogger(logger, false, false)
	s.Start()
	// ReadyForConnections would sleep 25 ms between looks.
	for deadline := time.Now().Add(startTimeout); s.Addr() == nil; time.Sleep(200 * time.Microsecond) {
		if failure := logger.fatal.Load(); failure != nil || time.Now().After(deadline) {
			s.Shutdown()
			return nil, fmt.Errorf("starting the embedded NATS server: %w", *cmp.Or(failure, new(errors.New("timed out"))))
		}
	}
	return s, nil
}

// stopServer stops JetStream first. Shutdown alone would sleep 50 ms, to tell consumers to move to another server.
func stopServer(s *server.Server) {
	awaitAcknowledgements(s)
	_ = s.ShutdownJetStream() // Shutdown does whatever is left
	s.Shutdown()
}

// awaitAcknowledgements waits until each durable subscriber's are on the disk. NATS writes them up to
// 100 ms later. If one comes while it writes the state before, it takes that for written, and stopping loses it.
func awaitAcknowledgements(s *server.Server) {
	dir := filepath.Join(s.StoreDir(), server.DEFAULT_GLOBAL_ACCOUNT, "streams", events.ReportStream, "obs")
	if durables, _ := os.ReadDir(dir); len(durables) == 0 { // most directories have none
		return
	}
	info, err := s.Jsz(&server.JSzOptions{Accounts: true, Streams: true, Consumer: true})
	if err != nil {
		return
	}
	deadline := time.Now().Add(acknowledgementPatience)
	for _, account := range info.AccountDetails {
		for _, stream := range account.Streams {
			for _, c := range stream.Consumer {
				state := filepath.Join(dir, c.Name, "o.dat")
				for stream.Name == events.ReportStream && isBehind(state, c.AckFloor.Consumer) && time.Now().Before(deadline) {
					time.Sleep(5 * time.Millisecond)
				}
			}
		}
	}
}

// isBehind reads a consumer's state, which begins with a header of two bytes and the floor of its acknowledgements.
func isBehind(path string, floor uint64) bool {
	state, err := os.ReadFile(path)
	if err != nil {
		return false // it is not durable
	}
	stored, _ := binary.Uvarint(state[min(2, len(state)):])
	return stored < floor
}

// serverLogger shows only what concerns the disk. The rest is routine for a
// server whose clients, and which itself, may be killed at any time.
type serverLogger struct {
	*slog.Logger
	dir   string
	fail  func(error)
	fatal atomic.Pointer[error]
}

func (l *serverLogger) Fatalf(format string, args ...any) {
	l.fatal.Store(new(fmt.Errorf(format, args...)))
}

func (l *serverLogger) Errorf(format string, args ...any) {
	switch text := fmt.Sprintf(format, args...); {
	case strings.Contains(text, syscall.ENOSPC.Error()), strings.Contains(text, syscall.EDQUOT.Error()):
		l.fail(fmt.Errorf("%s: %w", l.dir, syscall.ENOSPC)) // its streams refuse all writes from now on
	case strings.Contains(text, "JetStream"), strings.Contains(text, "Filestore"):
		l.Warn("the embedded NATS server reports an error", "error", text)
	}
}

func (*serverLogger) Warnf(string, ...any)   {}
func (*serverLogger) Noticef(string, ...any) {}
func (*serverLogger) Debugf(string, ...any)  {}
func (*serverLogger) Tracef(string, ...any)  {}
