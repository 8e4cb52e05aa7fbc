package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/stackyard/stackyard/internal/binary/elffile"
	"github.com/stackyard/stackyard/internal/bolt"
	"github.com/stackyard/stackyard/internal/bolt/branch"
	"github.com/stackyard/stackyard/internal/bolt/controlflow"
	"github.com/stackyard/stackyard/internal/bus"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// Branches is the sum of all partitions' answers.
type Branches struct {
	// Modules has those with the most stacks first.
	Modules []*ModuleBranches
	Losses  map[string]uint64
}

// ModuleBranches has no traces if the module was not asked for.
type ModuleBranches struct {
	ID, Name string
	*branch.Counts
	maps *wire.BlockMaps
}

// FindBranches returns those that match. With an error, which names the
// partitions that did not answer, it returns those of the others.
func FindBranches(ctx context.Context, conn *bus.Conn, query *wire.BranchQuery) (*Branches, error) {
	all := &Branches{Losses: map[string]uint64{}}
	byID := map[string]*ModuleBranches{}
	err := askAggregators(ctx, conn, bus.Partition.BranchSubject, query, func(part *wire.BranchPart) (err error) {
		wire.AddAll(all.Losses, part.GetLosses())
		for _, added := range part.GetModules() {
			sum := added.GetSum()
			m := byID[sum.GetModuleId()]
			if m == nil {
				m = &ModuleBranches{ID: sum.GetModuleId(), Name: sum.GetModule(), Counts: branch.New(), maps: &wire.BlockMaps{}}
				byID[m.ID], all.Modules = m, append(all.Modules, m)
			}
			m.Taken, err = m.Taken+sum.GetStacks(), errors.Join(err, m.AddSeries(sum))
			m.maps.Functions = append(m.maps.Functions, added.GetMaps().GetFunctions()...)
			m.maps.Rewritten, m.maps.Problem = m.maps.Rewritten || added.GetMaps().GetRewritten(),
				cmp.Or(m.maps.Problem, added.GetMaps().GetProblem())
		}
		return err
	})
	slices.SortFunc(all.Modules, func(a, b *ModuleBranches) int { return cmp.Or(cmp.Compare(b.Taken, a.Taken), cmp.Compare(a.ID, b.ID)) })
	return all, err
}

// Of returns one module's counts, or says what there is in their place.
func (b *Branches) Of(id, name string) (*branch.Counts, error) {
	const shown = 5
	var others []string
	for _, m := range b.Modules {
		if m.ID == id {
			return m.Counts, nil
		} else if isKin := m.Name == name || isRewriteOf(m.ID, id); isKin && len(others) < shown {
			others = append(others, fmt.Sprintf("%s (%s)", m.Name, m.ID))
		}
	}
	if len(others) > 0 {
		return nil, fmt.Errorf("no branches match this build of %s (%s); other builds have some, and each needs its own file: %s", name, id,
			strings.Join(others, ", "))
	}
	return nil, fmt.Errorf("no branches match %s (%s); they come from `stackyard run --branches -- PROGRAM`, or from a file with -p", name, id)
}

// isRewriteOf goes by llvm-bolt changing only the last bit of a build ID.
func isRewriteOf(rewritten, original string) bool {
	id := elffile.ID(rewritten).BuildID()
	return id != "" && len(id) == len(original) && id[:len(id)-1] == original[:len(id)-1]
}

// Profile returns the edges, by the aggregators' block maps.
func (m *ModuleBranches) Profile() (*bolt.Profile, error) {
	if m.maps.GetProblem() != "" {
		return nil, errors.New(m.maps.GetProblem())
	}
	return bolt.New(m.Counts, controlflow.Decode(m.maps.GetFunctions()), m.maps.GetRewritten()), nil
}

// summarized is how many modules a profile tells the branches of.
const summarized = 5

// BranchSummaries returns those of the modules that have the most among some samples.
func BranchSummaries(ctx context.Context, conn *bus.Conn, of *wire.ProfileQuery) (summaries []*events.BranchProfile, err error) {
	query := &wire.BranchQuery{Origin: of.GetOrigin(), Since: of.GetSince(), Until: of.GetUntil()}
	listed, err := FindBranches(ctx, conn, query)
	for i := 0; err == nil && i < min(len(listed.Modules), summarized); i++ {
		var found *Branches
		query.ModuleId, query.WithMaps = listed.Modules[i].ID, true
		if found, err = FindBranches(ctx, conn, query); err != nil {
			break
		}
		for _, m := range found.Modules {
			if m.ID == query.ModuleId {
				summaries = append(summaries, m.summary())
			}
		}
	}
	return summaries, err
}

func (m *ModuleBranches) summary() *events.BranchProfile {
	summary := &events.BranchProfile{Samples: m.Taken}
	if profile, err := m.Profile(); err != nil {
		summary.Problem = err.Error()
	} else {
		summary = profile.Summary()
	}
	summary.Module, summary.ModuleId = m.Name, m.ID
	return summary
}
