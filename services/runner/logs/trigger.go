package logs

import (
	"encoding/binary"
	"iter"
	"strings"
)

type trigger struct {
	format format
	words  []string
}

// words adds the spelling that text has once it is copied from a web page.
func words(all ...string) []string {
	for _, word := range all {
		if strings.Contains(word, " ") {
			all = append(all, strings.ReplaceAll(word, " ", noBreakSpace))
		}
	}
	return all
}

// triggers lists each format with words of which its first line holds one.
// Colour codes and JSON's escapes never fall inside them.
var triggers = []trigger{
	{beginSanitizer, words("Sanitizer:", "libFuzzer:")},
	{beginGoRace, words("DATA RACE")},
	{beginRust, words("panicked", "has overflowed")},
	{beginGo, words("panic:", "fatal error:", "SIGSEGV:", "SIGABRT:", "SIGBUS:", "SIGILL:", "SIGFPE:", "SIGTRAP:", "SIGQUIT:", "SIGSYS:")},
	{beginUndefined, words("runtime error:")},
	{beginLLVM, words("Stack dump", "PrintStackTrace")},
	{beginKernel, words("segfault at", "traps:")},
	{beginBacktrace, words("[0x")},
}

// formatSet has a bit for each of triggers.
type formatSet uint8

func (set formatSet) all() iter.Seq[format] {
	return func(yield func(format) bool) {
		for i, t := range triggers {
			if set&(1<<i) != 0 && !yield(t.format) {
				return
			}
		}
	}
}

// firstBytes holds, by a hash of three bytes, the formats with a word that begins so.
var firstBytes = func() (table [1 << 14]formatSet) {
	for i, t := range triggers {
		for _, word := range t.words {
			table[slot([]byte(word+" "))] |= 1 << i
		}
	}
	return table
}()

func slot(text []byte) uint32 { return (binary.LittleEndian.Uint32(text) << 8) * 0x9e3779b1 >> 18 }

// triggered looks for all words in one pass. A search for each takes several times as long.
func triggered(text []byte) (found formatSet) {
	for ; len(text) >= 4; text = text[1:] {
		if candidates := firstBytes[slot(text)]; candidates != 0 {
			found |= confirmed(text, candidates)
		}
	}
	return found
}

func confirmed(text []byte, candidates formatSet) (found formatSet) {
	for i := range triggers {
		if candidates&(1<<i) == 0 {
			continue
		}
		for _, word := range triggers[i].words {
			if len(text) >= len(word) && string(text[:len(word)]) == word {
				found |= 1 << i
			}
		}
	}
	return found
}
