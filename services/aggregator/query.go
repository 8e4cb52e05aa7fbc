package aggregator

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/calltree"
	"github.com/stackyard/stackyard/internal/fold"
	"github.com/stackyard/stackyard/internal/store"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// selecting bounds the queries that take memory at once. More would only share the processors.
var selecting = make(chan struct{}, runtime.GOMAXPROCS(0))

func (p *partition) profile(ctx context.Context, q *wire.ProfileQuery) (answer *wire.ProfilePart, err error) {
	// The answer holds all that was published before the question.
	if err := p.CatchUp(ctx); err != nil {
		return nil, err
	}
	if err := p.DB.View(func(r *store.Reader) {
		selecting <- struct{}{}
		defer func() { <-selecting }()
		answer = selectSamples(r, q, &p.trees)
	}); err != nil {
		return nil, err
	}
	p.name(ctx, answer)
	return answer, nil
}

// selectSamples returns the samples that match, with a tree of just their stacks.
func selectSamples(r *store.Reader, q *wire.ProfileQuery, trees *treeCache) *wire.ProfilePart {
	answer, counter := &wire.ProfilePart{Losses: fold.Losses(r)}, &calltree.Counter{}
	sums := newSums(counter, func(encoded []byte) ([]byte, bool) {
		tags := &wire.Tags{}
		if proto.Unmarshal(encoded, tags) != nil || !matches(tags, q.GetOrigin()) {
			return nil, false
		}
		tags.Origin.Node, tags.Origin.Labels = "", nil
		return wire.Marshal(tags), true
	})
	for _, token := range serviceTokens(r, partPrefix, q.GetOrigin().GetService()) {
		sums.addParts(r, token, timeKey(q.GetSince()), untilKey(q.GetUntil()))
	}
	tree := calltree.NewBuilder(nil)
	var graft *calltree.Graft
	var grafted treeID
	for _, s := range sums.all() {
		if s.tree != grafted {
			graft, grafted = tree.Graft(trees.get(r, s.tree)), s.tree
		}
		for n, count := range calltree.Counts(s.Counts) {
			counter.Add(graft.Node(n), count)
		}
		s.Counts, answer.Series = counter.Pack(), append(answer.Series, s.Series)
	}
	if answer.Tree = tree.CallTree; q.GetOrigin().GetService() != "" {
		for _, value := range r.Scan(releasePrefix + events.ServiceToken(q.GetOrigin().GetService()) + "/") {
			if release := (&wire.Release{}); r.Decode(value, release) {
				answer.Releases = append(answer.Releases, release)
			}
		}
	}
	return answer
}

// serviceTokens returns that of a service, or for "" those of all that have parts under a prefix.
func serviceTokens(r *store.Reader, prefix, service string) (tokens []string) {
	if service != "" {
		return []string{events.ServiceToken(service)}
	}
	for after, more := "", true; more; {
		more = false
		for key := range r.ScanBetween(prefix, after, "") {
			token, _, _ := strings.Cut(key, "/")
			tokens, after, more = append(tokens, token), token+"/\xfe", true
			break
		}
	}
	return tokens
}

// matches takes the node, the process and the thread as labels too.
func matches(tags *wire.Tags, want *events.Origin) bool {
	origin := tags.GetOrigin()
	for key, value := range want.GetLabels() {
		have, ok := origin.GetLabels()[key]
		if !ok {
			have, ok = map[string]string{"node": origin.GetNode(), "process": tags.GetProcess(), "thread": tags.GetThread()}[key]
		}
		if !ok || have != value {
			return false
		}
	}
	return want.GetRelease() == "" || want.GetRelease() == origin.GetRelease()
}

// sampled answers with the modules that kept samples or branches lie in.
func (p *partition) sampled(ctx context.Context, _ *wire.Needed) (*wire.Needed, error) {
	if err := p.CatchUp(ctx); err != nil {
		return nil, err
	}
	ids := map[string]bool{}
	err := p.DB.View(func(r *store.Reader) {
		for _, piece := range r.Scan(piecePrefix) {
			tree := &wire.CallTree{}
			r.Decode(piece, tree)
			for _, code := range tree.GetCodes() {
				ids[code.GetModuleId()] = true
			}
		}
		for id := range selectBranches(r, &wire.BranchQuery{}) {
			ids[id] = true
		}
	})
	return &wire.Needed{Ids: slices.Collect(maps.Keys(ids))}, err
}
