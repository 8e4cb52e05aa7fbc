package runner

import (
	"context"
	"io"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/cli/hosting"
	"github.com/stackyard/stackyard/internal/profile"
	"github.com/stackyard/stackyard/internal/testkit/testbus"
	"github.com/stackyard/stackyard/internal/testkit/testprog"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/agent"
)

func TestMain(m *testing.M) { testprog.Main(m) }

var check = testprog.Check

// logLines passes on each line of a log.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

// The command's agent would sample the whole node, so this one is called with a process of the test's own.
func TestAgentDeliversAContainersSamplesWhenItStops(t *testing.T) {
	node := testprog.NewNode(t)
	stripped, _ := testprog.Strip(t, testprog.Contained(t))
	c := node.Start(testprog.Image(t, stripped), "api-0", 0)
	_, err := io.WriteString(c.Stdin, "b")
	check(t, err)

	var offered sync.Map
	s := &hosting.Backend{
		Dir: t.TempDir(),
		Log: testbus.Log,
		Services: []hosting.Service{{Run: func(ctx context.Context, pending bus.Pending) error {
			conn, err := pending()
			if err != nil {
				return err
			}
			stop, err := conn.Serve(ctx, bus.OfferSubject, bus.Typed(func(_ context.Context, offer *wire.FileOffer) (*wire.FileAnswer, error) {
				offered.Store(offer.File.Path+" "+offer.File.Content, true)
				return &wire.FileAnswer{}, nil
			}))
			if err == nil {
				<-ctx.Done()
				stop()
			}
			return err
		}}},
	}
	check(t, s.Do(t.Context(), func(ctx context.Context, conn *bus.Conn) error {
		lines := make(logLines, 100)
		log := slog.New(slog.NewTextHandler(lines, nil))
		stop := testbus.Go(t, func(ctx context.Context) error {
			defer close(lines)
			config := Config{Origin: &events.Origin{Node: "n1"}, Backend: s, Log: log, Status: &agent.Status{Log: log}}
			return ServeNode(ctx, config, agent.Node{HostRoot: node.Root}, Targets{PIDs: []int{c.Process.Pid}, Rates: Rates{Hz: 199, Types: []profile.Type{profile.CPU}}})
		})
		for line := range lines {
			if strings.Contains(line, "sampling: ") {
				testprog.Missing(t, "perf events: "+line)
			} else if strings.Contains(line, "watching node") {
				break
			}
		}
		c.AwaitCPU(t)
		stop()

		stream, err := conn.JS.Stream(ctx, bus.Profiles.Log(0).Stream())
		check(t, err)
		msg, err := stream.GetMsg(ctx, 1)
		check(t, err)
		batch, tags := &wire.SampleBatch{}, &wire.Tags{}
		check(t, proto.Unmarshal(msg.Data, batch))
		check(t, proto.Unmarshal(batch.Series[0].Tags, tags))
		if _, sent := offered.Load("contained binary"); !sent || tags.Origin.Service != "shop/api/app" || tags.Origin.Node != "n1" {
			t.Errorf("%v; its binary was offered: %v", tags, sent)
		}
		return nil
	}))
}
