package pods

import (
	"regexp"
	"strings"
)

// ContainerID is a runtime's: 64 hex digits.
type ContainerID string

// Cgroup is what a cgroup's path says. It is zero outside any container.
type Cgroup struct {
	Pod       UID         `json:",omitempty"`
	Container ContainerID `json:",omitempty"`
}

var (
	// The cgroupfs driver writes podUID, and systemd's kubepods-QOS-podUID.slice with underscores for dashes.
	podCgroup = regexp.MustCompile(`[/-]pod([0-9a-f]{32}|[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})\b`)
	// CRI-O's crio-conmon-ID is its monitor's, which runs on the host.
	containerCgroup = regexp.MustCompile(`[/:](?:(?:cri-containerd|crio|docker|libpod)-)?([0-9a-f]{64})(?:\.scope)?(?:/|$)`)
)

// ParseCgroup takes a path. Its beginning may be missing, as it is from another cgroup namespace.
func ParseCgroup(path string) (c Cgroup) {
	// A container may make cgroups of its own and give them any name, so the outermost counts.
	if m := podCgroup.FindStringSubmatchIndex(path); m != nil {
		c.Pod, path = UID(strings.ReplaceAll(path[m[2]:m[3]], "_", "-")), path[m[1]:]
	}
	if m := containerCgroup.FindStringSubmatch(path); m != nil {
		c.Container = ContainerID(m[1])
	}
	return c
}

// parseCgroups takes /proc/PID/cgroup, which under cgroup v1 has a line for each hierarchy.
func parseCgroups(text string) (best Cgroup) {
	for line := range strings.Lines(text) {
		if c := ParseCgroup(strings.TrimSpace(line)); c.Pod != "" && c.Container != "" {
			return c
		} else if best.Pod == "" && c != (Cgroup{}) {
			best = c
		}
	}
	return best
}
