package e2e

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/testprog"
)

func bystander(t testing.TB) string { return testprog.Compile(t, "gcc", "programs/bystander.c", "-g") }

func TestProgramBehavesAsUntraced(t *testing.T) {
	t.Parallel()
	y := newYard(t).withoutRoot()
	script := filepath.Join(sharedDir(t), "no-interpreter-line")
	check(t, os.WriteFile(script, []byte("echo $1\n"), 0o755))
	b, signalState := bystander(t), "grep -E ^(Sig(Blk|Ign|Pnd)|ShdPnd) /proc/self/status"
	for name, line := range map[string]string{
		"exit status":              `RUN sh -c 'echo out; echo err >&2; exit 42'`,
		"stdin":                    `echo in | RUN cat`,
		"arguments":                `RUN printf '[%s]' '' --json 'a b' --`,
		"environment":              `A='b c' RUN env | grep -v ^_= | sort`,
		"descriptors":              `RUN ls /proc/self/fd 7</dev/null`,
		"limits":                   `ulimit -Sn 500; RUN sh -c 'ulimit -n'`,
		"script":                   `RUN ` + script + ` word`,
		"signal state":             `set -f; words='` + signalState + `'; RUN $words`,
		"inherited signal state":   `set -f; words='` + signalState + `'; ` + b + ` masked RUN $words`,
		"broken pipe":              `(RUN yes; echo $? >&2) | head -1`,
		"end of file":              `mkfifo $0; RUN sh -c 'exec >&-; read word <$0' $0 | (cat; echo >$0); rm $0`,
		"epoll, SIGCHLD":           `RUN ` + b + ` epoll 17`,
		"epoll, SIGCONT":           `RUN ` + b + ` epoll 18`,
		"epoll, ignored signal":    `RUN ` + b + ` epoll 10`,
		"epoll, handled signal":    `RUN ` + b + ` epoll 12`,
		"sigtimedwait":             `RUN ` + b + ` sigtimedwait`,
		"continued by its child":   `RUN sh -c '(until grep -q "^State:.[tT]" /proc/$$/status; do sleep 0.1; done; sleep 0.3; kill -CONT $$) & kill -STOP $$; echo on'`,
		"children that outlive it": `RUN sh -c '(sleep 0.3; sh -c "echo later") & echo now' | cat`,
	} {
		fifo := filepath.Join(sharedDir(t), "fifo")
		want := finish(t, y.wrapped("sh", "-c", strings.ReplaceAll(line, "RUN ", ""), fifo))
		if got := finish(t, y.wrapped("sh", "-c", strings.ReplaceAll(line, "RUN", y.binary+" run --"), fifo)); got != want {
			t.Errorf("%s:\n got %+v\nwant %+v", name, got, want)
		}
	}
}

func TestSignalsArriveOnce(t *testing.T) {
	t.Parallel()
	const counted, last = syscall.Signal(36), syscall.Signal(37)
	y := newYard(t)
	for name, sign := range map[string]int{"to stackyard": 1, "to its group": -1} {
		p := start(t, y.command("run", "--", bystander(t), "count"))
		p.awaitOutput("ready\n")
		eventually(t, "the witness", func() bool { return len(children(p.Process.Pid)) == 2 })
		check(t, syscall.Kill(sign*p.Process.Pid, counted))
		p.awaitOutput("got it\n") // or the next signal might overtake it
		p.signal(last)
		if status := p.wait(); status != 0 || p.stdout.String() != "ready\ngot it\n1\n" {
			t.Errorf("%s: exit %d, output %q", name, status, p.stdout.String())
		}
	}
	p := start(t, y.command("run", "--", "sh", "-c", "echo ready; exec sleep 600"))
	p.awaitOutput("ready")
	if p.signal(syscall.SIGTERM); p.wait() != 128+15 || p.stderr.String() != "" {
		t.Errorf("SIGTERM: exit %d\n%s", p.wait(), p.stderr.String())
	}
}

func children(pid int) (pids []string) {
	all, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range all {
		if fields := statFields(path); len(fields) > 1 && fields[1] == strconv.Itoa(pid) {
			pids = append(pids, filepath.Base(filepath.Dir(path)))
		}
	}
	return pids
}

// statFields begins with the state and the parent.
func statFields(path string) []string {
	stat, _ := os.ReadFile(path)
	return strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
}

