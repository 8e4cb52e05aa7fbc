package inflate

const (
	endOfBlock = 256
	// The fixed codes have two more symbols of each kind, which mean nothing.
	literalSymbols, fixedLiteralSymbols   = 286, 288
	distanceSymbols, fixedDistanceSymbols = 30, 32
	maxMatch                              = 258
)

// The symbols that describe a block's codes. Those below these are a code's length.
const (
	repeatLast = 16 + iota
	fewZeros
	manyZeros
	lengthSymbols
)

// What each symbol of the three alphabets means.
var (
	literalMeanings  = makeLiteralMeanings()
	distanceMeanings = makeDistanceMeanings()
	lengthMeanings   = makeLengthMeanings()
)

func makeLiteralMeanings() (meanings [fixedLiteralSymbols]entry) {
	for symbol := range endOfBlock {
		meanings[symbol] = newEntry(isLiteral, symbol, 0)
	}
	meanings[endOfBlock] = isEnd
	setRanges(meanings[endOfBlock+1:literalSymbols], 3, 4)
	meanings[literalSymbols-1] = newEntry(isRange, maxMatch, 0)
	return meanings
}

func makeDistanceMeanings() (meanings [fixedDistanceSymbols]entry) {
	setRanges(meanings[:distanceSymbols], 1, 2)
	return meanings
}

func makeLengthMeanings() (meanings [lengthSymbols]entry) {
	for symbol := range meanings {
		meanings[symbol] = newEntry(isLiteral, symbol, 0)
	}
	return meanings
}

// setRanges gives symbols adjoining ranges. The first two groups have no extra bits, and each later group has one more.
func setRanges(meanings []entry, least, groupSize int) {
	for i := range meanings {
		extraBits := max(0, i/groupSize-1)
		meanings[i] = newEntry(isRange, least, extraBits)
		least += 1 << extraBits
	}
}

func (d *decoder) useFixedCodes() {
	if d.hasFixedCodes {
		return
	}
	d.hasFixedCodes = true
	var lengths []uint8
	for _, run := range []struct {
		count  int
		length uint8
	}{{144, 8}, {112, 9}, {24, 7}, {8, 8}, {fixedDistanceSymbols, 5}} {
		for range run.count {
			lengths = append(lengths, run.length)
		}
	}
	d.buildCodes(lengths, fixedLiteralSymbols)
}

// buildCodes takes the lengths of the literals' codes, followed by those of the distances'.
func (d *decoder) buildCodes(lengths []uint8, literals int) bool {
	return d.literals.build(lengths[:literals], literalMeanings[:]) && d.distances.build(lengths[literals:], distanceMeanings[:])
}

// readCodes reads the header of a dynamic block, and reports whether it is sound.
func (d *decoder) readCodes() bool {
	d.hasFixedCodes = false
	literals := d.take(5) + 257
	distances := d.take(5) + 1
	if literals > literalSymbols || distances > distanceSymbols {
		return false
	}
	// The lengths are themselves written in a code, for which one of the tables is borrowed.
	order := [lengthSymbols]uint8{16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15}
	var ownLengths [lengthSymbols]uint8
	for _, symbol := range order[:d.take(4)+4] {
		ownLengths[symbol] = uint8(d.take(3))
	}
	var room [literalSymbols + distanceSymbols]uint8
	lengths := room[:literals+distances]
	return d.literals.build(ownLengths[:], lengthMeanings[:]) && d.readLengths(lengths, &d.literals) && d.buildCodes(lengths, literals)
}

func (d *decoder) readLengths(lengths []uint8, code *table) bool {
	for i := 0; i < len(lengths); {
		e := code.lookup(d.peek())
		d.position += e.size()
		length, count := uint8(e.value()), 1
		switch {
		case e&isLiteral == 0, length == repeatLast && i == 0:
			return false
		case length == repeatLast:
			length, count = lengths[i-1], 3+d.take(2)
		case length == fewZeros:
			length, count = 0, 3+d.take(3)
		case length == manyZeros:
			length, count = 0, 11+d.take(7)
		}
		if i+count > len(lengths) {
			return false
		}
		for end := i + count; i < end; i++ {
			lengths[i] = length
		}
	}
	return true
}
