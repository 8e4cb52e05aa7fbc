package tracer

import (
	"encoding/binary"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/process/procfs"
)

// This file knows what each system call would still have done, had a signal not cut it short.

const (
	// maxTransfer is the most that Linux reads or writes in one call.
	maxTransfer = 0x7ffff000
	// maxVectors is IOV_MAX.
	maxVectors = 1024

	// Sizes of struct mmsghdr and struct io_event.
	messageSize = 64
	eventSize   = 32
	// Words of struct msghdr, and the one that struct mmsghdr adds.
	wordVectors, wordVectorCount, wordControl, wordLength = 2, 3, 4, 7

	// Flags of io_uring_enter: IORING_ENTER_GETEVENTS, EXT_ARG, ABS_TIMER and EXT_ARG_REG.
	ringWaits, ringHasArgument, ringAbsoluteTime, ringRegisteredArgument = 1 << 0, 1 << 3, 1 << 5, 1 << 6
)

// systemCall is a call's number and arguments.
type systemCall struct {
	number uint64
	args   [6]uint64
}

func callIn(regs *unix.PtraceRegs) systemCall {
	return systemCall{regs.Orig_rax, [6]uint64{regs.Rdi, regs.Rsi, regs.Rdx, regs.R10, regs.R8, regs.R9}}
}

func (c systemCall) loadInto(regs *unix.PtraceRegs) {
	regs.Rax = c.number
	for i, register := range []*uint64{&regs.Rdi, &regs.Rsi, &regs.Rdx, &regs.R10, &regs.R8, &regs.R9} {
		*register = c.args[i]
	}
}

// descriptor is the one that the call waits for.
func (c *interruptedCall) descriptor() descriptor {
	if c.regs.Orig_rax == unix.SYS_SPLICE || c.regs.Orig_rax == unix.SYS_COPY_FILE_RANGE {
		if source := (descriptor{c.thread, int(int32(c.regs.Rdi))}); source.isSocket() {
			return source
		}
		return descriptor{c.thread, int(int32(c.regs.Rdx))}
	}
	return descriptor{c.thread, int(int32(c.regs.Rdi))}
}

// MayBeHalfDone tells the calls that a stop is likely to end with a part of their work done. Only a supervisor can make
// the rest, with remainder, so no other tracer should stop a thread in one.
func MayBeHalfDone(call procfs.Call) bool {
	switch call.Number {
	case unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_PWRITEV2, unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_SENDMMSG, unix.SYS_SENDFILE,
		unix.SYS_SPLICE, unix.SYS_COPY_FILE_RANGE, unix.SYS_RECVMMSG, unix.SYS_IO_URING_ENTER, unix.SYS_IO_GETEVENTS, unix.SYS_IO_PGETEVENTS:
		return true
	case unix.SYS_RECVFROM:
		return call.Arguments[3]&unix.MSG_WAITALL != 0
	case unix.SYS_RECVMSG:
		return call.Arguments[2]&unix.MSG_WAITALL != 0
	}
	return false
}

// remainder returns the next call to make, or false if the result so far is one that the call would have given anyway.
func (c *interruptedCall) remainder() (rest systemCall, unfinished bool) {
	rest = callIn(&c.regs)
	if c.result() < 0 {
		// close has released its descriptor even when it says EINTR.
		return rest, isInterruption(c.result()) && rest.number != unix.SYS_CLOSE
	}
	done, args := uint64(c.result()), &rest.args
	if rest.number == unix.SYS_IO_URING_ENTER {
		// Once it has submitted or completed anything, it no longer tells that its wait was interrupted.
		unfinished = args[3]&ringWaits != 0 && uint32(args[2]) > 0 && uint32(done) == uint32(args[1])
		args[1] = 0
		return rest, unfinished
	}
	if done == 0 {
		return rest, false
	}
	switch fd := c.descriptor(); rest.number {
	case unix.SYS_GETRANDOM:
		unfinished = done < min(args[1], maxTransfer)
		args[0] += done
		args[1] -= done
	case unix.SYS_IO_GETEVENTS, unix.SYS_IO_PGETEVENTS:
		unfinished = done < args[1]
		args[1] -= done
		args[2] -= done
		args[3] += done * eventSize
	case unix.SYS_SENDMMSG, unix.SYS_RECVMMSG:
		waits := args[3]&(unix.MSG_DONTWAIT|unix.MSG_WAITFORONE) == 0 && fd.blocks()
		if left, cut := c.restOfLastMessage(); waits && cut {
			return systemCall{unix.SYS_SENDTO, [6]uint64{args[0], uint64(left.start), left.size, args[3]}}, true
		}
		unfinished = waits && done < min(uint64(uint32(args[2])), maxVectors)
		args[1] += done * messageSize
		args[2] -= done
	case unix.SYS_SENDFILE:
		// The kernel has moved the offsets on. Into a pipe, it sends only what fits.
		unfinished = done < min(args[3], maxTransfer) && fd.blocks() && !fd.isPipe()
		args[3] -= done
	case unix.SYS_COPY_FILE_RANGE:
		unfinished = done < min(args[4], maxTransfer)
		args[4] -= done
	case unix.SYS_SPLICE:
		// It empties a pipe, and does not wait for more.
		unfinished = done < args[4] && fd.number == int(int32(args[2])) && fd.blocks() && !fd.isPipe()
		args[4] -= done
		args[5] |= unix.SPLICE_F_NONBLOCK
	default:
		return c.restOfTransfer(done)
	}
	return rest, unfinished
}