func state(pid int) string { return append(statFields(fmt.Sprintf("/proc/%d/stat", pid)), "gone")[0] }

func TestStopsAndContinuesWithTheProgram(t *testing.T) {
	t.Parallel()
	y := newYard(t)
	for _, whom := range []string{"stackyard", "group", "program"} {
		p := start(t, y.command("run", "--", "sh", "-c", "echo $$; kill -STOP $$; echo on"))
		eventually(t, "stackyard to stop", func() bool { return state(p.Process.Pid) == "T" })
		p.awaitOutput("\n")
		program, err := strconv.Atoi(strings.TrimSpace(p.stdout.String()))
		check(t, err)
		check(t, syscall.Kill(map[string]int{"stackyard": p.Process.Pid, "group": -p.Process.Pid, "program": program}[whom], syscall.SIGCONT))
		if p.wait() != 0 || !strings.HasSuffix(p.stdout.String(), "on\n") {
			t.Errorf("SIGCONT to the %s: exit %d, output %q", whom, p.wait(), p.stdout.String())
		}
	}
}

func TestClosedStderrHarmsNobody(t *testing.T) {
	t.Parallel()
	y := newYard(t)
	reader, writer, err := os.Pipe()
	check(t, errors.Join(err, reader.Close()))
	defer writer.Close()
	// The program outlives the report, which is written once the query can see the crash.
	cmd := y.command("run", "--", "sh", "-c", `exec 2>/dev/null; "$0" null; until "$1" issues list | grep -q fault_null; do :; done; sleep 1; exit 5`, faults(t), y.binary)
	cmd.Stderr = writer
	if r := finish(t, cmd); r.status != 5 {
		t.Errorf("exit %d", r.status)
	}
}

func TestKillingStackyardKillsTheProgram(t *testing.T) {
	t.Parallel()
	p := start(t, newYard(t).command("run", "--", "sh", "-c", "echo $$; exec sleep 600"))
	p.awaitOutput("\n")
	program, err := strconv.Atoi(strings.TrimSpace(p.stdout.String()))
	check(t, err)
	p.signal(syscall.SIGKILL)
	eventually(t, "the program to end", func() bool { return state(program) == "gone" || state(program) == "Z" })
}

func TestUnderAnInteractiveShell(t *testing.T) {
	t.Parallel()
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	check(t, err)
	defer terminal.Close()
	check(t, unix.IoctlSetPointerInt(int(terminal.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPTN)
	check(t, err)
	tty, err := os.OpenFile(fmt.Sprintf("/dev/pts/%d", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(t, err)
	defer tty.Close()

	y := newYard(t)
	y.env = []string{"TERM=xterm", "NO_COLOR=", "LC_ALL=C", "HISTFILE=", "PATH=" + filepath.Dir(y.binary) + ":" + os.Getenv("PATH")}
	cmd := y.wrapped(testprog.Tool(t, "bash"), "--norc", "--noediting", "-i")
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = tty, tty, tty, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	shell := start(t, cmd)
	go func() { _, _ = io.Copy(&shell.stdout, terminal) }()
	// What is awaited is never what was typed, which the terminal echoes.
	for _, step := range [][2]string{
		{`loop() { for i in 1 2; do stackyard run -- sh -c "echo turn-$i; exec sleep 600"; done; }; loop` + "\n", "turn-1"},
		{"\x03", "^C"},
		{"echo status=$?\n", "status=130"},
		{`stackyard run -- sh -c 'test -t 0 -a -t 1 -a -t 2 && echo tty$((1+1)); while read word; do echo got-$word; done'` + "\n", "tty2"},
		{"\x1a", "Stopped"},
		{"echo stopped=$?; fg\n", "stopped=148"},
		{"again\n", "got-again"},
		{"\x04", ""},
		{"echo status=$?\n", "status=0"},
		{"stackyard run -- " + faults(t) + " null; echo crash=$?\n", "crash=139"},
	} {
		if strings.HasPrefix(step[1], "status=") {
			eventually(t, "the job to end", func() bool { return len(children(shell.Process.Pid)) == 0 })
		}
		_, err := terminal.WriteString(step[0])
		check(t, err)
		shell.awaitOutput(step[1])
	}
	wantText(t, shell.stdout.String(), "\x1b[1;31mnull dereference in fault_null", "\x1b[2m#")
}
