// Package runner captures failures and CPU samples on a node, and hands them to the bus.
package runner

import (
	"cmp"
	"log/slog"
	"maps"
	"os"
	"strings"

	"github.com/stackyard/stackyard/internal/site"
	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
	"github.com/stackyard/stackyard/services/runner/agent"
)

// Config says where failures go.
type Config struct {
	// Origin's empty fields get their defaults.
	Origin *events.Origin
	Site   *site.Site
	Log    *slog.Logger
	// Status is nil unless this is `serve runner`.
	Status *agent.Status
	// Counted and Uncounted are told of each failure, one at a time. before says
	// that it had been counted already. An uncounted one has no names, and comes after a warning that says why.
	Counted   func(receipt *wire.Receipt, before bool)
	Uncounted func(*events.Occurrence)
	// Sampled is told the totals of a profile, once that has ended.
	Sampled func(*events.Profile)
	// Branched is told how many branch stacks ran through each module, the most first.
	Branched func([]*events.BranchProfile)
}

// maxProgramName is that of a file, and within the limit of a service's.
const maxProgramName = 255

// origin fills in the node, and the service from a program's name. Without either, that stays empty.
func (c *Config) origin(program string) *events.Origin {
	node, _ := os.Hostname() // a node may be nameless
	return &events.Origin{
		// Valid UTF-8 from here on, as the subject and the partition derive from it.
		Service: strings.ToValidUTF8(cmp.Or(c.Origin.GetService(), program[:min(len(program), maxProgramName)]), "?"),
		Release: c.Origin.GetRelease(), Node: cmp.Or(c.Origin.GetNode(), node), Labels: maps.Clone(c.Origin.GetLabels()),
	}
}

// complete gives an occurrence its origin, and cuts it to fit a message.
func (c *Config) complete(o *events.Occurrence, program string) {
	o.Origin = c.origin(cmp.Or(program, "unknown"))
	for _, m := range o.GetModules() {
		if m.GetPath() == o.GetProcess().GetExecutable() {
			o.Origin.Release = cmp.Or(o.Origin.Release, m.GetId())
		}
	}
	wire.Fit(o)
}
