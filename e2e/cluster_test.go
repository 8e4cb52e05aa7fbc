package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/pkg/events"
)

var portsGiven atomic.Int32

// steadyAddress returns a free one below the kernel's own range, so that nothing takes it while its server is down.
func steadyAddress(t testing.TB) string {
	for range 1000 {
		address := fmt.Sprint("127.0.0.1:", 12000+(os.Getpid()*211+int(portsGiven.Add(1)))%18000)
		if listener, err := net.Listen("tcp", address); err == nil {
			check(t, listener.Close())
			return address
		}
	}
	t.Fatal("no port is free")
	return ""
}

// daemon is a process that can be started again on the same disk.
type daemon struct {
	*process
	y    *yard
	name string
	args []string
	// http is where it answers probes.
	http string
	// earlier holds those that were killed, for their logs.
	earlier []*process
}

func (d *daemon) launch() *daemon {
	if d.process != nil {
		d.earlier = append(d.earlier, d.process)
	}
	d.process = start(d.y.t, d.y.command(d.args...))
	return d
}

func (d *daemon) end(sig os.Signal) int {
	_ = d.Process.Signal(sig) // it may have ended
	return d.wait()
}

func (d *daemon) log() (text string) {
	for _, p := range append(slices.Clone(d.earlier), d.process) {
		text += p.stderr.String()
	}
	return text
}

func (d *daemon) get(path string, headers ...string) (status int, body string) {
	request, err := http.NewRequest(http.MethodGet, "http://"+d.http+path, nil)
	check(d.y.t, err)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := (&http.Client{Timeout: 10 * time.Second}).Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // a part fails the caller's check
	return response.StatusCode, string(text)
}

func (d *daemon) await(path string) {
	d.y.t.Helper()
	eventually(d.y.t, d.name+path, func() bool {
		select {
		case <-d.done:
			d.y.t.Fatalf("%s has exited:\n%s", d.name, d.stderr.String())
		default:
		}
		status, _ := d.get(path)
		return status == http.StatusOK
	})
}

// cluster is NATS servers with TLS and the roles' users, and the services, each a process.
type cluster struct {
	t       testing.TB
	model   *yard
	secrets string
	urls    string
	servers []*daemon
	// layout holds the flags by which services make the streams.
	layout []string
	all    []*daemon
}

func newCluster(y *yard, servers int, layout ...string) *cluster {
	t := y.t
	c := &cluster{t: t, model: y, secrets: t.TempDir(), layout: layout}
	y.ok("credentials", c.secrets)
	var urls, routes []string
	for range servers {
		urls, routes = append(urls, "tls://"+steadyAddress(t)), append(routes, "nats://"+steadyAddress(t))
	}
	c.urls = strings.Join(urls, ",")
	for i := range servers {
		d := &daemon{y: &yard{t: t, binary: goBuild(t, "github.com/nats-io/nats-server/v2", false), dir: t.TempDir()}, name: fmt.Sprint("nats-", i), http: steadyAddress(t)}
		keys := fmt.Sprintf("cert_file: %q, key_file: %q, ca_file: %q, timeout: 10", c.secret("server.pem"), c.secret("server-key.pem"), c.secret("ca.pem"))
		config := fmt.Sprintf("server_name: %s\nlisten: %q\nhttp: %q\ninclude auth.conf\ntls { %s }\njetstream { store_dir: %q, sync_interval: always, max_file_store: 1TB }\n",
			d.name, strings.TrimPrefix(urls[i], "tls://"), d.http, keys, d.y.dir)
		if servers > 1 {
			config += fmt.Sprintf("cluster { name: test, listen: %q, routes: [\"%s\"], ping_interval: \"2s\", tls { %s } }\n", strings.TrimPrefix(routes[i], "nats://"), strings.Join(routes, `", "`), keys)
		}
		check(t, os.WriteFile(c.secret(d.name+".conf"), []byte(config), 0o600))
		d.args = []string{"-c", c.secret(d.name + ".conf")}
		c.servers, c.all = append(c.servers, d.launch()), append(c.all, d)
	}
	t.Cleanup(c.showLogs)
	c.awaitServers()
	return c
}

func (c *cluster) awaitServers() {
	for _, d := range c.servers {
		d.await("/healthz")
	}
}

func (c *cluster) showLogs() {
	for _, d := range c.all {
		if lines := strings.SplitAfter(d.log(), "\n"); c.t.Failed() {
			c.t.Logf("the end of the log of %s:\n%s", d.name, strings.Join(lines[max(0, len(lines)-40):], ""))
		}
	}
}

func (c *cluster) secret(name string) string { return filepath.Join(c.secrets, name) }

func (c *cluster) login(role string) []string {
	return []string{"--nats", c.urls, "--creds", c.secret(role + ".nk"), "--tls-ca", c.secret("ca.pem")}
}

// as returns a yard with a disk of its own, whose commands have a role.
func (c *cluster) as(role string) *yard {
	return &yard{t: c.t, binary: c.model.binary, env: c.model.env, dir: c.t.TempDir(), flags: c.login(role)}
}

// serve does not wait for it to be ready.
func (c *cluster) serve(role string, flags ...string) *daemon {
	d := &daemon{y: c.as(role), name: fmt.Sprint(role, "-", len(c.all)), http: steadyAddress(c.t)}
	if d.args = []string{"serve", role}; role == "snippets" {
		d.args = []string{"serve", "runner", "--snippets", "--sandboxes", "1"}
	} else if role != "runner" {
		d.args = append(d.args, c.layout...)
	}
	d.args = slices.Concat(d.args, []string{"--listen", d.http}, flags)
	c.all = append(c.all, d)
	return d.launch()
}

func (c *cluster) serveAll() (symbolizer, aggregator, reporter *daemon) {
	all := []*daemon{c.serve("symbolizer"), c.serve("aggregator"), c.serve("reporter")}
	for _, d := range all {
		d.await("/readyz")
	}
	return all[0], all[1], all[2]
}

func (c *cluster) dial(role string, options ...nats.Option) *nats.Conn {
	login, err := events.Credentials(c.secret(role + ".nk"))
	check(c.t, err)
	nc, err := nats.Connect(c.urls, append(options, login, nats.RootCAs(c.secret("ca.pem")), nats.MaxReconnects(-1), nats.Timeout(patience))...)
	check(c.t, err)
	c.t.Cleanup(nc.Close)
	return nc
}

func (c *cluster) open(role string) *bus.Conn {
	conn, err := bus.Open(c.t.Context(), c.dial(role))
	check(c.t, err)
	return conn
}

// wantNoDenials fails if a role lacked a right for its own job.
func (c *cluster) wantNoDenials() {
	for _, d := range c.servers {
		for line := range strings.Lines(d.log()) {
			if strings.Contains(line, "Violation") {
				c.t.Fatal(line)
			}
		}
	}
}
