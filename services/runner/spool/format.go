package spool

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"slices"

	"github.com/stackyard/stackyard/internal/fileio/atomicfile"
)

// A file of occurrences or of samples is a magic, a byte with its version, a message, and the CRC-32C of all that.
// Later versions must keep that frame, which tells their files from damaged ones.
// Runners of several releases may share a spool, so each file is migrated as it is opened, and only in memory.

// magic says what a file holds.
type magic string

const (
	crashesMagic magic = "stackyard-spool"
	samplesMagic magic = "stackyard-samples"
)

// migrations each change a whole file into the next version, from 1, but for that byte. A released one is never changed.
var migrations = []func([]byte) []byte{
	// Version 2 has the checksum.
	withChecksum,
}

var (
	newestVersion = byte(len(migrations) + 1)
	castagnoli    = crc32.MakeTable(crc32.Castagnoli)

	errNewerFormat = errors.New("it was written by a newer Stackyard")
)

func withChecksum(data []byte) []byte {
	return binary.LittleEndian.AppendUint32(data, crc32.Checksum(data, castagnoli))
}

func encode(kind magic, message []byte) []byte {
	return withChecksum(slices.Concat([]byte(kind), []byte{newestVersion}, message))
}

func writeFile(path string, content []byte) error {
	return atomicfile.Copy(path, bytes.NewReader(content))
}

// readMessage returns a file's message, encoded.
func readMessage(path string, kind magic) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	headerSize := len(kind) + 1
	if len(data) < headerSize || !bytes.HasPrefix(data, []byte(kind)) || data[len(kind)] == 0 {
		return nil, errors.New("it lacks its header")
	}
	version := data[len(kind)]
	for _, migrate := range migrations[min(version, newestVersion)-1:] {
		data = migrate(data)
	}
	end := len(data) - crc32.Size
	switch {
	case end < headerSize || binary.LittleEndian.Uint32(data[end:]) != crc32.Checksum(data[:end], castagnoli):
		return nil, errors.New("it fails its checksum")
	case version > newestVersion:
		return nil, errNewerFormat
	}
	return data[headerSize:end], nil
}
