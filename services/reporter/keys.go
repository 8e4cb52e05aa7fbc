package reporter

import "github.com/stackyard/stackyard/pkg/events"

// formatVersion is that of the keys below and of records.proto.
const formatVersion = 1

// The store's keys. A variant is named by its wire.Fingerprint.
const (
	// issue/ID: IssueRecord
	issuePrefix = "issue/"
	// alias/ID: the ID of the issue that it was merged into
	aliasPrefix = "alias/"
	// due/TIME/ID: an issue that subscribers are behind on
	duePrefix = "due/"
	// member/ID/VARIANT
	memberPrefix = "member/"
	// variant/VARIANT: VariantRecord
	variantPrefix = "variant/"
	// sample/VARIANT: its latest Occurrence
	samplePrefix = "sample/"
	// tally/VARIANT/FACET: how many of its occurrences had that node, release or label
	tallyPrefix = "tally/"
	// await/FILE-ID/VARIANT: the Awaited of a variant that a file of that ID would improve
	awaitPrefix = "await/"
	// stored/FILE-ID/CONTENT: a file that the symbolizer holds
	storedPrefix = "stored/"
	// wanted/MODULE-ID/SERVICE: ModuleSymbols of a module that lacks lines
	wantedPrefix = "wanted/"
)

// facets returns the tally keys of an origin's set fields.
func facets(o *events.Origin) []string {
	var keys []string
	if o.GetNode() != "" {
		keys = append(keys, "node/"+o.GetNode())
	}
	if o.GetRelease() != "" {
		keys = append(keys, "release/"+o.GetRelease())
	}
	for key, value := range o.GetLabels() {
		keys = append(keys, "label/"+events.ServiceToken(key)+"/"+value)
	}
	return keys
}
