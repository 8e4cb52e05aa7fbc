package symbolize

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestIsPlain(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.SliceOfN(rapid.ByteRange('#', '['), 1, 30).Draw(t, "text")
		text[rapid.IntRange(0, len(text)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "odd")
		if want := !slices.ContainsFunc(text, func(c byte) bool { return c < ' ' || c > '~' || c == '"' || c == '\\' }); isPlain(text) != want {
			t.Fatalf("isPlain(%q) is not %v", text, want)
		}
	})
}

func TestBareAddressIsReadAsAnyOther(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		line := rapid.StringMatching(`0?x?[0-9a-gA-G]{0,18}\n?`).Draw(t, "line")
		if got, ok := bareAddress([]byte(line)); ok {
			if want, err := (&Options{object: "x"}).parseRequest(line); err != nil || got != want.address {
				t.Fatalf("%#x, want %#x and %v", got, want.address, err)
			}
		}
	})
}

func TestRequests(t *testing.T) {
	for line, want := range map[string]request{
		`CODE "/a b/x" 0x10`:    {module: "/a b/x", address: 16, hasAddress: true},
		"CODE /a b/x 0x10\r\n":  {module: "/a b/x", address: 16, hasAddress: true},
		"DATA\tFILE:x\t16 more": {command: commandData, module: "x", address: 16, hasAddress: true},
		"x 0x10 0x20":           {module: "x", address: 16, hasAddress: true},
		"BUILDID:ab main+4":     {module: "BUILDID:ab", symbol: "main", address: 4},
	} {
		if got, err := new(Options).parseRequest(line); err != nil || got != want {
			t.Errorf("%q is %+v, %v", line, got, err)
		}
	}
}
