package render

import (
	"fmt"
	"os"
	"slices"
	"strings"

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
	frames := wire.FaultingFrames(o)
	i := slices.IndexFunc(frames, (*events.Frame).GetCulprit)
	if i < 0 {
		return nil, nil
	}
	for _, m := range o.GetModules() {
		if m.GetId() == frames[i].GetModuleId() {
			return frames[i], m
		}
	}
	return frames[i], nil
}

func (p *page) culprit(o *events.Occurrence) {
	f, module := culpritOf(o)
	if f.GetFile() == "" {
		return
	}
	p.line("")
	p.line("%s at %s", p.paint(bold, Clip(f.GetFunction(), maxName)), Clip(lineText(f.GetFile(), f), maxPath))
	if !p.Source || f.GetLine() == 0 {
		return
	}
	info, err := os.Stat(f.GetFile())
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 || info.Size() > maxSourceSize {
		return
	}
	// The line with this number in an edited file may be any other.
	if built := module.GetModified(); built != nil && info.ModTime().After(built.AsTime()) {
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
