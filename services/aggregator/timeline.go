package aggregator

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/calltree"
	"github.com/stackyard/stackyard/internal/store"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

const maxSteps = 2000

func (p *partition) timeline(ctx context.Context, q *wire.TimelineQuery) (answer *wire.Timeline, err error) {
	if span := q.GetQuery().GetUntil() - q.GetQuery().GetSince(); span <= 0 || q.GetStep() <= 0 || span/q.GetStep() > maxSteps {
		return nil, errors.New("a timeline needs a span, and a step that fits it")
	}
	if err := p.CatchUp(ctx); err != nil {
		return nil, err
	}
	err = p.DB.View(func(r *store.Reader) { answer = selectTimeline(r, q.GetQuery(), q.GetStep()) })
	return answer, err
}

func selectTimeline(r *store.Reader, q *wire.ProfileQuery, step int64) *wire.Timeline {
	t := &wire.Timeline{Steps: make([]float64, (q.Until-q.Since+step-1)/step), Services: map[string]float64{}, Releases: map[string]float64{}}
	service, anyRelease, decoded := q.GetOrigin().GetService(), &events.Origin{Labels: q.GetOrigin().GetLabels()}, map[string]*wire.Tags{}
	for _, token := range serviceTokens(r, partPrefix, service) {
		for _, value := range r.ScanBetween(partsOf(token), timeKey(q.Since), timeKey(q.Until)) {
			part := &PartRecord{}
			r.Decode(value, part)
			for _, s := range part.Series {
				tags := decoded[string(s.Tags)]
				if tags == nil {
					tags = &wire.Tags{}
					decoded[string(s.Tags)], _ = tags, proto.Unmarshal(s.Tags, tags) // they were checked when they came
				}
				if !matches(tags, anyRelease) {
					continue
				}
				var seconds float64
				for _, count := range calltree.Counts(s.Counts) {
					seconds += float64(count) * time.Duration(tags.PeriodNanoseconds).Seconds()
				}
				if t.Services[tags.Origin.Service] += seconds; service != "" {
					t.Releases[tags.Origin.Release] += seconds
				}
				if matches(tags, q.GetOrigin()) {
					spread(t.Steps, float64(s.First-q.Since)/float64(step), float64(s.Last+1-q.Since)/float64(step), seconds)
				}
			}
		}
	}
	return t
}

// spread adds an amount evenly between two places, which count in steps. A query takes a series whole, so none of it falls outside.
func spread(steps []float64, from, to, amount float64) {
	const least = 1e-6
	from = min(max(from, 0), float64(len(steps))-least)
	to = min(max(to, from+least), float64(len(steps)))
	for i := int(from); float64(i) < to; i++ {
		steps[i] += amount * (min(to, float64(i+1)) - max(from, float64(i))) / (to - from)
	}
}
