package symbolize

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/stackyard/stackyard/internal/binary/addr"
)

type command uint8

const (
	commandCode command = iota
	commandData
	// commandFrame asks for a frame's local variables, which only HWASan does. The answer is always none.
	commandFrame
)

var commands = map[string]command{"CODE": commandCode, "DATA": commandData, "FRAME": commandFrame}

const buildIDPrefix = "BUILDID:"

// request is one line of input.
type request struct {
	command command
	// module is a path, or buildIDPrefix and hex.
	module string
	// An address may be given as a symbol, with an offset from it.
	symbol     string
	address    addr.ELF
	hasAddress bool
	malformed  bool
}

// isCode reports whether a request is for the frames at an address.
func (r *request) isCode() bool { return r.command == commandCode && r.hasAddress }

// bareAddress reads a line that is only "0x" and hex digits, as nearly every line is.
func bareAddress(line []byte) (addr.ELF, bool) {
	digits, isHex := bytes.CutPrefix(bytes.TrimSuffix(line, []byte("\n")), []byte("0x"))
	if !isHex {
		return 0, false
	}
	return addr.ParseHex(digits)
}

// cutWord takes off a word, which may be quoted.
func cutWord(line string) (word, rest string) {
	line = strings.TrimLeft(line, " \t")
	if line != "" && (line[0] == '"' || line[0] == '\'') {
		word, rest, _ = strings.Cut(line[1:], line[:1])
		return word, rest
	}
	if i := strings.IndexAny(line, " \t"); i >= 0 {
		return line[:i], line[i:]
	}
	return line, ""
}

func (o *Options) parseRequest(line string) (r request, err error) {
	line = strings.TrimSpace(line)
	if word, rest := cutWord(line); rest != "" {
		if c, ok := commands[word]; ok {
			r.command, line = c, strings.TrimLeft(rest, " \t")
		}
	}
	if r.module = o.module(); r.module == "" {
		r.module, line = cutModule(line)
	}
	word, _ := cutWord(line)
	switch {
	case word == "":
		return r, errors.New("no address is given")
	case word[0] < '0' || word[0] > '9':
		r.symbol, word, _ = strings.Cut(word, "+")
		word = cmp.Or(word, "0")
	}
	number, err := strconv.ParseUint(word, 0, 64)
	if err != nil {
		return r, fmt.Errorf("%q is not a number; hex needs 0x", word)
	}
	r.address, r.hasAddress = addr.ELF(number), r.symbol == ""
	return r, nil
}

func (o *Options) module() string {
	if o.buildID != "" {
		return buildIDPrefix + o.buildID
	}
	return o.object
}

func cutModule(line string) (module, rest string) {
	line = strings.TrimPrefix(line, "FILE:")
	module, rest = cutWord(line)
	// pprof does not quote a path that has spaces, but always ends with a hex address.
	if i := strings.LastIndex(line, " 0x"); i > len(module) && strings.HasPrefix(line, module) &&
		!strings.HasPrefix(strings.TrimSpace(rest), "0x") {
		return strings.TrimSpace(line[:i]), line[i:]
	}
	return module, rest
}
