// Package bus defines the streams and subjects between services, and the two
// ways of using them: a durable publish, and a request with an answer.
//
// Start with Conn; subjects.go has the names, and layout.go the streams.
package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/plaintext/lazy"
	"github.com/stackyard/stackyard/internal/wire"
)

const (
	// publishTimeout allows for a slow disk under a server that syncs each message.
	publishTimeout = 30 * time.Second
	// A cluster drops what its leader had not replicated, without a word, so there a message is sent again after resendDelay.
	resendDelay   = 3 * time.Second
	electionPause = 250 * time.Millisecond

	errCodeUnavailable jetstream.ErrorCode = 10008
	errCodeStoreFailed jetstream.ErrorCode = 10077
)

var (
	// ErrFull says that a stream, or a service's share of it, takes no more for now.
	ErrFull = errors.New("the stream is full")
	// ErrOvertaken says that another message came after the one that was expected to be the last.
	ErrOvertaken = errors.New("another writer came first")
	// ErrDenied says that the NATS user lacks a right.
	ErrDenied = errors.New("these credentials do not allow that")
)

// Conn is a connection to a provisioned bus.
type Conn struct {
	NATS *nats.Conn
	JS   jetstream.JetStream
	Layout
	// Partitions lists them all.
	Partitions []Partition
	// migrations is how many streamMigrations the streams have had.
	migrations int
	reports    *seriesQueue
	// Clock, if set, turns a true time into the one that services go by. It lets a test pass a year in minutes.
	Clock func(time.Time) time.Time
}

// Now returns the time that services go by.
func (c *Conn) Now() time.Time { return c.TimeOf(time.Now()) }

// TimeOf returns that of a stream's timestamp.
func (c *Conn) TimeOf(stamp time.Time) time.Time {
	if c.Clock == nil {
		return stamp
	}
	return c.Clock(stamp)
}

// PartitionOf returns the partition that keeps a service's issues, or a node's samples.
func (c *Conn) PartitionOf(name string) Partition {
	h := fnv.New32a()
	h.Write([]byte(name))
	return Partition(h.Sum32() % uint32(len(c.Partitions)))
}

// Pending waits for a bus that is still starting.
type Pending func() (*Conn, error)

// Publish stores m in the stream of a subject, at least once, and returns its sequence there.
func (c *Conn) Publish(ctx context.Context, subject string, m proto.Message) (uint64, error) {
	return c.PublishMsg(ctx, &nats.Msg{Subject: subject, Data: wire.Marshal(m)})
}

// PublishMsg is Publish for a message that is already encoded.
func (c *Conn) PublishMsg(ctx context.Context, msg *nats.Msg, options ...jetstream.PublishOpt) (uint64, error) {
	var ack *jetstream.PubAck
	err := c.persist(ctx, func(ctx context.Context) (err error) {
		ack, err = c.JS.PublishMsg(ctx, msg, options...)
		return err
	})
	if damaged := c.damagedLast(ctx, msg.Subject, err); damaged != "" {
		msg.Header.Set(jetstream.ExpectedLastSubjSeqHeader, damaged)
		ack, err = c.JS.PublishMsg(ctx, msg)
	}
	return outcome(msg, ack, err)
}

var wrongLast = lazy.Regexp(`wrong last sequence: ([1-9]\d*)`)

// damagedLast returns the sequence of the message that a publisher did not expect, if that is damaged, or "".
// NATS counts such a one as the last, but tells all who ask that there is none, so nobody could ever follow it.
func (c *Conn) damagedLast(ctx context.Context, subject string, refusal error) string {
	if !hasCode(refusal, jetstream.JSErrCodeStreamWrongLastSequence) {
		return ""
	}
	found := wrongLast().FindStringSubmatch(refusal.Error())
	name, err := c.JS.StreamNameBySubject(ctx, subject)
	if err != nil || found == nil {
		return ""
	}
	sequence, _ := strconv.ParseUint(found[1], 10, 64) // it is digits
	if stream, err := c.Stream(ctx, name); err != nil || !IsUnreadable(ctx, stream, sequence) {
		return ""
	}
	return found[1]
}

// IsUnreadable reports whether a message is damaged or gone.
func IsUnreadable(ctx context.Context, stream jetstream.Stream, sequence uint64) bool {
	_, err := stream.GetMsg(ctx, sequence)
	return errors.Is(err, jetstream.ErrMsgNotFound)
}

func outcome(msg *nats.Msg, ack *jetstream.PubAck, err error) (uint64, error) {
	switch {
	case err == nil:
		return ack.Sequence, nil
	case hasCode(err, errCodeStoreFailed) && strings.Contains(err.Error(), "maximum"):
		err = ErrFull
	case hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence, jetstream.JSErrCodeStreamWrongLastSequenceConstant):
		err = ErrOvertaken
	}
	return 0, fmt.Errorf("publishing to %s: %w", msg.Subject, err)
}

// Stream returns a stream as it is now.
func (c *Conn) Stream(ctx context.Context, name string) (stream jetstream.Stream, err error) {
	err = c.persist(ctx, func(ctx context.Context) (err error) {
		stream, err = c.JS.Stream(ctx, name)
		if err != nil {
			return err
		}
		return c.checkLeader(stream.CachedInfo())
	})
	return stream, err
}

// checkLeader refuses the answer of a follower, which may be behind. One answers if it knows no leader, or has just
// started. An answer lists the replicas other than its sender.
func (c *Conn) checkLeader(info *jetstream.StreamInfo) error {
	cluster := cmp.Or(info.Cluster, &jetstream.ClusterInfo{})
	isLeader := func(peer *jetstream.PeerInfo) bool { return peer.Name == cluster.Leader }
	if c.Replicas > 1 && (cluster.Leader == "" || slices.ContainsFunc(cluster.Replicas, isLeader)) {
		return jetstream.ErrNoStreamResponse
	}
	return nil
}

// persist repeats a request to JetStream while a cluster elects a leader.
func (c *Conn) persist(ctx context.Context, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	// The disk may merely be slow, so each attempt gets longer.
	for patience := c.patience(); ; patience += time.Second {
		attempt, cancel := context.WithTimeout(ctx, patience)
		err := request(attempt)
		cancel()
		if c.Replicas == 1 || !isLeaderless(err) || Sleep(ctx, electionPause) != nil {
			return err
		}
	}
}

// patience is how long one request to JetStream may take.
func (c *Conn) patience() time.Duration {
	if c.Replicas > 1 {
		return resendDelay
	}
	return publishTimeout
}

func isLeaderless(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, jetstream.ErrNoStreamResponse) || hasCode(err, errCodeUnavailable)
}

func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	apiErr, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, apiErr.ErrorCode)
}

// Sleep waits for d, and returns an error if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

var processStart = time.Now()

// AwaitSecond is Sleep until this process's next whole second. Waking an idle process costs more than most looks
// that are due each second do, so those share one waking.
func AwaitSecond(ctx context.Context) error {
	return Sleep(ctx, time.Second-time.Since(processStart)%time.Second)
}
