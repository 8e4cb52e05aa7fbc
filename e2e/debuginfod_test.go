package e2e

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stackyard/stackyard/internal/testprog"
)

func raiseLoopback(t *testing.T) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	check(t, err)
	request, err := unix.NewIfreq("lo")
	check(t, err)
	request.SetUint16(unix.IFF_UP)
	check(t, unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request))
	check(t, unix.Close(socket))
}

func TestDebuginfod(t *testing.T) {
	t.Parallel()
	tool := testprog.Tool(t, "debuginfod")
	// It listens on every interface, so it gets a network that has only loopback.
	if !inOwnNamespace(t, syscall.CLONE_NEWNET) {
		return
	}
	raiseLoopback(t)
	const url = "http://127.0.0.1:8002"
	known, debug := testprog.Strip(t, faults(t))
	unknown, _ := testprog.Strip(t, bugs(t, "g++", "-O2"))
	y := newYard(t)
	server := start(t, y.wrapped(tool, "-d", filepath.Join(t.TempDir(), "db"), "-c", "1", "-F", filepath.Dir(debug)))
	eventually(t, "debuginfod to scan", func() bool {
		response, err := http.Get(url + "/buildid/" + buildID(t, known) + "/debuginfo")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})

	wantText(t, y.run(known, "wild").stderr, "in faults+0x")
	y.env = []string{"DEBUGINFOD_URLS=http://127.0.0.1:1 " + url + "/"}
	wantText(t, y.run(known, "null").stderr, "null dereference in fault_null", "faults.c:")
	wantText(t, y.ok("issues", "list"), "in fault_wild")
	for range 3 {
		wantText(t, y.run(unknown, "null_read", "0").stderr, "in bugs+0x")
	}
	if asked := strings.Count(server.stdout.String()+server.stderr.String(), buildID(t, unknown)+"/debuginfo"); asked != 1 {
		t.Errorf("a miss was asked for %d times", asked)
	}

	tools := newYard(t)
	tools.env = y.env
	wantText(t, tools.ok("symbolize", "--build-id", buildID(t, known), symbolAddress(t, debug, "fault_wild", 0)), "fault_wild\n")
}

func TestDebuginfodAnswersAreChecked(t *testing.T) {
	t.Parallel()
	var strayed atomic.Bool
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strayed.Store(true) }))
	defer other.Close()
	stripped, _ := testprog.Strip(t, faults(t))
	wrong := bystander(t)
	for complaint, handler := range map[string]http.Handler{
		"not in DEBUGINFOD_URLS":   http.RedirectHandler(other.URL, http.StatusFound),
		"belongs to another build": http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, wrong) }),
	} {
		server, y := httptest.NewServer(handler), newYard(t)
		y.env = []string{"DEBUGINFOD_URLS=" + server.URL}
		wantText(t, y.run(stripped, "null").stderr, complaint, "in faults+0x")
		server.Close()
	}
	if strayed.Load() {
		t.Error("a server outside DEBUGINFOD_URLS was asked")
	}
}
