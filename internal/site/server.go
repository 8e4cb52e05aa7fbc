package site

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	loopback     = "127.0.0.1"
	startTimeout = time.Minute
	// unlimitedStore stops the server from reserving each stream's limit on the disk.
	unlimitedStore = 1 << 50
)

func startServer(dir string, port int, ownerKey string, log *slog.Logger) (*server.Server, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	s, err := server.NewServer(&server.Options{
		Host: loopback, Port: port, NoSigs: true,
		Nkeys:     []*server.NkeyUser{{Nkey: ownerKey}},
		JetStream: true, StoreDir: dir, JetStreamMaxStore: unlimitedStore, DisableJetStreamBanner: true,
		// An acknowledged event leaves its spool, so it must be on the disk.
		SyncAlways: true,
	})
	if err != nil {
		return nil, err
	}
	logger := &serverLogger{Logger: log}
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
	_ = s.ShutdownJetStream() // Shutdown does whatever is left
	s.Shutdown()
}

// serverLogger shows only what concerns the disk. The rest is routine for a
// server whose clients, and which itself, may be killed at any time.
type serverLogger struct {
	*slog.Logger
	fatal atomic.Pointer[error]
}

func (l *serverLogger) Fatalf(format string, args ...any) {
	l.fatal.Store(new(fmt.Errorf(format, args...)))
}

func (l *serverLogger) Errorf(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); strings.Contains(text, "JetStream") || strings.Contains(text, "Filestore") {
		l.Warn("the embedded NATS server reports an error", "error", text)
	}
}

func (*serverLogger) Warnf(string, ...any)   {}
func (*serverLogger) Noticef(string, ...any) {}
func (*serverLogger) Debugf(string, ...any)  {}
func (*serverLogger) Tracef(string, ...any)  {}
