// Package gate decides which issues fail a CI job.
package gate

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

// Known is a saved list of issues, by each of their IDs. It is nil where none is given.
type Known map[string]*knownIssue

type knownIssue struct {
	ID               string   `json:"id"`
	State            string   `json:"state"`
	MergedIDs        []string `json:"merged_ids"`
	ResolvedReleases []string `json:"resolved_releases"`
}

// ReadKnown reads the output of `issues list --json`, also as jq reshapes it: indented, or in an array.
func ReadKnown(path string) (Known, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	known, values := Known{}, json.NewDecoder(transform.NewReader(f, unicode.BOMOverride(transform.Nop)))
	for n := 1; ; n++ {
		issues, err := next(values)
		if errors.Is(err, io.EOF) {
			return known, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s is not the output of `stackyard issues list --json`: value %d: %w", path, n, err)
		}
		for _, issue := range issues {
			for _, id := range append(issue.MergedIDs, issue.ID) {
				known[id] = &issue
			}
		}
	}
}

func next(values *json.Decoder) (issues []knownIssue, err error) {
	var value json.RawMessage
	if err := values.Decode(&value); err != nil {
		return nil, err
	}
	if value[0] != '[' {
		value = slices.Concat([]byte("["), value, []byte("]"))
	}
	if json.Unmarshal(value, &issues) != nil || slices.ContainsFunc(issues, func(issue knownIssue) bool { return issue.ID == "" }) {
		return nil, errors.New("it is no issue with an id")
	}
	return issues, nil
}

// Verdict returns CHANGE_NEW or CHANGE_REGRESSED for an occurrence that fails
// the gate, and CHANGE_UNSPECIFIED for one that passes. A list alone says what
// is new, so a job gives the same answer when it is run again.
func (k Known) Verdict(receipt *wire.Receipt) events.Change {
	issue, change := receipt.GetIssue(), receipt.GetChange()
	if change == events.Change_CHANGE_REGRESSED || k == nil && change == events.Change_CHANGE_NEW {
		return change
	}
	if k == nil {
		return events.Change_CHANGE_UNSPECIFIED
	}
	for _, id := range append([]string{issue.GetId()}, issue.GetMergedIds()...) {
		switch listed := k[id]; {
		case listed == nil:
		case listed.State == events.State_STATE_RESOLVED.String() && !slices.Contains(listed.ResolvedReleases, issue.GetLatest().GetOrigin().GetRelease()):
			return events.Change_CHANGE_REGRESSED
		default:
			return events.Change_CHANGE_UNSPECIFIED
		}
	}
	return events.Change_CHANGE_NEW
}
