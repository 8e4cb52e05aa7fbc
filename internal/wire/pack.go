package wire

import (
	"errors"

	"github.com/klauspost/compress/s2"
	"google.golang.org/protobuf/encoding/protowire"
)

const (
	packedField protowire.Number = 7
	// maxUnpacked is far above any entry that is packed.
	maxUnpacked = 16 << 20
)

// Pack takes an encoded LogEntry, and returns one that holds it packed.
func Pack(entry []byte) []byte { return Marshal(&LogEntry{Packed: s2.Encode(nil, entry)}) }

// Unpack undoes that. Any other entry stays as it is.
func Unpack(entry []byte) ([]byte, error) {
	field, _, n := protowire.ConsumeTag(entry)
	if field != packedField {
		return entry, nil
	}
	packed, _ := protowire.ConsumeBytes(entry[n:]) // nil fails below
	if size, err := s2.DecodedLen(packed); err != nil || size > maxUnpacked {
		return nil, errors.Join(errors.New("the packed entry is damaged"), err)
	}
	return s2.Decode(nil, packed)
}
