package fleet

import (
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/stackyard/stackyard/e2e"
	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/testkit/testprog"
)

func TestAStreamIsReadWholeWhileAServerCatchesUp(t *testing.T) {
	c := e2e.NewCluster(e2e.NewYard(t), 3, "--partitions", "1", "--storage", "256MiB")
	c.ServeAll()
	conn := c.Open("admin")
	const held = 100
	for i := range held {
		_, err := conn.PublishMsg(t.Context(), &nats.Msg{Subject: fmt.Sprint(bus.FilePrefix, "C.", i), Data: make([]byte, 400<<10)})
		testprog.Check(t, err)
	}
	wiped := c.Servers[2]
	wiped.End(syscall.SIGKILL)
	testprog.Check(t, os.RemoveAll(wiped.Y.Dir))
	wiped.Launch()
	// Only the last message is asked for, so that many readers are placed while the server is behind.
	for began := time.Now(); time.Since(began) < 6*time.Second; {
		taken := 0
		err := conn.Each(t.Context(), bus.FileStream, fmt.Sprint(bus.FilePrefix, "C.", held-1), func(bus.Entry) { taken++ })
		if err == nil && taken != 1 {
			t.Fatalf("after %v it has read %d messages", time.Since(began), taken)
		}
	}
}
