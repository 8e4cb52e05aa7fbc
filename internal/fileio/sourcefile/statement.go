package sourcefile

import (
	"path/filepath"
	"slices"
	"strings"
)

// maxStatementLines is how far a statement is followed in each direction.
const maxStatementLines = 5

// Statement returns the words of the statement that holds one of a file's lines, without comments. i counts from 0.
func Statement(path string, lines []string, i int) (words []string) {
	if i < 0 || i >= len(lines) {
		return nil
	}
	first, last := i, i
	// Compilers of C and C++ differ in which line of a long statement they name.
	if !slices.Contains([]string{".go", ".rs", ".py", ".js", ".mjs", ".cjs"}, filepath.Ext(path)) {
		for limit := max(0, first-maxStatementLines); first > limit && !endsStatement(lines[first-1]); {
			first--
		}
		for limit := min(len(lines)-1, last+maxStatementLines); last < limit && !endsStatement(lines[last]); {
			last++
		}
	}
	for _, line := range lines[first : last+1] {
		words = append(words, wordsOf(line)...)
	}
	return words
}

// StatementAt returns the text of the statement at a line, which counts from 1.
func StatementAt(path, text string, line uint32) string {
	return strings.Join(Statement(path, strings.Split(text, "\n"), int(line)-1), " ")
}

func wordsOf(line string) []string {
	words := strings.Fields(line)
	if comment := slices.IndexFunc(words, func(w string) bool { return strings.HasPrefix(w, "//") || w == "/*" }); comment >= 0 {
		return words[:comment]
	}
	return words
}

func endsStatement(line string) bool {
	code := strings.Join(wordsOf(line), "")
	return code == "" || code[0] == '#' || strings.ContainsAny(code, ";{}") || strings.HasSuffix(code, ":") || strings.HasSuffix(code, "*/")
}
