package coredir

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/stackyard/stackyard/internal/atomicfile"
)

// The kernel writes a core file within the dying process's root, so only a pipe reaches all pods. It starts the pipe's
// program in the node's own root, so that must lie there: a copy of this one, which needs no library.
const (
	ownDir      = "/var/lib/stackyard-cores"
	handlerName = "stackyard-core-handler"
	ownCores    = ownDir + "/cores"
	// previousFile holds the pattern to give back, for as long as ours may be in force.
	previousFile = ownDir + "/previous-pattern"
	// lockFile is held by the agent that has taken the pattern.
	lockFile   = ownDir + "/lock"
	ownPattern = Pattern("|" + ownDir + "/" + handlerName + " %P %t")
)

func (p Pattern) isOurs() bool { return strings.HasPrefix(string(p), "|"+ownDir+"/"+handlerName+" ") }

// OwnDir returns where the handler puts cores. They are the only ones that may be deleted.
func OwnDir(hostRoot string) string { return filepath.Join(hostRoot, ownCores) }

// IsTaken reports whether a running agent has taken the pattern.
func IsTaken(hostRoot string) bool {
	_, err := os.Stat(filepath.Join(hostRoot, lockFile))
	return err == nil && atomicfile.Locked(filepath.Join(hostRoot, lockFile))
}

// TakePattern has the kernel pipe all cores to the handler, until giveBack is called.
func TakePattern(hostRoot string) (giveBack func() error, err error) {
	lock, err := atomicfile.TryLock(filepath.Join(hostRoot, lockFile))
	if lock == nil {
		return nil, cmp.Or(err, errors.New("another agent has taken it"))
	}
	giveBack = func() error {
		defer lock.Close()
		return GiveBackPattern(hostRoot)
	}
	if err := take(hostRoot); err != nil {
		return nil, errors.Join(err, giveBack())
	}
	return giveBack, nil
}

func take(hostRoot string) error {
	if err := GiveBackPattern(hostRoot); err != nil {
		return err
	}
	previous, err := os.ReadFile(filepath.Join(hostRoot, patternFile))
	if err != nil {
		return err
	}
	if Pattern(previous).isOurs() {
		previous = []byte("core\n") // the record of the real one is lost, and this is the kernel's default
	}
	if err := os.MkdirAll(OwnDir(hostRoot), 0o700); err != nil {
		return err
	}
	if err := installHandler(filepath.Join(hostRoot, ownDir, handlerName)); err != nil {
		return fmt.Errorf("installing the handler of cores: %w", err)
	}
	if err := atomicfile.Copy(filepath.Join(hostRoot, previousFile), strings.NewReader(string(previous))); err != nil {
		return err
	}
	return writePattern(hostRoot, string(ownPattern)+"\n")
}

// GiveBackPattern undoes the TakePattern of an agent that was killed. A pattern that someone has set since stays.
func GiveBackPattern(hostRoot string) error {
	previous, err := os.ReadFile(filepath.Join(hostRoot, previousFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	current, err := os.ReadFile(filepath.Join(hostRoot, patternFile))
	if err == nil && Pattern(current).isOurs() {
		err = writePattern(hostRoot, string(previous))
	}
	if err != nil {
		return fmt.Errorf("giving back core_pattern: %w", err)
	}
	return errors.Join(atomicfile.Remove(filepath.Join(hostRoot, ownDir, handlerName)), atomicfile.Remove(filepath.Join(hostRoot, previousFile)))
}

func writePattern(hostRoot, text string) error {
	f, err := os.OpenFile(filepath.Join(hostRoot, patternFile), os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Close())
}

func installHandler(path string) error {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	return atomicfile.Write(path, func(f *os.File) error {
		_, err := io.Copy(f, self)
		return errors.Join(err, f.Chmod(0o700))
	})
}
