package hosting

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/bus/access"
	"github.com/stackyard/stackyard/internal/fileio/atomicfile"
	"github.com/stackyard/stackyard/internal/fileio/disk"
)

const (
	addressFile, portFile, keyFile = "address.json", "port", "owner.nk"
	busDir, unfinishedFile         = "bus", "bus.unfinished"
	// minFreeSpace is what starting the stores and counting a crash may write.
	// Pebble cannot recover from a full disk in the middle of that.
	minFreeSpace = 16 << 20
	watchPeriod  = 250 * time.Millisecond
)

// ownDirs are all that hold users' data.
var ownDirs = []string{busDir, "reporter", "aggregator", "symbolizer", "cache", "spool", "agent", "fleet"}

// Address says how to reach the host.
type Address struct {
	URL string `json:"url"`
	// Credentials is the path of the key that logs in.
	Credentials string `json:"credentials"`
	ServerID    string `json:"server_id"`
	PID         int    `json:"pid"`
}

func (b *Backend) readAddress() (address Address, err error) {
	data, err := os.ReadFile(b.path(addressFile))
	if err == nil {
		err = json.Unmarshal(data, &address)
	}
	// The directory may be mounted elsewhere here than in the host.
	address.Credentials = b.path(keyFile)
	return address, err
}

// host runs the server, the services and the job. The caller holds hostLock.
func (b *Backend) host(ctx context.Context, port int, job Job) error {
	_ = os.Remove(b.path(addressFile)) // that of a host that was killed, if any
	if err := b.needRoom(minFreeSpace); err != nil {
		return err
	}
	b.makePrivate()
	err := b.serve(ctx, port, job)
	if full := b.needRoom(minFreeSpace / 2); err != nil && full != nil && ctx.Err() == nil {
		return full // which NATS tells only in words
	}
	return err
}

func (b *Backend) needRoom(bytes int64) error {
	if disk.Of(b.Dir).Free < bytes {
		return fmt.Errorf("%s: %w (%d MiB are needed)", b.Dir, unix.ENOSPC, minFreeSpace>>20)
	}
	return nil
}

// makePrivate closes what Stackyard keeps in the directory to other users.
// The directory itself may hold more than that, and keeps its mode.
func (b *Backend) makePrivate() {
	for _, name := range ownDirs {
		if info, err := os.Stat(b.path(name)); err == nil && info.IsDir() && info.Mode().Perm()&0o077 != 0 {
			if err := os.Chmod(b.path(name), 0o700); err != nil {
				b.Log.Warn("other users can read a part of the data directory", "error", err)
			}
		}
	}
}

// ownerKey makes a new one in place of one that is damaged. Nothing that is stored depends on it.
func (b *Backend) ownerKey() (nkeys.KeyPair, error) {
	key, err := access.UserKey(b.path(keyFile))
	if _, unreadable := errors.AsType[*fs.PathError](err); err == nil || unreadable {
		return key, err
	}
	b.Log.Warn(b.path(keyFile) + " was damaged, and is made anew; a subscriber that has a copy needs the new one")
	if err := atomicfile.Remove(b.path(keyFile)); err != nil {
		return nil, err
	}
	return access.UserKey(b.path(keyFile))
}

