package snapshot

import (
	"bytes"

	"github.com/stackyard/stackyard/internal/process/objfile"
)

// LacksConstant reports whether it is certain that no module has a string in its read-only data. It must be called before Close.
func (s *Snapshot) LacksConstant(text string) (lacks bool) {
	s.Guard(func() {
		for _, m := range s.image.Modules {
			isUnread := !m.IsWhole() || len(m.ELF.Sections) == 0
			if m.Path != objfile.VDSO && (isUnread || bytes.Contains(m.ELF.Raw(m.ELF.Section(".rodata")), []byte(text))) {
				return
			}
		}
		// A module whose header is missing from a core is not among them.
		for i := range s.image.Mappings {
			if m := &s.image.Mappings[i]; m.Allows('x') && m.Inode != 0 && s.image.ModuleAt(m.Start) == nil {
				return
			}
		}
		lacks = len(s.image.Modules) > 0
	})
	return lacks
}
