package addr

// hexValues has one more than the value of each hex digit.
var hexValues = [256]uint8{
	'0': 1, '1': 2, '2': 3, '3': 4, '4': 5, '5': 6, '6': 7, '7': 8, '8': 9, '9': 10,
	'a': 11, 'b': 12, 'c': 13, 'd': 14, 'e': 15, 'f': 16, 'A': 11, 'B': 12, 'C': 13, 'D': 14, 'E': 15, 'F': 16,
}

// ParseHex reads hex digits without a prefix. strconv tells digits from letters by a branch, which addresses make it mispredict.
func ParseHex(digits []byte) (a ELF, ok bool) {
	for _, c := range digits {
		if hexValues[c] == 0 || a>>60 != 0 {
			return 0, false
		}
		a = a<<4 | ELF(hexValues[c]-1)
	}
	return a, len(digits) > 0
}
