package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stackyard/stackyard/internal/testprog"
	"github.com/stackyard/stackyard/pkg/events"
)

func TestUsageAndStartErrors(t *testing.T) {
	t.Parallel()
	y := newYard(t)
	stub := testprog.Copy(t, faults(t), t.TempDir())
	check(t, os.Truncate(stub, 100))
	for _, c := range []struct {
		args    string
		status  int
		message string
	}{
		{"run -- no-such-program", 127, "cannot run no-such-program: no such program in PATH"},
		{"run -- ./no/such/program", 127, "cannot run ./no/such/program: no such file"},
		{"run -- /etc/passwd", 126, "permission denied"},
		{"run -- " + stub, 126, "it is truncated"},
		{"run", 2, "needs a program"},
		{"run --label zone -- true", 2, "want key=value"},
		{"", 2, "Usage:"},
		{"isues", 2, "issues"},
		{"issues lost", 2, "unknown command"},
		{"issues list --since yesterday", 2, "such as 90m"},
		{"issues show", 2, "needs the ID"},
		{"issues show abc", 1, `no issue "abc"`},
		{"watch --kind crush", 2, "want one of crash, race"},
		{"symbols upload /no/such/file", 1, "no such file"},
		{"symbols upload /etc/passwd", 1, "not an ELF file"},
		{"symbolize --nonsense", 2, "unknown flag"},
	} {
		if r := y.do(strings.Fields(c.args)...); r.status != c.status || !strings.Contains(r.stderr, c.message) || r.stdout != "" {
			t.Errorf("stackyard %s: %+v", c.args, r)
		}
	}
}

func TestBinaryChangesWhileItRuns(t *testing.T) {
	t.Parallel()
	for name, command := range map[string]string{"deleted": "rm PATH", "replaced": "rm PATH; cp /bin/sh PATH"} {
		t.Run(name, func(t *testing.T) {
			y := newYard(t).withoutRoot()
			program := testprog.Copy(t, faults(t), sharedDir(t))
			r := y.run(program, "after_command", strings.ReplaceAll(command, "PATH", program))
			wantText(t, r.stderr, "null dereference in fault_null", "faults.c:", "was deleted or replaced")

			// A library that is gone has no names, but the stack leads through it, and they can come later.
			host, library := testprog.Compile(t, "gcc", "programs/plugin.c", "-g", "-DHOST"), testprog.Copy(t, pluginLibrary(t), sharedDir(t))
			r = y.run(host, library, strings.ReplaceAll(command, "PATH", library))
			wantText(t, r.stderr, "null dereference in plugin+0x", "#2   main at plugin.c", "was deleted or replaced")
			y.ok("symbols", "upload", pluginLibrary(t))
			wantText(t, y.ok("issues", "list"), "null dereference in plugin_step")
		})
	}
}

func TestTruncatedBinary(t *testing.T) {
	t.Parallel()
	y := newYard(t)
	program := testprog.Copy(t, faults(t), t.TempDir())
	info, err := os.Stat(program)
	check(t, err)
	check(t, os.Truncate(program, info.Size()-3000))
	wantText(t, y.run(program, "null").stderr, "null dereference in faults+0x", "is truncated", "_start")
	y.ok("symbols", "upload", faults(t))
	if culprit := y.onlyIssue().Culprit; culprit != "fault_null" {
		t.Errorf("with the whole file, the culprit is %s", culprit)
	}
	check(t, os.Truncate(program, 5000))
	if r := y.run(program, "null"); r.status <= 128 || !strings.Contains(r.stderr, "is truncated") {
		t.Errorf("with its code cut off: %+v", r)
	}
}

func TestFiveThousandThreads(t *testing.T) {
	t.Parallel()
	y := newYard(t)
	wantText(t, y.run(faults(t), "threads", "5000").stderr, "null dereference in fault_null", "5000 other threads", "too large for one message")
	ids := map[int32]bool{}
	for _, s := range y.onlyIssue().Latest.Stacks {
		for _, thread := range append([]*events.Thread{s.Thread}, s.IdenticalThreads...) {
			ids[thread.Id] = true
		}
	}
	if len(ids) != 5001 {
		t.Errorf("%d threads are kept", len(ids))
	}
}

func TestWhatCannotBeTracedIsStillCounted(t *testing.T) {
	t.Parallel()
	y := newYard(t).withoutRoot()
	r := finish(t, y.wrapped(bystander(t), "no_ptrace", y.binary, "run", "--", faults(t), "null"))
	if wantText(t, r.stderr, "ptrace is denied", "killed by SIGSEGV in faults"); r.status != 139 {
		t.Errorf("exit %d", r.status)
	}
	wantText(t, y.run(faults(t), "undumpable").stderr, "its memory cannot be read", "SIGSEGV (SEGV_MAPERR) at address 0x0")
	if count := y.onlyIssue().Count; count != 2 {
		t.Errorf("counted %d", count)
	}
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	if !inOwnNamespace(t, syscall.CLONE_NEWNS) {
		return
	}
	y, elsewhere := newYard(t), t.TempDir()
	y.env = []string{"TMPDIR=" + elsewhere}
	check(t, os.Mkdir(y.dir, 0o700))
	check(t, syscall.Mount("tmpfs", y.dir, "tmpfs", 0, "size=64m"))
	defer func() { check(t, syscall.Unmount(y.dir, syscall.MNT_DETACH)) }()
	y.run(faults(t), "null")
	filler := filepath.Join(y.dir, "filler")
	if err := os.WriteFile(filler, make([]byte, 64<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	r := y.run(faults(t), "null")
	if wantText(t, r.stderr, "no space left on device", "it waits in "+elsewhere, "null dereference", "faults+0x"); r.status != 139 {
		t.Errorf("run exits %d", r.status)
	}
	if r := y.do("issues", "list"); r.status != 1 || !strings.Contains(r.stderr, "no space left on device") {
		t.Errorf("issues list: %+v", r)
	}
	check(t, os.Remove(filler))
	if count := y.onlyIssue().Count; count != 2 {
		t.Errorf("with room again, the count is %d", count)
	}
}

func TestEditedSourceIsNotShown(t *testing.T) {
	t.Parallel()
	y, dir := newYard(t), t.TempDir()
	source := filepath.Join(dir, "crash.c")
	check(t, os.WriteFile(source, []byte("\ufeffint main(void) {\r\n\treturn *(volatile int *)0;\r\n}\r\n"), 0o600))
	testprog.Run(t, dir, "gcc", "-g", "crash.c", "-o", "crash")
	wantText(t, y.run(filepath.Join(dir, "crash")).stderr, "1 | int main(void) {\n", "→    2 |     return *(volatile int *)0;\n")
	check(t, os.WriteFile(source, []byte("// one\n// two\n"), 0o600))
	wantText(t, y.ok("issues", "show", y.onlyIssue().Id), "the file has changed since")
}
