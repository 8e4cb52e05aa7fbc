package monitor

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	// HeartbeatPeriod makes 10,000 nodes send about 330 a second.
	HeartbeatPeriod = 30 * time.Second
	// maxProblems keeps a heartbeat small.
	maxProblems = 32
)

// Beat tells the bus what describe returns, until ctx ends, and then that the member has left.
// place tells the member from others of its role and node, and is the same after a restart.
func Beat(ctx context.Context, conn *bus.Conn, place string, describe func() *events.Member) {
	m := describe()
	subject := bus.MemberPrefix + m.GetRole() + "." + wire.Digest(m.GetNode(), place)
	var told string
	for toldAt := (time.Time{}); ctx.Err() == nil; m = describe() {
		m.Problems = m.Problems[:min(len(m.Problems), maxProblems)]
		if news := wire.Digest(append(m.Problems, m.CoresProblem)...); news != told || time.Since(toldAt) > HeartbeatPeriod {
			if _, err := conn.Publish(ctx, subject, m); err == nil {
				told, toldAt = news, time.Now()
			}
		}
		_ = bus.AwaitSecond(ctx) // a change of what is wrong is told that soon
	}
	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_, _ = conn.PublishMsg(leaving, nats.NewMsg(subject)) // else it shows as silent
}
