package web

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/stackyard/stackyard/internal/client"
	"github.com/stackyard/stackyard/internal/fileio/input"
	"github.com/stackyard/stackyard/internal/occurrence/scrub"
	"github.com/stackyard/stackyard/internal/profile"
	"github.com/stackyard/stackyard/internal/profile/importer"
	"github.com/stackyard/stackyard/pkg/events"
)

const maxHz = 10_000

// importProfile opens no file that the body names, so its addresses are named by what has been uploaded.
func (a api) importProfile(ctx context.Context, r *http.Request) (any, error) {
	p := paramsOf(r)
	options := importer.Options{Origin: p.origin(), Hz: p.number("hz", importer.UsualHz, maxHz), Written: time.Now()}
	if err := p.done(); err != nil {
		return nil, err
	}
	new(scrub.Scrubber).Labels(options.Origin.Labels)
	body, err := input.OfStream(r.Body)
	var imported *importer.Import
	if err == nil {
		imported, err = importer.Read(body, options)
	}
	if _, isTooLarge := errors.AsType[*http.MaxBytesError](err); isTooLarge {
		return nil, statusError{errors.New("the profile is too large to post; `stackyard ingest` takes it"), http.StatusRequestEntityTooLarge}
	} else if err != nil {
		return nil, badRequest(err)
	}
	totals := profile.Totals{}
	for _, batch := range imported.Batches {
		if _, err := a.Publish(ctx, a.PartitionOf(options.Origin.GetNode()).SampleSubject(), batch); err != nil {
			return nil, err
		}
		totals.Add(batch)
	}
	// The profile is stored, whether or not that can be told.
	if isRepeat, _ := client.WasImportedBefore(ctx, a.Conn, options.Origin.GetNode(), imported.Reading()); isRepeat {
		imported.Notes = append(imported.Notes, client.ImportedBefore)
	}
	var profiles []*events.Profile
	for _, name := range totals.Types() {
		profiles = append(profiles, totals.Of(name, imported.Service))
	}
	return object{"profiles": messages(profiles), "notes": list(imported.Notes)}, nil
}
