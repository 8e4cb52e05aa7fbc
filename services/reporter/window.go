package reporter

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stackyard/stackyard/internal/client"
	"github.com/stackyard/stackyard/internal/partition/fold"
	"github.com/stackyard/stackyard/internal/partition/store"
	"github.com/stackyard/stackyard/internal/profile"
	"github.com/stackyard/stackyard/internal/render"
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

	// maxWindowAge is when the aggregator sums a window's samples into their hour. It can have no report after that.
	maxWindowAge = 6 * time.Hour
	// A window that cannot be summarized within windowPatience is tried again when no other
	// waits: after windowRetry, which doubles up to maxWindowRetry.
	windowPatience              = 30 * time.Second
	windowRetry, maxWindowRetry = 5 * time.Second, 5 * time.Minute
)

func windowID(w *wire.Window) string {
	return wire.Digest("window", w.GetService(), fmt.Sprint(w.GetStart()))
}

func (t tracker) noteWindow(w *wire.Window, summary *events.Profile) {
	key := windowPrefix + fold.TimeKey(time.UnixMilli(w.GetStart())) + "/" + w.GetService()
	if summary == nil {
		if !t.Seen(windowID(w)) && !isTooOld(w, t.Time) {
			t.Set(key, w)
		}
		return
	}
	waited := t.has(key)
	t.Delete(key)
	if isTooOld(w, t.Time) {
		if waited {
			t.Lose("reports of profile windows that could not be made within six hours")
		}
		return
	}
	isEmpty := summary.GetSamples()+summary.GetQuality().GetLost() == 0 && len(summary.GetBranches()) == 0
	if !t.AdmitBriefly(windowID(w), maxWindowAge+fold.MaxClockLead) || isEmpty {
		return
	}
	t.Report(&events.Report{
		Id: windowID(w), Kind: events.Kind_KIND_PROFILE, Service: w.GetService(), Change: events.Change_CHANGE_WINDOW,
		Profile: summary, Text: render.Style{}.Profile(summary), Time: timestamppb.New(t.Time),
	}, "/profiles?"+url.Values{"service": {w.GetService()}, "since": {urlTime(w.GetStart())}, "until": {urlTime(w.GetEnd())}}.Encode())
	for _, m := range summary.GetQuality().GetMissingSymbols() {
		t.noteWanted(w.GetService(), m)
	}
}

func isTooOld(w *wire.Window, now time.Time) bool {
	return now.Sub(time.UnixMilli(w.GetEnd())) > maxWindowAge
}

func urlTime(ms int64) string { return time.UnixMilli(ms).UTC().Format(time.RFC3339) }

// retry is when a window that has failed is tried again, and how long it was put off.
type retry struct {
	at    time.Time
	delay time.Duration
}

// summarizeWindows lets no window that fails hold up the others.
func (p *partition) summarizeWindows(ctx context.Context) error {
	retries := map[string]retry{}
	warning := rate.Sometimes{Interval: time.Minute}
	for ctx.Err() == nil {
		var w *wire.Window
		var failure error
		waiting, cancel := context.WithTimeout(ctx, windowRetry)
		_ = p.Watch(waiting, func(uint64) bool { // w tells what came of it
			failure = p.DB.View(func(r *store.Reader) { w = nextWindow(r, retries) })
			return w != nil || failure != nil
		})
		cancel()
		if failure != nil {
			return failure
		} else if w == nil {
			continue
		}
		if err := p.logSummary(ctx, w); err != nil && ctx.Err() == nil {
			warning.Do(func() { p.Log.Warn("a profile's report is delayed", "service", w.GetService(), "error", err) })
			delay := min(max(2*retries[windowID(w)].delay, windowRetry), maxWindowRetry)
			retries[windowID(w)] = retry{at: time.Now().Add(delay), delay: delay}
		} else {
			delete(retries, windowID(w))
		}
	}
	return nil
}

// nextWindow returns the first that has not failed, or else the first whose retry is due, or nil.
func nextWindow(r *store.Reader, retries map[string]retry) (due *wire.Window) {
	waiting := false
	for _, value := range r.Scan(windowPrefix) {
		w := &wire.Window{}
		r.Decode(value, w)
		again, failed := retries[windowID(w)]
		if !failed {
			return w
		}
		waiting = true
		if due == nil && time.Now().After(again.at) {
			due = w
		}
	}
	if !waiting {
		clear(retries) // another owner has made them
	}
	return due
}

func (p *partition) logSummary(ctx context.Context, w *wire.Window) error {
	ctx, cancel := context.WithTimeout(ctx, windowPatience)
	defer cancel()
	if isTooOld(w, p.Bus.Now()) {
		return p.Append(ctx, wire.Marshal(&wire.LogEntry{Window: w, Summary: &events.Profile{}}))
	}
	query := &wire.ProfileQuery{Origin: &events.Origin{Service: w.GetService()}, Since: w.GetStart(), Until: w.GetEnd()}
	window, err := client.Profile(ctx, p.Bus, query)
	if err != nil {
		return err
	}
	summary := window.Summary(windowFunctions)
	if summary.Branches, err = client.BranchSummaries(ctx, p.Bus, query); err != nil {
		return err
	}
	summary.Service = w.GetService()
	summary.Start = timestamppb.New(time.UnixMilli(w.GetStart()))
	summary.End = timestamppb.New(time.UnixMilli(w.GetEnd()))
	if release, before := releasesToCompare(window); before != nil {
		until := min(before.GetLast()+1, w.GetEnd())
		base, err := client.Profile(ctx, p.Bus, &wire.ProfileQuery{
			Origin: &events.Origin{Service: w.GetService(), Release: before.GetName()},
			Since:  until - baseSpan.Milliseconds(),
			Until:  until + baseSlack.Milliseconds(),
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
