package site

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

	"github.com/nats-io/nats.go"
	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/access"
	"github.com/stackyard/stackyard/internal/atomicfile"
	"github.com/stackyard/stackyard/internal/bus"
)

const (
	addressFile, portFile, keyFile = "address.json", "port", "owner.nk"
	busDir, unfinishedFile         = "bus", "bus.unfinished"
	// minFreeSpace is what starting the stores and counting a crash may write.
	// Pebble cannot recover from a full disk in the middle of that.
	minFreeSpace = 16 << 20
)

// Address says how to reach the host.
type Address struct {
	URL string `json:"url"`
	// Credentials is the path of the key that logs in.
	Credentials string `json:"credentials"`
	ServerID    string `json:"server_id"`
	PID         int    `json:"pid"`
}

func (s *Site) readAddress() (address Address, err error) {
	data, err := os.ReadFile(s.path(addressFile))
	if err == nil {
		err = json.Unmarshal(data, &address)
	}
	// The directory may be mounted elsewhere here than in the host.
	address.Credentials = s.path(keyFile)
	return address, err
}

// host runs the server, the services and the job. The caller holds hostLock.
func (s *Site) host(ctx context.Context, port int, job Job) error {
	_ = os.Remove(s.path(addressFile)) // that of a host that was killed, if any
	var disk unix.Statfs_t
	if unix.Statfs(s.Dir, &disk) == nil && disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < minFreeSpace {
		return fmt.Errorf("%s: %w (%d MiB are needed)", s.Dir, unix.ENOSPC, minFreeSpace>>20)
	}
	key, err := access.UserKey(s.path(keyFile))
	if err != nil {
		return fmt.Errorf("%s: %w", s.path(keyFile), err)
	}
	public, err := key.PublicKey()
	if err != nil {
		return err
	}
	if port, err = s.choosePort(port); err != nil {
		return err
	}
	if err := s.prepareBus(); err != nil {
		return err
	}
	server, err := startServer(s.path(busDir), port, public, s.Log)
	if err != nil {
		return err
	}
	defer stopServer(server)
	nc, err := nats.Connect("", nats.InProcessServer(server), nats.Nkey(public, key.Sign), nats.NoReconnect(), s.logErrors())
	if err != nil {
		return err
	}
	defer nc.Close()
	conn, err := bus.Provision(context.WithoutCancel(ctx), nc, bus.Embedded)
	if err != nil {
		return err
	}
	if err := atomicfile.Remove(s.path(unfinishedFile)); err != nil {
		return err
	}
	address := Address{URL: server.ClientURL(), Credentials: s.path(keyFile), ServerID: server.ID(), PID: os.Getpid()}
	if err := atomicfile.Write(s.path(addressFile), func(f *os.File) error { return json.NewEncoder(f).Encode(address) }); err != nil {
		return err
	}

	// The services outlast the address, so that a guest whose request fails knows why.
	servicesCtx, stopServices := context.WithCancel(context.WithoutCancel(ctx))
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		fail(s.Services(servicesCtx, conn))
	}()
	if err = job(ctx, conn); err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	_ = os.Remove(s.path(addressFile)) // guests check the server's ID too
	stopServices()
	<-stopped
	return err
}

// prepareBus starts over if the first host was killed while it made the
// streams. The server would take a half-written stream for made, and then lose
// it at each restart. Nothing has been published while the mark exists.
func (s *Site) prepareBus() error {
	if _, err := os.Stat(s.path(unfinishedFile)); err == nil {
		return os.RemoveAll(s.path(busDir))
	}
	if _, err := os.Stat(s.path(busDir)); errors.Is(err, fs.ErrNotExist) {
		return atomicfile.Copy(s.path(unfinishedFile), &bytes.Buffer{})
	}
	return nil
}

// choosePort keeps a directory on one port while that is free, so that its
// subscribers can reconnect, whichever command hosts it.
func (s *Site) choosePort(requested int) (int, error) {
	text, _ := os.ReadFile(s.path(portFile)) // without it, any port will do
	usual, _ := strconv.Atoi(string(text))
	port, err := freePort(cmp.Or(requested, usual))
	if err != nil && requested == 0 {
		port, err = freePort(0)
	}
	if err != nil || port == usual {
		return port, err
	}
	return port, os.WriteFile(s.path(portFile), []byte(strconv.Itoa(port)), 0o600)
}

func freePort(port int) (int, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(loopback), Port: port})
	if err != nil {
		return 0, err
	}
	return listener.Addr().(*net.TCPAddr).Port, listener.Close()
}