func (b *Backend) serve(ctx context.Context, port int, job Job) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	connectServices, stopServices := b.startServices(fail)
	defer stopServices()
	key, err := b.ownerKey()
	if err != nil {
		return err
	}
	public, err := key.PublicKey()
	if err != nil {
		return err
	}
	if err := b.prepareBus(); err != nil {
		return err
	}
	server, err := b.listen(port, public, fail)
	if err != nil {
		return err
	}
	defer stopServer(server)
	nc, err := nats.Connect("", nats.InProcessServer(server), nats.Nkey(public, key.Sign), nats.NoReconnect(), b.logErrors())
	if err != nil {
		return err
	}
	defer nc.Close()
	conn, err := bus.Provision(context.WithoutCancel(ctx), nc, bus.Embedded)
	if err != nil {
		return err
	}
	if err := atomicfile.Remove(b.path(unfinishedFile)); err != nil {
		return err
	}
	withdraw, err := b.advertise(key, Address{
		URL:         server.ClientURL(),
		Credentials: b.path(keyFile),
		ServerID:    server.ID(),
		PID:         os.Getpid(),
	}, fail)
	if err != nil {
		return err
	}

	connectServices(conn)
	if err = job(ctx, conn); err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	// The services outlast the address, so that a guest whose request fails knows why.
	withdraw()
	stopServices()
	return err
}

// advertise keeps the files by which guests log in as they should be, until withdraw
// is called. It also ends the host while there is still room to do so in good order.
func (b *Backend) advertise(key nkeys.KeyPair, address Address, fail context.CancelCauseFunc) (withdraw func(), err error) {
	seed, seedErr := key.Seed()
	encoded, err := json.Marshal(address)
	mend := func() error {
		return errors.Join(keepFile(b.path(keyFile), seed), keepFile(b.path(addressFile), encoded))
	}
	if err := cmp.Or(seedErr, err, mend()); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		for bus.Sleep(ctx, watchPeriod) == nil {
			if err := b.needRoom(minFreeSpace / 2); err != nil {
				fail(err)
			}
			_ = mend() // a guest says what is wrong
		}
	})
	return func() {
		stop()
		watching.Wait()
		_ = os.Remove(b.path(addressFile)) // guests check the server's ID too
	}, nil
}

func keepFile(path string, line []byte) error {
	if content, err := os.ReadFile(path); err == nil && bytes.Contains(content, line) && len(content) <= len(line)+2 {
		return nil
	}
	return atomicfile.Write(path, func(f *os.File) error {
		_, err := fmt.Fprintf(f, "%s\n", line)
		return err
	})
}

// prepareBus starts over if the first host was killed while it made the
// streams. The server would take a half-written stream for made, and then lose
// it at each restart. Nothing has been published while the mark exists.
func (b *Backend) prepareBus() error {
	if _, err := os.Stat(b.path(unfinishedFile)); err == nil {
		return os.RemoveAll(b.path(busDir))
	}
	if _, err := os.Stat(b.path(busDir)); errors.Is(err, fs.ErrNotExist) {
		return atomicfile.Copy(b.path(unfinishedFile), &bytes.Buffer{})
	}
	return nil
}

// listen starts the server. Another program may take a port between the look at it and the start, and then the next is tried.
func (b *Backend) listen(requested int, ownerKey string, fail func(error)) (*server.Server, error) {
	const maxTries = 8
	for try := 1; ; try++ {
		port, err := b.choosePort(requested)
		if err != nil {
			return nil, err
		}
		s, err := startServer(b.path(busDir), port, ownerKey, b.Log, fail)
		// NATS tells the cause only in words.
		if err == nil || try == maxTries || !strings.Contains(err.Error(), unix.EADDRINUSE.Error()) {
			return s, err
		}
	}
}

// choosePort keeps a directory on one port while that is free, so that its
// subscribers can reconnect, whichever command hosts it.
func (b *Backend) choosePort(requested int) (int, error) {
	text, _ := os.ReadFile(b.path(portFile)) // without it, any port will do
	usual, _ := strconv.Atoi(string(text))
	port, err := freePort(cmp.Or(requested, usual))
	if err != nil && requested == 0 {
		port, err = freePort(0)
	}
	if err != nil || port == usual {
		return port, err
	}
	return port, os.WriteFile(b.path(portFile), []byte(strconv.Itoa(port)), 0o600)
}

func freePort(port int) (int, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(loopback), Port: port})
	if err != nil {
		return 0, err
	}
	return listener.Addr().(*net.TCPAddr).Port, listener.Close()
}