// lastMessage returns where the last struct mmsghdr lies that a call has got to.
func (c *interruptedCall) lastMessage() addr.Runtime {
	return addr.Runtime(c.regs.Rsi + (c.regs.Rax-1)*messageSize)
}

// restOfLastMessage is for sendmmsg on a stream, which counts a message of which it has sent only a part.
func (c *interruptedCall) restOfLastMessage() (left buffer, cut bool) {
	if c.regs.Orig_rax != unix.SYS_SENDMMSG || c.result() <= 0 {
		return left, false
	}
	header := c.thread.words(c.lastMessage(), wordLength+1)
	if header == nil {
		return left, false
	}
	whole := transfer{buffers: c.thread.buffersAt(addr.Runtime(header[wordVectors]), header[wordVectorCount])}
	return whole.bufferAt(uint64(uint32(header[wordLength])))
}

// addToLastMessage counts the bytes that were sent of that rest.
func (c *interruptedCall) addToLastMessage(sent int64) {
	at := c.lastMessage() + 8*wordLength
	if length := c.thread.words(at, 1); length != nil {
		// It fails only if the thread is gone.
		_, _ = unix.PtracePokeData(int(c.thread), uintptr(at), binary.LittleEndian.AppendUint32(nil, uint32(length[0])+uint32(sent)))
	}
}

// buffer is a struct iovec.
type buffer struct {
	start addr.Runtime
	size  uint64
}

// transfer is any call that reads or writes bytes.
type transfer struct {
	buffers []buffer
	sends   bool
	// onSocket says that it is one of the calls for sockets, which take flags.
	onSocket bool
	flags    uint64
}

func (c *interruptedCall) transfer() (t transfer) {
	call := callIn(&c.regs)
	args := call.args
	switch call.number {
	case unix.SYS_READ, unix.SYS_WRITE:
		t.buffers = []buffer{{addr.Runtime(args[1]), args[2]}}
	case unix.SYS_READV, unix.SYS_WRITEV:
		t.buffers = c.thread.buffersAt(addr.Runtime(args[1]), args[2])
	case unix.SYS_PREADV2, unix.SYS_PWRITEV2:
		if atOwnPosition := int64(args[3]) == -1; atOwnPosition && args[5]&unix.RWF_NOWAIT == 0 {
			t.buffers = c.thread.buffersAt(addr.Runtime(args[1]), args[2])
		}
	case unix.SYS_RECVFROM, unix.SYS_SENDTO:
		t = transfer{buffers: []buffer{{addr.Runtime(args[1]), args[2]}}, onSocket: true, flags: args[3]}
	case unix.SYS_RECVMSG, unix.SYS_SENDMSG:
		header := c.thread.words(addr.Runtime(args[1]), wordControl+1)
		// Descriptors end a message, and the rest could bring some that we have no room for.
		if header != nil && (call.number == unix.SYS_SENDMSG || header[wordControl] == 0 || !c.descriptor().isLocalSocket()) {
			buffers := c.thread.buffersAt(addr.Runtime(header[wordVectors]), header[wordVectorCount])
			t = transfer{buffers: buffers, onSocket: true, flags: args[2]}
		}
	}
	switch call.number {
	case unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_PWRITEV2, unix.SYS_SENDTO, unix.SYS_SENDMSG:
		t.sends = true
	}
	return t
}

