package corefile

import (
	"bytes"
	"encoding/binary"
	"os"
	"strings"
	"testing"

	"github.com/stackyard/stackyard/internal/testkit/testprog"
)

func TestMain(m *testing.M) { testprog.Main(m) }

func sample(t testing.TB) []byte {
	data, err := os.ReadFile(testprog.Core(t, testprog.Compile(t, "gcc", "programs/faults.c", "-O2", "-pthread"), "handler_aborts"))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestLimitsAreRefused(t *testing.T) {
	whole := sample(t)
	notes := binary.LittleEndian.Uint64(whole[64+8:])
	for want, damage := range map[string]func([]byte){
		"another machine":   func(core []byte) { core[18] = 183 },
		"beyond the limits": func(core []byte) { binary.LittleEndian.PutUint32(core[notes+4:], 1<<31) },
		"damaged":           func(core []byte) { binary.LittleEndian.PutUint64(core[64+56+32:], 1<<63) },
	} {
		core := bytes.Clone(whole)
		damage(core)
		if _, err := Read(Input{Stream: bytes.NewReader(core), TempDir: t.TempDir()}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestAStreamGivesEachByteOrSaysThatItHadNoRoom(t *testing.T) {
	whole := bytes.Repeat(sample(t), 8)
	for _, hasRoom := range []bool{true, false} {
		opened, err := openSource(Input{Stream: bytes.NewReader(whole), TempDir: t.TempDir()})
		testprog.Check(t, err)
		if !hasRoom {
			opened.(*stream).rest.release()
		}
		opened.settle([]span{{0, 1}}, int64(len(whole)))
		read := make([]byte, len(whole))
		n, _ := opened.ReadAt(read, 0)
		if !bytes.Equal(read[:n], whole[:n]) || n == len(whole) != hasRoom || opened.missed() == hasRoom {
			t.Errorf("with room %v: %d of %d bytes, missed %v", hasRoom, n, len(whole), opened.missed())
		}
		opened.close()
	}
}

// A whole core is too large to mutate well, so the input overwrites a part of one.
func FuzzCore(f *testing.F) {
	whole, dir := sample(f), f.TempDir()
	for at := 0; at < 6000; at += 200 {
		f.Add(uint32(at), uint32(len(whole)), whole[at:][:256])
	}
	f.Fuzz(func(t *testing.T, at, size uint32, patch []byte) {
		core := bytes.Clone(whole)
		copy(core[int(at)%len(core):], patch)
		dump, err := Read(Input{Stream: bytes.NewReader(core[:min(int(size), len(core))]), TempDir: dir})
		if err != nil {
			return
		}
		defer dump.Close()
		// Guard would pass a panic off as unreadable memory.
		if notes := strings.Join(dump.Occurrence.Diagnostics, "\n"); dump.Key == "" || strings.Contains(notes, "runtime error") {
			t.Fatal(notes)
		}
	})
}
