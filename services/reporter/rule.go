package reporter

import (
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/stackyard/stackyard/internal/store"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/reporter/grouping"
)

const (
	maxHelpers       = 256
	maxHelperPattern = 1024
)

func readRule(r *store.Reader) *wire.Rule {
	rule := &wire.Rule{}
	if !r.Get(ruleKey, rule) {
		rule.Version = 1 // a store has no record until its rule first changes
	}
	return rule
}

func file(rule *wire.Rule, o *events.Occurrence) grouping.Filing {
	var patterns []string
	for _, h := range rule.GetHelpers() {
		if h.GetService() == "" || h.GetService() == o.GetOrigin().GetService() {
			patterns = append(patterns, h.GetPattern())
		}
	}
	return grouping.File(o, patterns)
}

func (t tracker) changeHelpers(c *wire.Command) *wire.Outcome {
	rule, helper := t.rule, c.GetHelper()
	i := slices.IndexFunc(rule.Helpers, func(h *events.Helper) bool { return proto.Equal(h, helper) })
	switch action := c.GetAction(); {
	case action == wire.Action_ACTION_REMOVE_HELPER && i >= 0:
		rule.Helpers = slices.Delete(rule.Helpers, i, i+1)
	case action != wire.Action_ACTION_ADD_HELPER || i >= 0:
		return &wire.Outcome{Unchanged: true}
	case len(rule.Helpers) == maxHelpers:
		return refuse("there are %d helpers already; a * in a pattern covers many", maxHelpers)
	case helper.GetPattern() == "" || len(helper.GetPattern()) > maxHelperPattern:
		return refuse("a helper's pattern has 1 to %d bytes", maxHelperPattern)
	default:
		rule.Helpers = append(rule.Helpers, helper)
	}
	t.nextGeneration(helper.GetService())
	return &wire.Outcome{}
}

// upgradeRule comes before all else in the first entry that a newer built-in rule applies.
func (t tracker) upgradeRule() {
	if t.rule.Version < grouping.Version {
		t.rule.Version = grouping.Version
		t.nextGeneration("")
	}
}

func (t tracker) nextGeneration(service string) {
	t.rule.Generation++
	t.Set(ruleKey, t.rule)
	t.Set(fmt.Sprint(rulesPrefix, t.rule.Generation), t.rule)
	t.linkHeirs(service)
}

// linkHeirs sees to it that no known bug is new under a changed rule. It moves
// no count, but works out the key that each stored stack would have now. Where
// a group's stacks all get one key, that key leads to its issue. Where they
// part, each key opens an issue of its own when it is next seen, as a known one.
func (t tracker) linkHeirs(service string) {
	keys := map[string][]string{}
	for name, value := range t.Scan(variantPrefix) {
		variant, sample := &VariantRecord{}, &events.Occurrence{}
		if t.Decode(value, variant) && (service == "" || service == variant.Issue.Service) && t.Get(samplePrefix+name, sample) {
			if key := file(t.rule, sample).Issue.Id; !slices.Contains(keys[variant.Issue.Id], key) {
				keys[variant.Issue.Id] = append(keys[variant.Issue.Id], key)
			}
		}
	}
	for _, group := range slices.Sorted(maps.Keys(keys)) {
		for _, key := range keys[group] {
			switch {
			case !t.isUnused(key):
			case len(keys[group]) == 1:
				t.join(key, group)
				// Other machines know the issue by this ID.
				record := readIssue(&t.Reader, follow(&t.Reader, group, joinedPrefix))
				record.noteMerged(key)
				t.Set(issuePrefix+record.Issue.Id, record)
			default:
				t.SetBytes(heirPrefix+key, []byte(group))
			}
		}
	}
}
