package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/monitor"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	// statusGrace is short, as one asks for the status when something is wrong.
	statusGrace = 2 * time.Second
	// maxReplicaLag is the entries that a stream's replica may be behind in the course of things.
	maxReplicaLag = 1000
)

// Status asks all at once. With an error, which says what is missing, it returns the rest.
func Status(ctx context.Context, conn *bus.Conn) (*events.Status, error) {
	status := &events.Status{Losses: map[string]uint64{}}
	var asking sync.WaitGroup
	for _, k := range []bus.Keeper{bus.Issues, bus.Profiles} {
		for _, p := range conn.Partitions {
			s := &events.PartitionStatus{}
			status.Partitions = append(status.Partitions, s)
			asking.Go(func() {
				data, err := conn.AskBytes(ctx, k.Log(p).StatusSubject(), s, statusGrace)
				s.Missing = err != nil || proto.Unmarshal(data, s) != nil
				s.Service, s.Number = k.Service, uint32(p)
			})
		}
	}
	for _, config := range conn.Streams() {
		s := &events.StreamStatus{Name: config.Name}
		status.Streams = append(status.Streams, s)
		asking.Go(func() {
			switch messages := describeStream(ctx, conn, s); s.Name {
			case bus.CrashStream:
				status.Queued = messages
			case bus.DeadStream:
				status.DeadLetters = messages
			}
		})
	}
	var err error
	if status.Members, err = members(ctx, conn); err != nil {
		err = fmt.Errorf("the list of nodes is not whole: %w", err)
	}
	asking.Wait()
	for _, m := range status.Members {
		addAll(status.Losses, m.GetLosses())
	}
	var missing []string
	for _, p := range status.Partitions {
		if addAll(status.Losses, p.GetLosses()); p.GetMissing() {
			missing = append(missing, fmt.Sprint(p.GetService(), " ", p.GetNumber()))
		}
	}
	if len(missing) > 0 {
		err = errors.Join(err, fmt.Errorf("no replica answers for these partitions: %s", strings.Join(missing, ", ")))
	}
	return status, err
}

func addAll[N uint64 | float64](sum, more map[string]N) {
	for what, n := range more {
		sum[what] += n
	}
}

func describeStream(ctx context.Context, conn *bus.Conn, s *events.StreamStatus) (messages uint64) {
	stream, err := conn.JS.Stream(ctx, s.Name)
	if err != nil {
		s.Problem = err.Error()
		return 0
	}
	info := stream.CachedInfo()
	if s.Bytes, s.MaxBytes = info.State.Bytes, uint64(max(info.Config.MaxBytes, 0)); s.MaxBytes > 0 && s.Bytes > s.MaxBytes/10*9 {
		s.Problem = "it is over 90% full"
	}
	if cluster := cmp.Or(info.Cluster, &jetstream.ClusterInfo{}); info.Config.Replicas > 1 {
		for _, replica := range cluster.Replicas {
			if replica.Offline || replica.Lag > maxReplicaLag {
				s.Problem = "its replica on " + replica.Name + " is away or behind"
			}
		}
		if cluster.Leader == "" {
			s.Problem = "it has no leader"
		}
	}
	return info.State.Msgs
}

func members(ctx context.Context, conn *bus.Conn) ([]*events.Member, error) {
	// One that beats while the stream is read comes twice.
	latest := map[string]*events.Member{}
	err := conn.Each(ctx, bus.MemberStream, "", func(e bus.Entry) {
		m := &events.Member{}
		if delete(latest, e.Subject); len(e.Data) > 0 && proto.Unmarshal(e.Data, m) == nil {
			m.Time, m.Silent, latest[e.Subject] = timestamppb.New(e.Time), time.Since(e.Time) > 3*monitor.HeartbeatPeriod+10*time.Second, m
		}
	})
	return slices.SortedFunc(maps.Values(latest), func(a, b *events.Member) int {
		return cmp.Or(cmp.Compare(a.GetRole(), b.GetRole()), cmp.Compare(a.GetNode(), b.GetNode()))
	}), err
}
