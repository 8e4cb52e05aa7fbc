package textreport

import (
	"strings"

	"github.com/stackyard/stackyard/internal/plaintext/lazy"
)

// pattern is a regular expression whose groups are named after the parts of a report, such as "signal" or "function".
type pattern struct {
	// word is in every line that matches. Looking for it first is a hundred times faster.
	word     string
	compiled lazy.Pattern
}

// shorthands are the groups that most patterns share.
var shorthands = strings.NewReplacer(
	"{number}", `(?P<number>\d{1,6})`,
	"{pc}", `0x(?P<pc>[0-9a-fA-F]+)`,
	"{offset}", `(?:0x)?(?P<offset>[0-9a-f]+)`,
	"{function}", `(?P<function>.+?)`,
	"{module}", `(?P<module>[^\s()\[\]]+)`,
	"{file}", `(?P<file>[^\s:()\[\]]+)`,
	"{line}", `(?P<line>\d+)`,
	"{place}", `(?P<file>[^\s:()\[\]]+):(?P<line>\d+)(?::(?P<column>\d+))?`,
	"{pid}", `(?P<pid>\d+)`,
	"{address}", `0x(?P<address>[0-9a-fA-F]+)`,
	"{signal}", `(?P<signal>SIG[A-Z]+|\d{1,2})\b`,
	"{signal name}", `(?P<signal>SIG[A-Z]+)`,
	"{signal text}", `(?P<signal>`+signalTexts+`)`,
	// A frame or a heading may follow a prefix that could not be taken off.
	"{start}", `(?:^|[\s:|\]])`,
)

func newPattern(word, expression string) pattern {
	return pattern{word, lazy.Built(func() string { return shorthands.Replace(expression) })}
}

// groupsAt returns the texts of a match that is known by its indexes.
func groupsAt(text string, indexes []int) []string {
	groups := make([]string, len(indexes)/2)
	for i := range groups {
		if start := indexes[2*i]; start >= 0 {
			groups[i] = text[start:indexes[2*i+1]]
		}
	}
	return groups
}

// parts holds what a pattern's groups matched. A part that is missing is "".
type parts map[string]string

// match returns nil if the text does not. at is where the match begins.
func (p pattern) match(text string) (found parts, at int) {
	if !strings.Contains(text, p.word) {
		return nil, 0
	}
	bounds := p.compiled().FindStringSubmatchIndex(text)
	if bounds == nil {
		return nil, 0
	}
	found = parts{}
	for i, name := range p.compiled().SubexpNames() {
		if start, end := bounds[2*i], bounds[2*i+1]; name != "" && end > start {
			found[name] = text[start:end]
		}
	}
	return found, bounds[0]
}

func (p pattern) matches(text string) bool {
	return strings.Contains(text, p.word) && p.compiled().MatchString(text)
}
