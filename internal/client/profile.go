package client

import (
	"context"
	"errors"
	"fmt"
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
	parts := make([]P, len(conn.Partitions))
	err := askAll(conn.Partitions, func(i int, p bus.Partition) error {
		part := P(new(Part))
		err := conn.Ask(ctx, subject(p), query, part)
		if err == nil {
			parts[i] = part
		}
		return err
	})
	for i, part := range parts {
		if part == nil {
			continue
		}
		if failure := add(part); failure != nil {
			err = errors.Join(err, fmt.Errorf("the answer lacks partition %d: %w", i, failure))
		}
	}
	return err
}
