package logs

import (
	"bytes"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// record is what a program wrote as one line. Its slices are valid until the next.
type record struct {
	// body is still a JSON string's content if quoted is set.
	body   []byte
	quoted bool
	// stream tells apart the writers that share a log, where the log says.
	stream []byte
	// envelope is the part of the log's line that may hold its time.
	envelope []byte
}

// Terminals' control sequences, also as syslog spells them.
var decoration = regexp.MustCompile(`(\x1b|#033)(\[[0-?]*[ -/]*[@-~]|\(B|\][^\a\x1b#]*(\a|\x1b\\))|\x00+|\x{feff}`)

const noBreakSpace = "\u00a0"

// syslog spells a tab so.
var spaces = strings.NewReplacer("#011", "\t", noBreakSpace, " ")

func (r *record) text() string {
	text := string(r.decoded())
	if strings.ContainsAny(text, "\x1b\x00\ufeff") || strings.Contains(text, "#033") {
		text = decoration.ReplaceAllString(text, "")
	}
	return strings.TrimSuffix(spaces.Replace(text), "\n")
}

func (r *record) decoded() []byte {
	var text string
	if r.quoted && json.Unmarshal(slices.Concat([]byte(`"`), r.body, []byte(`"`)), &text) == nil {
		return []byte(text)
	}
	return r.body
}

func (r *record) stamp() string {
	if len(r.envelope) > 0 && r.envelope[0] == '{' {
		stamp, _ := field(r.envelope, timeKeys)
		return string(stamp)
	}
	return string(r.envelope)
}

// maxRemembered holds an assertion with a long C++ signature.
const maxRemembered = 4096

func (r *record) remember(other record) {
	r.body, r.quoted = append(r.body[:0], other.body[:min(len(other.body), maxRemembered)]...), other.quoted
	r.stream = append(r.stream[:0], other.stream...)
}

// maxStreams bounds the writers that may be in the middle of a line at once.
const maxStreams = 64

// unwrapper reads the records of container runtimes and of `go test -json`, and joins those that hold part of a line.
type unwrapper struct {
	partial map[string][]byte
}

// unwrap returns a line that is no such record as it is. whole is false if there is more to come.
func (u *unwrapper) unwrap(raw []byte) (r record, whole bool) {
	r, whole, ok := criRecord(raw)
	if !ok {
		if r, whole, ok = jsonRecord(raw); !ok {
			return record{body: raw}, true
		}
	}
	begun, continues := u.partial[string(r.stream)]
	if whole && !continues {
		return r, true
	}
	begun = append(begun, r.decoded()...)
	r.body, r.quoted = begun, false
	if whole || len(r.body) > maxKeptLine || !continues && len(u.partial) == maxStreams {
		delete(u.partial, string(r.stream))
		return r, true
	}
	if u.partial == nil {
		u.partial = map[string][]byte{}
	}
	u.partial[string(r.stream)] = r.body
	return r, false
}

func (u *unwrapper) flush() (records []record) {
	for _, stream := range slices.Sorted(maps.Keys(u.partial)) {
		records = append(records, record{body: u.partial[stream], stream: []byte(stream)})
	}
	u.partial = nil
	return records
}

// criRecord reads "TIME stderr F text", where a P in place of the F marks a part.
func criRecord(raw []byte) (r record, whole, ok bool) {
	const shortest = len("2006-01-02T15:04:05Z")
	if len(raw) < shortest+len(" stderr F") || raw[4] != '-' || raw[10] != 'T' {
		return r, false, false
	}
	stamp, rest, _ := bytes.Cut(raw, []byte(" "))
	if len(rest) < len("stderr F") || string(rest[:7]) != "stderr " && string(rest[:7]) != "stdout " {
		return r, false, false
	}
	tags, body, _ := bytes.Cut(rest[7:], []byte(" "))
	if len(tags) == 0 || tags[0] != 'F' && tags[0] != 'P' || len(tags) > 1 && tags[1] != ':' {
		return r, false, false
	}
	return record{body: body, stream: rest[:6], envelope: stamp}, tags[0] == 'F', true
}

// The keys of Docker and of `go test -json`, and for whole messages those of journalctl and of log shippers.
var (
	outputKeys  = quotedKeys("log", "Output")
	messageKeys = quotedKeys("MESSAGE", "message")
	streamKeys  = quotedKeys("stream", "Package", "_PID")
	timeKeys    = quotedKeys("time", "Time")
)

func quotedKeys(names ...string) (keys [][]byte) {
	for _, name := range names {
		keys = append(keys, []byte(name+`"`)) // the search is faster for a rare first byte
	}
	return keys
}

// jsonRecord decodes nothing, which would take ten times as long as all else.
func jsonRecord(raw []byte) (r record, whole, ok bool) {
	if len(raw) == 0 || raw[0] != '{' {
		return r, false, false
	}
	r.quoted, r.envelope = true, raw
	if r.body, ok = field(raw, outputKeys); ok {
		whole = bytes.HasSuffix(r.body, []byte(`\n`)) && isEscaped(r.body, len(r.body)-1)
	} else if r.body, whole = field(raw, messageKeys); !whole {
		if r.body, whole = journalBytes(raw); !whole {
			return r, false, false
		}
		r.quoted = false
	}
	r.stream, _ = field(raw, streamKeys)
	return r, whole, true
}

// journalBytes reads a message as journalctl writes one that has control characters, such as colours: as an array of numbers.
func journalBytes(raw []byte) ([]byte, bool) {
	var entry struct {
		Message []byte `json:"MESSAGE"`
	}
	ok := bytes.Contains(raw, messageKeys[0]) && json.Unmarshal(raw, &entry) == nil && entry.Message != nil
	return entry.Message, ok
}

// field returns the content of the string under the first of the keys that an object has.
func field(object []byte, keys [][]byte) ([]byte, bool) {
	for _, key := range keys {
		for from := 0; ; {
			i := bytes.Index(object[from:], key)
			if i < 0 {
				break
			}
			i, from = from+i, from+i+len(key)
			// Inside a string, the quote after the name would be escaped.
			if i == 0 || object[i-1] != '"' {
				continue
			}
			if rest, isKey := bytes.CutPrefix(skipSpaces(object[from:]), []byte(":")); isKey {
				if value, isString := bytes.CutPrefix(skipSpaces(rest), []byte(`"`)); isString {
					return value[:stringEnd(value)], true
				}
			}
		}
	}
	return nil, false
}

func skipSpaces(text []byte) []byte {
	for len(text) > 0 && text[0] == ' ' {
		text = text[1:]
	}
	return text
}

// stringEnd takes a string that is cut short as it is.
func stringEnd(value []byte) int {
	for end := 0; ; end++ {
		i := bytes.IndexByte(value[end:], '"')
		if i < 0 {
			return len(value)
		}
		if end += i; !isEscaped(value, end) {
			return end
		}
	}
}

func isEscaped(text []byte, at int) (escaped bool) {
	for ; at > 0 && text[at-1] == '\\'; at-- {
		escaped = !escaped
	}
	return escaped
}
