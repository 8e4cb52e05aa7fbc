package symbolizer

import (
	"hash/crc32"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/stackyard/stackyard/internal/fileio/sourcefile"
	"github.com/stackyard/stackyard/internal/occurrence"
	"github.com/stackyard/stackyard/internal/plaintext/lazy"
	"github.com/stackyard/stackyard/pkg/events"
)

// An edit moves a statement and leaves its text alone. So where the source is at hand, as it is on a laptop and in CI,
// a frame gets a checksum of its statement, by which grouping knows it in the next build. The text itself is not kept.

const (
	// maxDigested is how many of the innermost frames may be blamed, with those of an unoptimised standard library among them.
	maxDigested = 48
	// nearbyLines is how far in each direction statements count as near.
	nearbyLines   = 25
	maxStatements = 8192
)

// sourceLine is a line as one program's build saw it.
type sourceLine struct {
	file, program string
	line          uint32
	built         time.Time
}

// statement is what is known of a line's. It is zero if the source cannot be read.
type statement struct {
	digest uint32
	nearby occurrence.StatementSet
	// file is a checksum of all its source.
	file uint32
}

// statements remembers those that were asked for.
type statements struct {
	known *lru.Cache[sourceLine, statement]
}

func newStatements() statements {
	known, _ := lru.New[sourceLine, statement](maxStatements) // it refuses only a size of 0
	return statements{known}
}

func (s statements) addDigests(o *events.Occurrence) {
	frames := occurrence.FaultingFrames(o)
	frames = occurrence.WithTailCalls(frames[:min(len(frames), maxDigested)])
	for _, f := range append(frames, o.GetPrintedSite()) {
		module, built := occurrence.ModuleOf(o, f), occurrence.BuiltAt(o, f)
		if f.GetLine() == 0 || built == nil || isToolchainSource().MatchString(f.GetFile()) {
			continue
		}
		at := sourceLine{file: f.GetFile(), program: module.GetPath(), line: f.GetLine(), built: built.AsTime()}
		found, known := s.known.Get(at)
		if !known {
			found = at.read()
			s.known.Add(at, found)
		}
		// A revision may come after the file was edited, and then keeps what it had.
		if found.digest != 0 {
			f.StatementDigest = found.digest
			f.NearbyStatements = found.nearby
		}
		if found.digest != 0 && f.GetLanguage() != "" {
			f.CodeDigest = found.file // so two places are known to be of one version
		}
	}
}

var isToolchainSource = lazy.Regexp(`^/usr/(include|lib)/|^/rustc/|/lib/python3[\d.]*/[^/]*$`)

func (at sourceLine) read() statement {
	text, err := sourcefile.Read(sourcefile.Locate(at.file, at.program), at.built)
	lines := strings.Split(text, "\n")
	own := int(at.line) - 1
	if err != nil || own >= len(lines) {
		return statement{}
	}
	var nearby []uint32
	for i := max(0, own-nearbyLines); i <= min(len(lines)-1, own+nearbyLines); i++ {
		nearby = append(nearby, at.digest(lines, i))
	}
	return statement{digest: at.digest(lines, own), nearby: occurrence.NewStatementSet(nearby), file: crc32.ChecksumIEEE([]byte(text))}
}

// digest returns that of the statement which holds a line.
func (at sourceLine) digest(lines []string, i int) uint32 {
	return crc32.ChecksumIEEE([]byte(strings.Join(sourcefile.Statement(at.file, lines, i), "")))
}
