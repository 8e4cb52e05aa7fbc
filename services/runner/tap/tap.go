// Package tap shows what a program and its descendants write to stderr, and
// leaves stderr as it is.
//
// A pipe in its place would no longer be a terminal or a file, would lose its
// order with stdout, and would not say which process wrote. So a seccomp filter
// has each write to descriptor 2 wait while we read its bytes, and then go on.
// The call with which abort raises its signal waits too, for programs that cannot be traced.
package tap

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"os"
	"runtime"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/services/runner/procfs"
)

const (
	chunkSize = 256 << 10
	// maxVectors is IOV_MAX.
	maxVectors = 1024
	// maxWrite is the most that Linux writes in one call.
	maxWrite = 0x7ffff000

	// handOverDelay is how long, in milliseconds, the filter's last users get to be gone.
	handOverDelay = 20
	helperName    = "stackyard-stderr"
)

// filter reads struct seccomp_data: the call's number at 0, the architecture at 4, and the arguments from 16.
var filter = []unix.SockFilter{
	{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: 4},
	{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.AUDIT_ARCH_X86_64, Jf: 9},
	{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: 0},
	{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_TGKILL, Jf: 2},
	{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: 32},
	{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: uint32(unix.SIGABRT), Jt: 4, Jf: 5},
	{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_WRITE, Jt: 1},
	{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_WRITEV, Jf: 3},
	{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: 16},
	{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: 2, Jf: 1},
	{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF},
	{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
}

// The kernel's struct seccomp_notif and struct seccomp_notif_resp.
type (
	notification struct {
		id     uint64
		thread uint32
		_      uint32
		call   int32
		_      uint32
		_      uint64
		args   [6]uint64
	}
	response struct {
		id    uint64
		_     int64
		_     int32
		flags uint32
	}
)

// Tap answers the writes of one filter.
type Tap struct {
	listener int
	// stop is an eventfd.
	stop    int
	stopped chan struct{}
}

// Watcher is called for one thread at a time, while that waits.
type Watcher interface {
	// Wrote gets a write in pieces. If one matters, it does not get those bytes again when the write is retried.
	Wrote(thread procfs.ID, text []byte) (matters bool)
	// Aborting may let the thread proceed before it returns.
	Aborting(thread procfs.ID, proceed func())
}

// Install taps the calling thread, which must be locked and must end before
// Close, and all processes that it starts.
func Install(w Watcher) (*Tap, error) {
	stop, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	listener, err := addFilter()
	if err != nil {
		_ = unix.Close(stop)
		return nil, err
	}
	// Since Linux 6.6 this hands the processor over directly, which is several times faster.
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	t := &Tap{listener: listener, stop: stop, stopped: make(chan struct{})}
	go func() {
		defer close(t.stopped)
		buffer, retries := make([]byte, chunkSize), retries{}
		t.serve(func(n *notification) {
			if n.call == unix.SYS_TGKILL {
				w.Aborting(procfs.ID(n.thread), func() { t.answer(n) })
			} else {
				retries.pass(procfs.ID(n.thread), n.pieces(buffer), w)
			}
		})
	}()
	return t, nil
}

func addFilter() (listener int, err error) {
	// TSYNC_ESRCH does nothing here but fail on kernels that cannot let a call go on.
	flags := uintptr(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	for unprivileged := false; ; {
		fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
		switch {
		case errno == 0:
			return int(fd), nil
		case errno == unix.EINVAL && flags&unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV != 0:
			flags &^= unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV // it came with Linux 5.19
		case errno == unix.EACCES && !unprivileged:
			if unprivileged, err = true, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
				return 0, err
			}
		default:
			return 0, fmt.Errorf("seccomp cannot notify us (%w), as under another tool that uses it, or before Linux 5.7", errno)
		}
	}
}

func (t *Tap) ioctl(request uintptr, argument unsafe.Pointer) bool {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(t.listener), request, uintptr(argument))
	return errno == 0
}

// serve returns when it is stopped, or when no process has the filter any more.
func (t *Tap) serve(look func(*notification)) {
	for {
		fds := []unix.PollFd{{Fd: int32(t.listener), Events: unix.POLLIN}, {Fd: int32(t.stop), Events: unix.POLLIN}}
		if _, err := unix.Poll(fds, -1); errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil || fds[1].Revents != 0 || fds[0].Revents&(unix.POLLHUP|unix.POLLNVAL) != 0 {
			return
		}
		// This fails only if the writer was interrupted or killed meanwhile.
		if n := (notification{}); t.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n)) {
			look(&n)
			t.answer(&n)
		}
	}
}

// answer does nothing for a call that has gone on already.
func (t *Tap) answer(n *notification) {
	t.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response{id: n.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}))
}

// pieces passes over what it cannot read: the write then fails too, or the process is undumpable.
func (n *notification) pieces(buffer []byte) iter.Seq[[]byte] {
	readAt := func(address uint64, into []byte) []byte {
		local := unix.Iovec{Base: unsafe.SliceData(into), Len: uint64(len(into))}
		count, _ := unix.ProcessVMReadv(int(n.thread), []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(into)}}, 0)
		return into[:max(count, 0)]
	}
	vectors := n.args[1:3]
	if n.call == unix.SYS_WRITEV {
		vectors = make([]uint64, 2*min(n.args[2], maxVectors))
		_, _ = binary.Decode(readAt(n.args[1], buffer[:8*len(vectors)]), binary.LittleEndian, vectors)
	}
	return func(yield func([]byte) bool) {
		for vector := range slices.Chunk(vectors, 2) {
			for address, left := vector[0], min(vector[1], maxWrite); left > 0; {
				text := readAt(address, buffer[:min(left, chunkSize)])
				if len(text) == 0 || !yield(text) {
					return
				}
				address, left = address+uint64(len(text)), left-uint64(len(text))
			}
		}
	}
}

// Close ends the watching. A filter cannot be taken off, and with nobody
// to answer, its writes fail. So descendants that live on get a helper process, which ends with the last of them.
func (t *Tap) Close() error {
	_, _ = unix.Write(t.stop, binary.LittleEndian.AppendUint64(nil, 1)) // an eventfd takes that
	<-t.stopped
	defer func() { _, _ = unix.Close(t.stop), unix.Close(t.listener) }()
	fds := []unix.PollFd{{Fd: int32(t.listener), Events: unix.POLLIN}}
	if _, _ = unix.Poll(fds, handOverDelay); fds[0].Revents&unix.POLLHUP != 0 { // after an error, the helper finds out
		return nil
	}
	const closed = ^uintptr(0)
	_, err := syscall.ForkExec("/proc/self/exe", []string{helperName}, &syscall.ProcAttr{
		Dir: "/", Files: []uintptr{closed, closed, closed, uintptr(t.listener)}, Sys: &syscall.SysProcAttr{Setsid: true},
	})
	return err
}

// ServeAsHelper does not return if Close started this process.
func ServeAsHelper() {
	if len(os.Args) == 1 && os.Args[0] == helperName {
		(&Tap{listener: 3, stop: -1}).serve(func(*notification) {})
		os.Exit(0)
	}
}

// Check returns why Install would fail here.
func Check() error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends with its filter
		listener, err := addFilter()
		if err == nil {
			err = unix.Close(listener)
		}
		result <- err
	}()
	return <-result
}
