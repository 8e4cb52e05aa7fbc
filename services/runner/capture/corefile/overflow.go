package corefile

import (
	"bytes"
	"os"

	"github.com/klauspost/compress/s2"
)

// overflow holds the blocks of a streamed core that are unlikely to be read: the middle of its large heaps. An exception's
// message or an interpreter's frames may lie anywhere there. The blocks are compressed, and give way if the disk runs short.
type overflow struct {
	file *os.File
	// blocks is by the offset in the core. A block of zeros is empty.
	blocks map[int64]span
	// size is that of the file, and room the most that it may have.
	size, room int64
	packed     []byte
	// recent is the block at recentAt. Reads come a page at a time, and mostly near each other.
	recent   []byte
	recentAt int64
}

// add keeps a block if there is room.
func (o *overflow) add(at int64, block []byte) {
	if isZero(block) {
		o.blocks[at] = span{}
		return
	}
	if o.size >= o.room {
		return
	}
	o.packed = s2.Encode(o.packed[:cap(o.packed)], block)
	if _, err := o.file.WriteAt(o.packed, o.size); err != nil {
		o.release()
		return
	}
	o.blocks[at] = span{o.size, o.size + int64(len(o.packed))}
	o.size += int64(len(o.packed))
}

// release gives its room back to the disk for good, and reports whether it had taken any.
func (o *overflow) release() bool {
	hadAny := o.size > 0
	clear(o.blocks)
	o.size = 0
	o.room = 0
	return o.file.Truncate(0) == nil && hadAny
}

// block returns the one at an offset, or nil if it was not kept.
func (o *overflow) block(at int64) []byte {
	kept, isKept := o.blocks[at]
	switch {
	case !isKept:
		return nil
	case o.recent != nil && o.recentAt == at:
		return o.recent
	case kept == span{}:
		o.recent = make([]byte, blockSize)
	default:
		packed := make([]byte, kept.end-kept.start)
		if _, err := o.file.ReadAt(packed, kept.start); err != nil {
			return nil
		}
		o.recent, _ = s2.Decode(o.recent, packed) // it is nil if that fails
	}
	o.recentAt = at
	return o.recent
}

func isZero(block []byte) bool { return bytes.Count(block, []byte{0}) == len(block) }
