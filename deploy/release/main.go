// Release packs a built binary as an OCI image or as an archive. `make image` and `make dist` run it.
//
//	release image VERSION BINARY OUTPUT
//	release archive VERSION BINARY OUTPUT
//
// It runs in the repository's root. The same sources and Go version give the same bytes.
package main

import (
	"fmt"
	"log"
	"os"
	"regexp"
)

// tag is what a registry takes as an image's tag.
var tag = regexp.MustCompile(`^\w[\w.-]{0,127}$`)

var packers = map[string]func(version string, binary []byte) ([]byte, error){"image": image, "archive": archive}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 5 || packers[os.Args[1]] == nil {
		log.Fatal("usage: release image|archive VERSION BINARY OUTPUT")
	}
	if err := release(os.Args[1], os.Args[2], os.Args[3], os.Args[4]); err != nil {
		log.Fatal("release: ", err)
	}
}

func release(kind, version, binaryPath, output string) error {
	if !tag.MatchString(version) {
		return fmt.Errorf("the version %q cannot be an image's tag: use letters, digits, '.', '-' and '_'", version)
	}
	binary, err := os.ReadFile(binaryPath)
	if err != nil {
		return err
	}
	packed, err := packers[kind](version, binary)
	if err != nil {
		return err
	}
	return os.WriteFile(output, packed, 0o644)
}
