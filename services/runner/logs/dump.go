package logs

import (
	"regexp"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/names"
	"github.com/stackyard/stackyard/internal/signals"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// A dump is a stack that a program prints of itself, mostly from a signal
// handler. Why it does so stands in the lines before, if anywhere.

// maxDumpGap is how many lines of other output end a dump, which has no last line.
const maxDumpGap = 200

type dump struct {
	*Report
	emit func(*Report)
	numbering
}

func newDump(s start, tool string, role Role) dump {
	d := dump{Report: newReport(events.Kind_KIND_CRASH, tool, role), emit: s.emit}
	d.stack, d.Symbols = d.addStack(&events.Stack{SelfPrinted: true}), map[*events.Frame]SymbolOffset{}
	for _, text := range s.earlier() {
		d.readReason(text)
	}
	return d
}

var (
	assertion   = regexp.MustCompile("[^\\s:|]+: [^\\s:]+:\\d+: .*Assertion [`'].*' failed\\.")
	llvmError   = regexp.MustCompile(`(?:LLVM ERROR|error in backend): (.*)|UNREACHABLE executed.*`)
	terminate   = regexp.MustCompile(`terminate called after throwing an instance of '(.*)'|what\(\): +(.*)`)
	signalWords = regexp.MustCompile(`\b(SIG[A-Z]+)\b|(?i:\bsignal:? \(?(\d{1,2})\b|(segmentation fault|segfault))`)
)

func (d *dump) readReason(text string) {
	if m := assertion.FindString(text); m != "" {
		d.Cause, d.Message = events.Cause_CAUSE_ASSERTION, m
	} else if m := llvmError.FindStringSubmatch(text); m != nil {
		if d.Cause, d.Message = events.Cause_CAUSE_FATAL_ERROR, m[1]; m[1] == "" {
			d.Message = m[0]
		}
	} else if m := terminate.FindStringSubmatch(text); m != nil && m[1] != "" {
		d.Cause, d.ExceptionType = events.Cause_CAUSE_UNCAUGHT_EXCEPTION, m[1]
	} else if m != nil {
		d.Message = m[2]
	} else if m := signalWords.FindStringSubmatch(text); m != nil && d.Tool != "LLVM" {
		sig := max(unix.SignalNum(m[1]), syscall.Signal(decimal(m[2])))
		if m[3] != "" {
			sig = unix.SIGSEGV
		}
		if signals.IsCrash(sig) {
			d.Signal = &events.Signal{Number: int32(sig)}
		}
	}
}

func (d *dump) addReturn(number int, f *events.Frame) bool {
	f.ReturnAddress = true
	return d.add(number, f)
}

func (d *dump) pass(_ line, quiet int) bool { return quiet < maxDumpGap }

func (d *dump) isSure() bool { return d.next >= 2 || d.Tool == "LLVM" }

// LLVM starts a symbolizer between its first line and its frames.
func (d *dump) expectsMore() bool { return d.next == 0 }

func (d *dump) finish() {
	// One address in brackets may be anything.
	if d.next >= 2 {
		d.emit(d.Report)
	}
}

var (
	llvmHeader = regexp.MustCompile(`Stack dump(:$| without symbol names)|(?:#0 0x[0-9a-f]+|\b0 +\S+ +0x[0-9a-f]+) llvm::sys::PrintStackTrace`)
	// Without a symbolizer: "4  libfoo.so 0x00007f00 function(int) + 5936".
	llvmBareFrame = regexp.MustCompile(`(?:^|\s)(\d+) +(\S+) +(0x[0-9a-f]{8,16})(?: (.+?) \+ (\d+))?$`)
	llvmProgram   = regexp.MustCompile(`\bProgram arguments: "?([^\s"]+)`)
	llvmContext   = regexp.MustCompile(`^\d+\.\s+(.+)`)
)

type llvmDump struct{ dump }

func beginLLVM(s start) (parser, int) {
	at := llvmHeader.FindStringIndex(s.text)
	if at == nil {
		return nil, 0
	}
	p := &llvmDump{newDump(s, wire.LLVM, Dump)}
	p.take(line{text: s.text[at[0]:]})
	return p, at[0]
}

func (p *llvmDump) take(l line) (taken, last bool) {
	if number, f := parseFrame(l.text); f != nil && (f.RuntimeAddress != 0 || number > 0) {
		return p.addReturn(number, f), false
	}
	if m := llvmBareFrame.FindStringSubmatch(l.text); m != nil {
		return p.addReturn(int(decimal(m[1])), &events.Frame{Module: m[2], RuntimeAddress: hex(m[3]), Function: m[4]}), false
	}
	if p.next > 0 {
		return false, false
	}
	// The arguments are not kept, as they may be secret.
	if m := llvmProgram.FindStringSubmatch(l.text); m != nil {
		p.Program = m[1][strings.LastIndexByte(m[1], '/')+1:]
	} else if m := llvmContext.FindStringSubmatch(l.text); m != nil {
		p.addMessage(m[1])
	} else {
		return strings.Contains(l.text, "Stack dump without symbol names"), false
	}
	return true, false
}

// "./prog(function+0x18)[0x401258]", where the function, the offset, the brackets or the module may be missing.
var backtraceFrame = regexp.MustCompile(`(?:([^\s:|()\[\]]+)(?:\(([^\s()+]*)(?:\+(0x[0-9a-f]+|0))?\) ?)?|^|[\s:|])\[(0x[0-9a-f]{5,16})\]$`)

type backtrace struct {
	dump
	// outermost is set after __libc_start_main, whose caller is the last frame.
	outermost bool
}

func beginBacktrace(s start) (parser, int) {
	at := backtraceFrame.FindStringIndex(s.text)
	if at == nil {
		return nil, 0
	}
	p := &backtrace{dump: newDump(s, wire.Backtrace, Trace)}
	if taken, _ := p.take(line{text: s.text}); !taken {
		return nil, 0
	}
	return p, at[0]
}

func (p *backtrace) take(l line) (taken, last bool) {
	if !strings.HasSuffix(l.text, "]") {
		return false, false
	}
	m := backtraceFrame.FindStringSubmatch(l.text)
	if m == nil {
		return false, false
	}
	f := &events.Frame{Module: m[1], RuntimeAddress: hex(m[4])}
	switch {
	case m[2] != "":
		f.Function, p.Symbols[f] = names.Demangle(m[2]), SymbolOffset{m[2], hex(m[3])}
	case m[3] != "":
		f.Address = hex(m[3])
	case m[1] != "", f.RuntimeAddress < 1<<31:
		f.Address = f.RuntimeAddress // glibc leaves the offset out where they are the same, and in a static program the module too
	}
	// In a thread, the last two frames are libc's, and nothing tells them from others.
	last, p.outermost = p.outermost, f.Function == "__libc_start_main"
	if len(p.stack.Frames) == maxFrames {
		delete(p.Symbols, f)
	}
	return p.addReturn(p.next, f), last
}

// pass ends the dump at the words that begin the next one.
func (p *backtrace) pass(l line, quiet int) bool {
	return quiet < maxDumpGap && !signalWords.MatchString(l.text) && !assertion.MatchString(l.text)
}

func (p *backtrace) finish() {
	// Lines that end in an address are common. A stack names a module, or comes with its signal.
	for _, f := range p.stack.Frames {
		if f.Address != f.RuntimeAddress && f.Module != "" || strings.Contains(f.Module, "/") || p.Signal != nil || p.Cause != 0 {
			p.dump.finish()
			return
		}
	}
}
