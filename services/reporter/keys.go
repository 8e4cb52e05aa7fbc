package reporter

import (
	"fmt"
	"time"

	"github.com/stackyard/stackyard/internal/fold"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/reporter/grouping"
)

// formatVersion is that of the keys below and of records.proto.
const formatVersion = 1

// Counts are kept at three levels. A variant is one raw stack. A group is the
// variants that have one grouping key, and its ID is the hash of that key. An
// issue is a group, with those that were joined to it.
const (
	// issue/ID: IssueRecord
	issuePrefix = "issue/"
	// recent/POSITION: an issue, under its wire.Position
	recentPrefix = "recent/"
	// alias/ID: the group that took the last variant of the issue that had this ID
	aliasPrefix = "alias/"
	// joined/GROUP: the group that it was joined to
	joinedPrefix = "joined/"
	// part/GROUP/GROUP: the same, the other way round
	partPrefix = "part/"
	// apart/GROUP: a user took it out of an issue, so nothing but a user joins it again
	apartPrefix = "apart/"
	// heir/GROUP: the group that held its stacks under an earlier rule
	heirPrefix = "heir/"
	// due/TIME/ID: an issue that subscribers are behind on, or whose mute ends
	duePrefix = "due/"
	// member/GROUP/VARIANT: the log entry at which the variant joined
	memberPrefix = "member/"
	// variant/VARIANT: VariantRecord
	variantPrefix = "variant/"
	// sample/VARIANT: its latest Occurrence
	samplePrefix = "sample/"
	// tally/VARIANT/FACET: how many of its occurrences had that facet
	tallyPrefix = "tally/"
	// await/FILE-ID/VARIANT: the Awaited of a variant that a file of that ID would improve
	awaitPrefix = "await/"
	// stored/FILE-ID/CONTENT: a file that the symbolizer holds
	storedPrefix = "stored/"
	// wanted/MODULE-ID/SERVICE: ModuleSymbols of a module that lacks lines
	wantedPrefix = "wanted/"
	// window/TIME/SERVICE: a wire.Window that has closed, and waits for its summary
	windowPrefix = "window/"
	// due-from: a time in Unix milliseconds before which nothing is due. It spares a scan of deleted keys.
	dueFromKey = "due-from"
	// rule: wire.Rule
	ruleKey = "rule"
	// rules/GENERATION: each that there has been, but for the first, which has no helpers
	rulesPrefix = "rules/"
)

// A facet is one of these, and a value.
const (
	nodeFacet    = "node/"
	releaseFacet = "release/"
	labelFacet   = "label/"
	hourFacet    = "hour/"
	siteFacet    = "site/"
	callerFacet  = "caller/"
)

// variantsOf begins the names of a raw stack's variants. It has one for each
// generation of the rule, so that a change of the rule moves no count.
func variantsOf(fingerprint string) string { return fingerprint + "@" }

func variantName(fingerprint string, rule *wire.Rule) string {
	return fmt.Sprint(variantsOf(fingerprint), rule.GetGeneration())
}

// originFacets returns those of an origin's set fields.
func originFacets(o *events.Origin) []string {
	var keys []string
	if o.GetNode() != "" {
		keys = append(keys, nodeFacet+o.GetNode())
	}
	if o.GetRelease() != "" {
		keys = append(keys, releaseFacet+o.GetRelease())
	}
	for key, value := range o.GetLabels() {
		keys = append(keys, labelFacet+key+"="+value)
	}
	return keys
}

func occurrenceFacets(o *events.Occurrence) []string {
	keys := append(originFacets(o.GetOrigin()), hourFacet+fold.TimeKey(o.GetTime().AsTime().Truncate(time.Hour)))
	if o.GetOrigin().GetRelease() == "" {
		keys = append(keys, releaseFacet)
	}
	return keys
}

func namedFacets(filing grouping.Filing) []string {
	var keys []string
	if filing.Site != "" {
		keys = append(keys, siteFacet+filing.Site)
	}
	for _, caller := range filing.Callers {
		keys = append(keys, callerFacet+caller)
	}
	return keys
}
