package reporter

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/client"
	"github.com/stackyard/stackyard/internal/fold"
	"github.com/stackyard/stackyard/internal/store"
	"github.com/stackyard/stackyard/internal/testbus"
	"github.com/stackyard/stackyard/internal/wire"
)

func TestAFullStoreForgetsTheIssuesSeenLeastRecently(t *testing.T) {
	conn, started := testbus.Start(t), make(chan *partition, 1)
	testbus.Go(t, func(ctx context.Context) error {
		return fold.Own(ctx, fold.Config{Bus: conn, Dir: t.TempDir(), Log: testbus.Log}, fold.Service{Keeper: bus.Issues, FormatVersion: formatVersion, Start: func(f *fold.Fold) fold.Work {
			started <- &partition{Fold: f}
			return start(f)
		}})
	})
	p, clock := <-started, &journal{}
	must := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	for i := range uint64(20) {
		clock.tx.Time = time.Now().Add(time.Duration(i)*time.Second - time.Hour)
		o := clock.crash(fmt.Sprint(i), 2*i)
		o.Stacks[0].Frames[0].ModuleId = fmt.Sprint("ab", i)
		must(p.Append(t.Context(), wire.Marshal(symbolized(o, 0, false))))
	}
	must(p.DB.Compact(t.Context(), ""))
	for _, step := range []struct {
		limit  uint64
		issues int
	}{{1 << 20, 20}, {1, 18}} {
		must(p.shrinkTo(t.Context(), step.limit))
		listing, err := client.Issues(t.Context(), conn, &wire.IssueQuery{})
		if must(err); len(listing.Issues) != step.issues || listing.Issues[step.issues-1].Latest.Id != fmt.Sprint(20-step.issues) || len(listing.Losses) != (20-step.issues)/2 {
			t.Errorf("within %d bytes: %d issues, losses %v", step.limit, len(listing.Issues), listing.Losses)
		}
	}
	must(p.Append(t.Context(), wire.Marshal(&wire.LogEntry{ForgetIssues: 100})))
	must(p.DB.View(func(r *store.Reader) {
		for key := range r.Scan("") {
			if strings.Contains(key, "/") && !strings.HasPrefix(key, fold.Prefix) {
				t.Errorf("%s is left", key)
			}
		}
	}))
}
