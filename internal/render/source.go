package render

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/stackyard/stackyard/internal/wire"
	"github.com/stackyard/stackyard/pkg/events"
)

const (
	contextLines = 2
	// maxSourceSize is several times SQLite's amalgamation.
	maxSourceSize = 64 << 20
)

// culpritOf returns the blamed frame and its module. Either may be nil.
func culpritOf(o *events.Occurrence) (*events.Frame, *events.Module) {
	frames := culprits(o)
	if len(frames) == 0 {
		return nil, nil
	}
	// A race is provisional for the one that has no name.
	f := frames[max(0, slices.IndexFunc(frames, func(f *events.Frame) bool { return f.GetFunction() == "" }))]
	return f, moduleOf(o, f)
}

func culprits(o *events.Occurrence) (frames []*events.Frame) {
	for _, s := range wire.KeyStacks(o) {
		if i := slices.IndexFunc(s.GetFrames(), (*events.Frame).GetCulprit); i >= 0 {
			frames = append(frames, s.GetFrames()[i])
		}
	}
	return slices.CompactFunc(frames, samePlace)
}

func moduleOf(o *events.Occurrence, f *events.Frame) *events.Module {
	for _, m := range o.GetModules() {
		if m.GetId() == f.GetModuleId() && m.GetId() != "" {
			return m
		}
	}
	return nil
}

func (p *page) culprits(o *events.Occurrence) {
	frames := culprits(o)
	if len(frames) == 0 {
		frames = append(frames, o.GetPrintedSite())
	}
	for _, f := range frames {
		// Where the build's time is unknown, it is at least no later than the failure.
		p.source(f, cmp.Or(moduleOf(o, f).GetModified(), o.GetTime()).AsTime())
	}
}

func (p *page) source(f *events.Frame, built time.Time) {
	if f.GetFile() == "" {
		return
	}
	p.line("")
	if place := Clip(lineText(f.GetFile(), f), maxPath); f.GetFunction() == "" {
		p.line("At %s", place)
	} else {
		p.line("%s at %s", p.paint(bold, Clip(f.GetFunction(), maxName)), place)
	}
	if !p.Source || f.GetLine() == 0 {
		return
	}
	info, err := os.Stat(f.GetFile())
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 || info.Size() > maxSourceSize {
		return
	}
	// The line with this number in an edited file may be any other.
	if info.ModTime().After(built) {
		p.line("  %s", p.paint(dim, "(not shown: the file has changed since the program was built)"))
		return
	}
	if source, err := os.ReadFile(f.GetFile()); err == nil {
		p.sourceLines(strings.TrimPrefix(string(source), "\uFEFF"), int(f.GetLine()))
	}
}

func (p *page) sourceLines(source string, target int) {
	number := 0
	for line := range strings.Lines(source) {
		if number++; number < target-contextLines {
			continue
		} else if number > target+contextLines {
			return
		}
		line = strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    ")
		if text := strings.TrimRight(fmt.Sprintf("%5d | %s", number, Clip(line, maxName)), " "); number == target {
			p.line("%s", p.paint(bold, "→"+text))
		} else {
			p.line(" %s", p.paint(dim, text))
		}
	}
}
