package pods

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

const (
	// relistPeriod is how often an unknown container makes the directories be read again.
	relistPeriod = 100 * time.Millisecond
	// shortestID is how much of an ID must be left in a link's name, which the kubelet cuts to 255 bytes.
	shortestID = 12
)

// directory names cgroups. The kubelet keeps a directory for each pod, and for each
// container a link POD_NAMESPACE_CONTAINER-ID.log, which it makes once that has started.
type directory struct {
	podLogs string

	mu         sync.Mutex
	listedAt   time.Time
	pods       map[UID]Name
	containers map[ContainerID]Name
}

// LinksBeside returns the directory of the kubelet's links, given that of the pods' logs.
func LinksBeside(podLogs string) string { return filepath.Join(podLogs, "..", "containers") }

func (d *directory) name(c Cgroup) Name {
	if c == (Cgroup{}) {
		return Name{}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	id := c.Container[:min(len(c.Container), shortestID)]
	if _, known := d.containers[id]; !known && time.Since(d.listedAt) > relistPeriod {
		d.list()
	}
	if name, known := d.containers[id]; known {
		return name
	}
	return d.pods[c.Pod]
}

func (d *directory) list() {
	d.pods, d.containers = map[UID]Name{}, map[ContainerID]Name{}
	pods, _ := os.ReadDir(d.podLogs) // the agent tells of a directory that it cannot read
	for _, entry := range pods {
		if name, ok := ParsePodDir(entry.Name()); ok && name.UID != "" {
			d.pods[name.UID] = name
		}
	}
	links, _ := os.ReadDir(LinksBeside(d.podLogs))
	for _, link := range links {
		id := strings.TrimSuffix(link.Name()[strings.LastIndexByte(link.Name(), '-')+1:], ".log")
		target, _ := os.Readlink(filepath.Join(LinksBeside(d.podLogs), link.Name())) // what is no link names nothing
		container := filepath.Dir(target)
		if name, ok := ParsePodDir(filepath.Base(filepath.Dir(container))); ok && len(id) >= shortestID {
			name.Container, name.Log = strings.ToValidUTF8(filepath.Base(container), "?"), filepath.Base(target)
			d.containers[ContainerID(id[:shortestID])] = name
		}
	}
	d.listedAt = time.Now()
}