// restOfTransfer goes on buffer by buffer, as a list of the buffers that are left would need room in the program's memory.
func (c *interruptedCall) restOfTransfer(done uint64) (rest systemCall, unfinished bool) {
	t, fd := c.transfer(), c.descriptor()
	left, unfinished := t.bufferAt(done)
	if !unfinished || t.flags&(unix.MSG_DONTWAIT|unix.MSG_PEEK|unix.MSG_OOB|unix.MSG_ERRQUEUE) != 0 {
		return rest, false
	}
	awaited := fd.awaitedBytes(t.sends, t.flags&unix.MSG_WAITALL != 0)
	if done >= awaited {
		return rest, false
	}
	rest.args = [6]uint64{c.regs.Rdi, uint64(left.start), min(left.size, awaited-done), t.flags &^ unix.MSG_FASTOPEN}
	switch {
	case t.sends && t.onSocket:
		rest.number = unix.SYS_SENDTO
	case t.sends:
		rest.number = unix.SYS_WRITE
	case t.onSocket:
		rest.number = unix.SYS_RECVFROM
	default:
		rest.number = unix.SYS_READ
	}
	return rest, true
}

// bufferAt returns what is left of the buffer that holds a byte.
func (t transfer) bufferAt(offset uint64) (left buffer, found bool) {
	for _, b := range t.buffers {
		if offset < b.size {
			return buffer{b.start + addr.Runtime(offset), b.size - offset}, true
		}
		offset -= b.size
	}
	return left, false
}

// timeLimit is a call's time-out, and its result after that.
type timeLimit struct {
	after  time.Duration
	result int64
}

// timeLimit knows the time-outs that a restart would begin again. The kernel carries on with all others by itself.
func (c *interruptedCall) timeLimit() (limit timeLimit, timed bool) {
	call := callIn(&c.regs)
	args := call.args
	switch call.number {
	case unix.SYS_EPOLL_WAIT, unix.SYS_EPOLL_PWAIT:
		return timeLimit{after: time.Duration(int32(args[3])) * time.Millisecond}, int32(args[3]) >= 0
	case unix.SYS_EPOLL_PWAIT2:
		return c.limitAt(args[3], 0)
	case unix.SYS_IO_GETEVENTS, unix.SYS_IO_PGETEVENTS:
		return c.limitAt(args[4], 0)
	case unix.SYS_RT_SIGTIMEDWAIT:
		return c.limitAt(args[2], unix.EAGAIN)
	case unix.SYS_SEMTIMEDOP:
		return c.limitAt(args[3], unix.EAGAIN)
	case unix.SYS_IO_URING_ENTER:
		// The third word of struct io_uring_getevents_arg points to the time.
		argument := c.thread.words(addr.Runtime(args[4]), 3)
		if argument != nil && args[3]&(ringHasArgument|ringAbsoluteTime|ringRegisteredArgument) == ringHasArgument {
			return c.limitAt(argument[2], unix.ETIME)
		}
	case unix.SYS_READ, unix.SYS_READV, unix.SYS_PREADV2, unix.SYS_RECVFROM, unix.SYS_RECVMSG, unix.SYS_RECVMMSG,
		unix.SYS_ACCEPT, unix.SYS_ACCEPT4:
		return c.descriptor().receiveLimit(c.result() > 0)
	case unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_PWRITEV2, unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_SENDMMSG, unix.SYS_SENDFILE:
		return c.descriptor().socketLimit(unix.SO_SNDTIMEO)
	case unix.SYS_SPLICE:
		if c.descriptor().number == int(int32(args[0])) {
			return c.descriptor().socketLimit(unix.SO_RCVTIMEO)
		}
		return c.descriptor().socketLimit(unix.SO_SNDTIMEO)
	case unix.SYS_CONNECT:
		limit, timed = c.descriptor().socketLimit(unix.SO_SNDTIMEO)
		if !c.descriptor().isLocalSocket() {
			limit.result = -int64(unix.EINPROGRESS)
		}
	}
	return limit, timed
}

// limitAt reads a struct timespec.
func (c *interruptedCall) limitAt(timespec uint64, failure unix.Errno) (timeLimit, bool) {
	value := c.thread.words(addr.Runtime(timespec), 2)
	if value == nil {
		return timeLimit{}, false
	}
	const century = 100 * 365 * 24 * 3600
	return timeLimit{time.Duration(min(value[0], century))*time.Second + time.Duration(value[1]), -int64(failure)}, true
}

// words returns nil if they cannot be read.
func (t threadID) words(at addr.Runtime, count uint64) []uint64 {
	raw := make([]byte, 8*count)
	if at == 0 || count == 0 || t.read(at, raw) < len(raw) {
		return nil
	}
	words := make([]uint64, count)
	_, _ = binary.Decode(raw, binary.LittleEndian, words) // the sizes agree
	return words
}

func (t threadID) buffersAt(at addr.Runtime, count uint64) (buffers []buffer) {
	words := t.words(at, 2*min(count, maxVectors))
	for i := 0; i < len(words); i += 2 {
		buffers = append(buffers, buffer{addr.Runtime(words[i]), words[i+1]})
	}
	return buffers
}
