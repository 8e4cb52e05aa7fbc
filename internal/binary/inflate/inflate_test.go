package inflate

import (
	"bytes"
	"compress/zlib"
	stdadler "hash/adler32"
	"io"
	"math/rand/v2"
	"testing"
)

// sample returns bytes with runs, repeats at all distances, and literals so uneven that some get the longest codes.
func sample(random *rand.Rand) []byte {
	size := random.IntN(1 << random.IntN(18))
	var data []byte
	for len(data) < size {
		count := 1 + random.IntN(1<<random.IntN(10))
		switch kind := random.IntN(8); {
		case kind == 0:
			for range count {
				data = append(data, byte(random.Uint32()))
			}
		case kind < 4 || len(data) == 0:
			for range count {
				data = append(data, byte(random.ExpFloat64()*4))
			}
		default:
			distance := 1 + random.IntN(min(len(data), 1<<random.IntN(16)))
			for range count {
				data = append(data, data[len(data)-distance])
			}
		}
	}
	return data
}

// compress takes any level, and ends blocks at random places.
func compress(random *rand.Rand, data []byte) []byte {
	var stream bytes.Buffer
	// Neither a valid level nor a write to memory can fail.
	w, _ := zlib.NewWriterLevel(&stream, zlib.HuffmanOnly+random.IntN(12))
	for len(data) > 0 {
		n, _ := w.Write(data[:1+random.IntN(len(data))])
		data = data[n:]
		if random.IntN(2) == 0 {
			_ = w.Flush()
		}
	}
	_ = w.Close()
	return stream.Bytes()
}

// wantAsLibrary checks that a stream gives the standard library's bytes, and an error exactly if that finds it unsound.
func wantAsLibrary(t *testing.T, stream []byte, size int) {
	t.Helper()
	var want []byte
	r, wantErr := zlib.NewReader(bytes.NewReader(stream))
	if wantErr == nil {
		want, wantErr = io.ReadAll(io.LimitReader(r, int64(size)+1))
	}
	out := make([]byte, size)
	n, err := Zlib(out, stream)
	hasDictionary := len(stream) > 1 && stream[1]&0x20 != 0
	if isSound := wantErr == nil && len(want) == size; isSound != (err == nil) && !hasDictionary {
		t.Fatalf("%d of %d bytes with %v, want %d with %v", n, size, err, len(want), wantErr)
	}
	// The library reads ahead, and so may lose the last symbols of a stream that is cut short.
	if want = want[:min(len(want), size)]; !bytes.HasPrefix(out[:n], want) && !hasDictionary {
		t.Fatalf("%d bytes with %v differ from the library's %d with %v", n, err, len(want), wantErr)
	}
}

func TestSoundStreams(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 400 {
		data := sample(random)
		out := make([]byte, len(data))
		if n, err := Zlib(out, compress(random, data)); err != nil || !bytes.Equal(out[:n], data) {
			t.Fatalf("%d of %d bytes: %v", n, len(data), err)
		}
	}
}

func TestDamagedStreams(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 300 {
		data := sample(random)
		stream := compress(random, data)
		wantAsLibrary(t, stream, random.IntN(len(data)+300))
		for range 20 {
			damaged := bytes.Clone(stream)
			// Most often near the start, where the codes are described.
			damaged[random.IntN(min(len(stream), 1<<random.IntN(18)))] ^= 1 << random.IntN(8)
			wantAsLibrary(t, damaged, len(data))
		}
	}
}

func TestCutStreamGivesOnlyTrueBytes(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 500 {
		data := sample(random)
		stream := compress(random, data)
		stream = stream[:random.IntN(len(stream))]
		wantAsLibrary(t, stream, len(data))
		out := make([]byte, len(data))
		if n, _ := Zlib(out, stream); !bytes.HasPrefix(data, out[:n]) {
			t.Fatalf("its %d bytes are not the first of the %d", n, len(data))
		}
	}
}

func TestChecksumOfTheLargestBytes(t *testing.T) {
	data := bytes.Repeat([]byte{0xff}, 3<<20+77)
	if got, want := adler32(data), stdadler.Checksum(data); got != want {
		t.Errorf("%#x, want %#x", got, want)
	}
}

func FuzzZlib(f *testing.F) {
	random := rand.New(rand.NewPCG(7, 8))
	for range 20 {
		data := sample(random)
		data = data[:min(len(data), 2000)]
		f.Add(compress(random, data), uint16(len(data)))
	}
	f.Fuzz(func(t *testing.T, stream []byte, size uint16) { wantAsLibrary(t, stream, int(size)) })
}
