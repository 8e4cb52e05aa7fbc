package reporter

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/client"
	"github.com/stackyard/stackyard/internal/fold"
	"github.com/stackyard/stackyard/internal/profile"
	"github.com/stackyard/stackyard/internal/render"
	"github.com/stackyard/stackyard/internal/store"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// Each aggregator partition that has samples of a window says when it has
// closed. The summary needs all of them, so it is made outside the fold, and
// returns through the log under the window's ID. Only the first counts.

const (
	windowFunctions = 20
	// baseSpan is how much of the end of the release before is compared.
	baseSpan = time.Hour
	// minReleaseShare keeps a release that has only just begun from hiding the one that ran.
	minReleaseShare = 0.05

	windowRetry = 5 * time.Second
)

func windowID(w *wire.Window) string {
	return wire.Digest("window", w.GetService(), fmt.Sprint(w.GetStart()))
}

func (t tracker) noteWindow(w *wire.Window, summary *events.Profile) {
	key := windowPrefix + fold.TimeKey(time.UnixMilli(w.GetStart())) + "/" + w.GetService()
	if summary == nil {
		if !t.Seen(windowID(w)) {
			t.Set(key, w)
		}
		return
	}
	if t.Delete(key); !t.Admit(windowID(w), t.Time) || summary.GetSamples()+summary.GetQuality().GetLost() == 0 && len(summary.GetBranches()) == 0 {
		return
	}
	t.Report(&events.Report{
		Id: windowID(w), Kind: events.Kind_KIND_PROFILE, Service: w.GetService(), Change: events.Change_CHANGE_WINDOW,
		Profile: summary, Text: render.Style{}.Profile(summary), Time: timestamppb.New(t.Time),
	}, "/profiles?"+url.Values{"service": {w.GetService()}, "since": {urlTime(w.GetStart())}, "until": {urlTime(w.GetEnd())}}.Encode())
	for _, m := range summary.GetQuality().GetMissingSymbols() {
		m.WantedBy = []string{w.GetService()}
		t.Set(wantedPrefix+m.GetId()+"/"+w.GetService(), m)
	}
}

func urlTime(ms int64) string { return time.UnixMilli(ms).UTC().Format(time.RFC3339) }

func (p *partition) summarizeWindows(ctx context.Context) error {
	for {
		var w *wire.Window
		var failure error
		if p.Wait(ctx, func(uint64) bool {
			failure = p.DB.View(func(r *store.Reader) {
				for _, value := range r.Scan(windowPrefix) {
					w = &wire.Window{}
					r.Decode(value, w)
					break
				}
			})
			return w != nil || failure != nil
		}) != nil || failure != nil {
			return failure
		}
		if err := p.logSummary(ctx, w); err != nil && ctx.Err() == nil {
			p.Log.Warn("a profile's report is delayed", "error", err)
		} else if err == nil {
			continue
		}
		if bus.Sleep(ctx, windowRetry) != nil {
			return nil
		}
	}
}

func (p *partition) logSummary(ctx context.Context, w *wire.Window) error {
	query := &wire.ProfileQuery{Origin: &events.Origin{Service: w.GetService()}, Since: w.GetStart(), Until: w.GetEnd()}
	window, err := client.Profile(ctx, p.Bus, query)
	if err != nil {
		return err
	}
	summary := window.Summary(windowFunctions)
	if summary.Branches, err = client.BranchSummaries(ctx, p.Bus, query); err != nil {
		return err
	}
	summary.Service, summary.Start, summary.End = w.GetService(), timestamppb.New(time.UnixMilli(w.GetStart())), timestamppb.New(time.UnixMilli(w.GetEnd()))
	if release, before := releasesToCompare(window); before != nil {
		until := min(before.GetLast()+1, w.GetEnd())
		base, err := client.Profile(ctx, p.Bus, &wire.ProfileQuery{
			Origin: &events.Origin{Service: w.GetService(), Release: before.GetName()}, Since: until - baseSpan.Milliseconds(), Until: until + baseSlack.Milliseconds(),
		})
		if err != nil {
			return err
		}
		compared := window.OfRelease(release).Compare(base, 1)
		summary.Base, summary.Risen = compared.Base, compared.Risen
		summary.Base.Release, summary.Base.ComparedRelease = before.GetName(), release
	}
	return p.Append(ctx, wire.Marshal(&wire.LogEntry{Window: w, Summary: summary}))
}

// baseSlack covers a batch whose middle lies after the release's last sample, as another release went on in it.
const baseSlack = 10 * time.Second

// releasesToCompare returns the window's newest release, and the one that was first seen before that, or nil.
func releasesToCompare(window *profile.Profile) (release string, before *wire.Release) {
	least := max(1, minReleaseShare*float64(window.Samples()))
	for i, r := range slices.Backward(window.Releases) {
		if i > 0 && float64(window.OfRelease(r.GetName()).Samples()) >= least {
			return r.GetName(), window.Releases[i-1]
		}
	}
	return "", nil
}
