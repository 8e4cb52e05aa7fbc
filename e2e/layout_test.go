package e2e

import (
	"strings"
	"testing"

	"github.com/stackyard/stackyard/internal/testprog"
)

func TestWhoMayImportWhom(t *testing.T) {
	t.Parallel()
	const module = "github.com/stackyard/stackyard/"
	// area returns "pkg", "internal", or a service with its directory.
	area := func(path string) string {
		parts := strings.Split(strings.TrimPrefix(path, module), "/")
		if parts[0] == "services" {
			return "services/" + parts[1]
		}
		return parts[0]
	}
	for line := range strings.Lines(testprog.Run(t, testprog.Root(), "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")) {
		paths := strings.Fields(line)
		for _, imported := range paths[1:] {
			from, to := area(paths[0]), area(imported)
			public := from == "pkg" || from == "examples"
			if strings.HasPrefix(imported, module) && from != to && from != "cmd" && to != "pkg" && (to != "internal" || public) {
				t.Errorf("%s imports %s", paths[0], imported)
			}
		}
	}
}
