package client

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/profile"
	"github.com/stackyard/stackyard/internal/wire"
)

// profileTimeout allows for the indexing of a large debug file.
const profileTimeout = 10 * time.Minute

// Profile returns the samples that match. With an error, which names the
// partitions that did not answer, it returns those of the others.
func Profile(ctx context.Context, conn *bus.Conn, query *wire.ProfileQuery) (*profile.Profile, error) {
	ctx, cancel := context.WithTimeout(ctx, profileTimeout)
	defer cancel()
	parts, errs := make([]wire.ProfilePart, len(conn.Partitions)), make([]error, len(conn.Partitions))
	var asking sync.WaitGroup
	for i, p := range conn.Partitions {
		asking.Go(func() { errs[i] = conn.Ask(ctx, p.ProfileSubject(), query, &parts[i]) })
	}
	asking.Wait()
	whole := &profile.Profile{}
	for i, p := range conn.Partitions {
		if errs[i] == nil {
			errs[i] = whole.Add(&parts[i])
		}
		if errs[i] != nil {
			errs[i] = fmt.Errorf("the answer lacks partition %d: %w", p, errs[i])
		}
	}
	return whole, errors.Join(errs...)
}
