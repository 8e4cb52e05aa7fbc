package web

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/stackyard/stackyard/internal/client"
	"github.com/stackyard/stackyard/internal/elffile"
	"github.com/stackyard/stackyard/internal/profile"
	"github.com/stackyard/stackyard/internal/symfile"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	usualSteps, maxSteps         = 120, 1000
	usualFunctions, maxFunctions = 200, 100_000
	// maxFrames keeps a flame graph at about 10 MB of JSON.
	maxFrames = 1_000_000
	// minStep is about the time that one batch of samples covers.
	minStep = time.Second
)

var errNoSamples = statusError{errors.New("no samples match"), http.StatusNotFound}

func (p *params) profileQuery() *wire.ProfileQuery {
	return &wire.ProfileQuery{Origin: p.origin(), Since: p.millis("since"), Until: p.millis("until")}
}

func (a api) timeline(ctx context.Context, r *http.Request) (any, error) {
	p := paramsOf(r)
	q, steps := p.profileQuery(), int64(p.number("steps", usualSteps, maxSteps))
	q.Until = cmp.Or(q.Until, time.Now().UnixMilli())
	q.Since = cmp.Or(q.Since, q.Until-time.Hour.Milliseconds())
	_, err := client.BaseQuery(q, nil)
	if p.note("until", err); p.done() != nil {
		return nil, p.done()
	}
	step := max(minStep.Milliseconds(), (q.Until-q.Since+steps-1)/steps)
	t, err := client.Timeline(ctx, a.Conn, &wire.TimelineQuery{Query: q, Step: step})
	return object{
		"start": timeText(q.Since), "end": timeText(q.Until), "step_seconds": float64(step) / 1000,
		"cpu_seconds": list(t.Steps), "services": t.Services, "releases": t.Releases, "missing": missing(err),
	}, nil
}

func (a api) profile(ctx context.Context, r *http.Request) (any, error) {
	p := paramsOf(r)
	q, format := p.profileQuery(), p.choice("format", "json", "pprof", "folded")
	functions, frames := p.number("limit", usualFunctions, maxFunctions), p.number("frames", maxFrames, maxFrames)
	baseQuery, err := client.BaseQuery(q, &wire.ProfileQuery{Origin: &events.Origin{Release: p.text("base_release")}, Since: p.millis("base_since"), Until: p.millis("base_until")})
	if p.note("the query", err); p.done() != nil {
		return nil, p.done()
	}
	var base *profile.Profile
	found, err := client.Profile(ctx, a.Conn, q)
	if baseQuery != nil {
		var baseErr error
		base, baseErr = client.Profile(ctx, a.Conn, baseQuery)
		err = cmp.Or(err, baseErr)
	}
	file := &download{name: map[string]string{"pprof": "cpu.pprof", "folded": "cpu.folded"}[format]}
	switch {
	case format == "json":
	case err != nil: // a file has no place to say what it lacks
		return nil, err
	case found.Empty() || base != nil && base.Empty():
		return nil, errNoSamples
	case format == "pprof":
		return file, found.WritePprof(file, base)
	default:
		return file, found.WriteFolded(file, base)
	}
	summary := make(chan *events.Profile, 1)
	go func() {
		if base != nil {
			summary <- found.Compare(base, functions)
		} else {
			summary <- found.Summary(functions)
		}
	}()
	return object{"flame": found.Flame(base, frames), "profile": message{<-summary}, "missing": list(slices.Concat(missing(err), found.Problems))}, nil
}

func (a api) branches(ctx context.Context, r *http.Request) (any, error) {
	p := paramsOf(r)
	q := p.profileQuery()
	if err := p.done(); err != nil {
		return nil, err
	}
	summaries, err := client.BranchSummaries(ctx, a.Conn, q)
	return object{"modules": messages(summaries), "missing": missing(err)}, nil
}

func (a api) boltProfile(ctx context.Context, r *http.Request) (any, error) {
	p, id := paramsOf(r), r.PathValue("module")
	q := &wire.BranchQuery{Origin: p.origin(), Since: p.millis("since"), Until: p.millis("until"), ModuleId: id, WithMaps: true}
	if !symfile.ValidID(elffile.ID(id)) {
		p.note("the module", errors.New("want its ID"))
	}
	if err := p.done(); err != nil {
		return nil, err
	}
	found, err := client.FindBranches(ctx, a.Conn, q)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(found.Modules, func(m *client.ModuleBranches) bool { return m.ID == id })
	if i < 0 {
		return nil, statusError{errors.New("no branches match"), http.StatusNotFound}
	}
	edges, err := found.Modules[i].Profile()
	if err != nil {
		return nil, statusError{err, http.StatusConflict}
	}
	file := &download{name: id + ".fdata"}
	return file, edges.WriteFdata(file)
}
