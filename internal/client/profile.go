package client

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/profile"
	"github.com/stackyard/stackyard/internal/wire"
)

// profileTimeout allows for the indexing of a large debug file.
const profileTimeout = 10 * time.Minute

// Profile returns the samples that match. With an error, which names the
// partitions that did not answer, it returns those of the others.
func Profile(ctx context.Context, conn *bus.Conn, query *wire.ProfileQuery) (*profile.Profile, error) {
	whole := &profile.Profile{}
	return whole, askAggregators(ctx, conn, bus.Partition.ProfileSubject, query, whole.Add)
}

// askAggregators asks all partitions at once, and adds their answers in order.
func askAggregators[Part any, P interface {
	*Part
	proto.Message
}](ctx context.Context, conn *bus.Conn, subject func(bus.Partition) string, query proto.Message, add func(P) error) error {
	ctx, cancel := context.WithTimeout(ctx, profileTimeout)
	defer cancel()
	parts, errs := make([]Part, len(conn.Partitions)), make([]error, len(conn.Partitions))
	var asking sync.WaitGroup
	for i, p := range conn.Partitions {
		asking.Go(func() { errs[i] = conn.Ask(ctx, subject(p), query, P(&parts[i])) })
	}
	asking.Wait()
	for i, p := range conn.Partitions {
		if errs[i] == nil {
			errs[i] = add(&parts[i])
		}
		if errs[i] != nil {
			errs[i] = fmt.Errorf("the answer lacks partition %d: %w", p, errs[i])
		}
	}
	return errors.Join(errs...)
}
