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
	"github.com/stackyard/stackyard/internal/bus/monitor"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	// statusGrace is short, as one asks for the status when something is wrong.
	statusGrace   = 2 * time.Second
	statusTimeout = 30 * time.Second
	// maxReplicaLag is the entries that a stream's replica may be behind in the course of things.
	maxReplicaLag = 1000
)

// Status asks all at once. With an error, which says what is missing, it returns the rest.
func Status(ctx context.Context, conn *bus.Conn) (*events.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	status := &events.Status{Losses: map[string]uint64{}}
	var asking sync.WaitGroup
	for _, k := range []bus.Partitioned{bus.Issues, bus.Profiles} {
		for _, p := range conn.Partitions {
			s := &events.PartitionStatus{}
			status.Partitions = append(status.Partitions, s)
			asking.Go(func() {
				data, err := conn.AskBytes(ctx, k.Log(p).StatusSubject(), s, statusGrace)
				s.Missing = err != nil || proto.Unmarshal(data, s) != nil
				s.Service, s.Number = k.Name, uint32(p)
			})
		}
	}
	for _, config := range conn.Streams() {
		s := &events.StreamStatus{Name: config.Name}
		status.Streams = append(status.Streams, s)
		asking.Go(func() {
			switch state := describeStream(ctx, conn, s); {
			case s.Name == bus.CrashStream && state.Msgs > 0:
				status.Queued = state.Msgs
				status.QueuedSeconds = max(0, time.Since(state.FirstTime).Seconds())
			case s.Name == bus.DeadStream:
				status.DeadLetters = state.Msgs
			}
		})
	}
	// Its heartbeat would hide for minutes that it is gone.
	var symbolizerErr error
	asking.Go(func() {
		_, symbolizerErr = conn.AskBytes(ctx, bus.ModulesSubject, &wire.PageRequest{Probe: true}, statusGrace)
	})
	var err error
	if status.Members, err = members(ctx, conn); err != nil {
		err = fmt.Errorf("the list of nodes is not whole: %w", err)
	}
	asking.Wait()
	for _, m := range status.Members {
		wire.AddAll(status.Losses, m.GetLosses())
	}
	if symbolizerErr != nil {
		status.MissingServices = append(status.MissingServices, "symbolizer")
		err = errors.Join(err, errors.New("no symbolizer answers, so new crashes wait in the queue"))
	}
	var missing []string
	answering := map[string]bool{}
	for _, p := range status.Partitions {
		wire.AddAll(status.Losses, p.GetLosses())
		if p.GetMissing() {
			missing = append(missing, fmt.Sprint(p.GetService(), " ", p.GetNumber()))
		} else {
			answering[p.GetService()] = true
		}
	}
	for _, k := range []bus.Partitioned{bus.Profiles, bus.Issues} {
		if !answering[k.Name] {
			status.MissingServices = append(status.MissingServices, k.Name)
		}
	}
	if len(missing) > 0 {
		err = errors.Join(err, fmt.Errorf("no replica answers for these partitions: %s", strings.Join(missing, ", ")))
	}
	return status, err
}

func describeStream(ctx context.Context, conn *bus.Conn, s *events.StreamStatus) jetstream.StreamState {
	stream, err := conn.JS.Stream(ctx, s.Name)
	if err != nil {
		s.Problem = err.Error()
		return jetstream.StreamState{}
	}
	info := stream.CachedInfo()
	s.Bytes = info.State.Bytes
	s.MaxBytes = uint64(max(info.Config.MaxBytes, 0))
	if s.MaxBytes > 0 && s.Bytes > s.MaxBytes/10*9 {
		s.Problem = "it is over 90% full"
		if s.Name == events.ReportStream {
			s.Problem += ", and drops its oldest reports before their 30 days; raise --storage"
		}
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
	return info.State
}

func members(ctx context.Context, conn *bus.Conn) ([]*events.Member, error) {
	// One that beats while the stream is read comes twice.
	latest := map[string]*events.Member{}
	err := conn.Each(ctx, bus.MemberStream, "", func(e bus.Entry) {
		m := &events.Member{}
		delete(latest, e.Subject)
		if len(e.Data) > 0 && proto.Unmarshal(e.Data, m) == nil {
			m.Time, m.Silent, latest[e.Subject] = timestamppb.New(e.Time), time.Since(e.Time) > 3*monitor.HeartbeatPeriod+10*time.Second, m
		}
	})
	return slices.SortedFunc(maps.Values(latest), func(a, b *events.Member) int {
		return cmp.Or(cmp.Compare(a.GetRole(), b.GetRole()), cmp.Compare(a.GetNode(), b.GetNode()))
	}), err
}
