package failures

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/stackyard/stackyard/internal/binary/addr"
	"github.com/stackyard/stackyard/internal/binary/cfi"
	"github.com/stackyard/stackyard/internal/binary/pclntab"
	"github.com/stackyard/stackyard/internal/plaintext/lazy"
	"github.com/stackyard/stackyard/internal/process"
	"github.com/stackyard/stackyard/internal/process/unwind"
	"github.com/stackyard/stackyard/services/runner/textreport"
)

// With GOTRACEBACK=none, Go prints why it dies and exits, without a stack. But the goroutine's frames are all there while its
// thread waits to write that message. They are put into the words of Go's own traceback, and the scanner gets those when the
// process ends. The failure is then the same issue as it is with any other setting.

// unknownGoroutine labels such a traceback. No goroutine has this number.
const unknownGoroutine = "goroutine 18446744073709551615"

// noteGoFailure relies on the runtime's writing each piece of a message by itself.
func (w *writer) noteGoFailure(text []byte) {
	switch string(text) {
	case "goroutine ":
		w.goTraceback = ""
	case "panic: ", "fatal error: ":
		environment, _ := os.ReadFile(w.thread.Path("environ")) // if that is denied, so is its memory
		if w.goTraceback == "" && bytes.Contains(environment, []byte("GOTRACEBACK=")) {
			w.inspect(func(image *process.Image, stack unwind.Stack) { w.goTraceback = goTraceback(image, stack) })
		}
	}
}

// supplyGoTraceback is called when the process has ended.
func (w *writer) supplyGoTraceback() {
	if w.goTraceback != "" {
		_, _ = w.scanner.Write([]byte(w.goTraceback)) // it is plain text
	}
}

func forgetUnknownGoroutine(r *textreport.Report) {
	for _, stack := range r.Stacks {
		if stack.GetThread().GetLabel() == unknownGoroutine {
			stack.Thread.Label = "a goroutine"
		}
	}
}

// goTraceback takes the stack of the thread that prints. It returns "" unless that is Go's runtime, about to end the process.
func goTraceback(image *process.Image, printing unwind.Stack) string {
	isIn := func(function string) func(unwind.Frame) bool {
		return func(f unwind.Frame) bool {
			return slices.ContainsFunc(goCallsOf(image, f), func(c goCall) bool { return c.function == function })
		}
	}
	var regs cfi.Registers
	switch switched := slices.IndexFunc(printing.Frames, isIn("runtime.systemstack")); {
	case slices.ContainsFunc(printing.Frames, isIn("runtime.checkdead")):
		regs = mainGoroutine(image, printing.Frames[0].PC)
	case switched >= 0:
		// It has moved to the thread's own stack. The frame pointer that its callee saved still leads to the goroutine's.
		base := image.Pointer(printing.Frames[switched].SP - 16)
		regs.Set(cfi.RIP, uint64(image.Pointer(base+8)))
		regs.Set(cfi.RSP, uint64(base+16))
	default:
		return ""
	}
	frames := unwind.Walk(image, regs).Frames
	frames[0].ReturnAddress = true
	var text strings.Builder
	for _, f := range frames {
		for _, call := range goCallsOf(image, f) {
			if call.isShown(text.Len() == 0) {
				text.WriteString(call.String())
			}
		}
		if f.OmittedAfter > 0 {
			fmt.Fprintf(&text, "...%d frames elided...\n", f.OmittedAfter)
		}
	}
	return "\n" + unknownGoroutine + " [running]:\n" + text.String()
}

// mainGoroutine returns where it sleeps, which is what Go prints first of a deadlock. A stripped program gives no registers.
func mainGoroutine(image *process.Image, inRuntime addr.Runtime) (regs cfi.Registers) {
	// These are the fields sched.sp and sched.pc of runtime.g. No release that is read has moved them.
	const spAt, pcAt = 56, 64
	code := image.Code(inRuntime)
	for _, all := range code.Find("runtime.allgs") {
		g := image.Pointer(image.Pointer(code.Bias.Runtime(all.Addr)))
		regs.Set(cfi.RSP, uint64(image.Pointer(g+spAt)))
		regs.Set(cfi.RIP, uint64(image.Pointer(g+pcAt)))
	}
	return regs
}

// goCall is one entry of a traceback.
type goCall struct {
	function, file string
	line           int32
	isInlined      bool
	// offset is how far into its function a call that is not inlined lies.
	offset addr.ELF
}

// goCallsOf returns those of a physical frame, innermost first.
func goCallsOf(image *process.Image, f unwind.Frame) (calls []goCall) {
	code := image.Code(f.Site())
	if code.File == nil || code.GoTable() == nil {
		return nil
	}
	at := code.Bias.ELF(f.Site())
	function, found := code.GoTable().FuncAt(at)
	if !found {
		return nil
	}
	for range function.Scopes(at) {
		call := goCall{
			function: string(function.Name),
			file:     string(function.File(pclntab.ValueAt(function.Files(), at))),
			line:     pclntab.ValueAt(function.Lines(), at),
			offset:   code.Bias.ELF(f.PC) - function.Start,
		}
		if number := pclntab.ValueAt(function.Inlines(), at); number >= 0 {
			inlined, _ := function.InlinedCall(number) // Scopes has read it
			call.function = string(inlined.Name)
			call.isInlined = true
			at = inlined.Site
		}
		calls = append(calls, call)
	}
	return calls
}

var (
	// hiddenInGo matches the runtime's own functions, and the wrappers of go and defer statements.
	hiddenInGo    = lazy.Regexp(`^runtime\.(\(\*?[^A-Z*]|[^A-Z(])|^[^.]*$|\.(gowrap|deferwrap)\d+$`)
	typeArguments = lazy.Regexp(`\[.*\]`)
)

// isShown follows the runtime's default.
func (c goCall) isShown(isFirst bool) bool {
	if c.function == "runtime.gopanic" {
		return !isFirst
	}
	return !hiddenInGo().MatchString(c.function) && (isFirst || c.file != "<autogenerated>")
}

func (c goCall) String() string {
	name := typeArguments().ReplaceAllLiteralString(c.function, "[...]")
	if name == "runtime.gopanic" {
		name = "panic"
	}
	if c.isInlined {
		return fmt.Sprintf("%s(...)\n\t%s:%d\n", name, c.file, c.line)
	}
	return fmt.Sprintf("%s()\n\t%s:%d +%#x\n", name, c.file, c.line, uint64(c.offset))
}
