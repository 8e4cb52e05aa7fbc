package fold

import (
	"context"
	"sync"
)

// gauge is a sequence number that can be waited for.
type gauge struct {
	mu      sync.Mutex
	value   uint64
	changed chan struct{}
}

func (g *gauge) set(value uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.value = value
	if g.changed != nil {
		close(g.changed)
		g.changed = nil
	}
}

func (g *gauge) get() uint64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.value
}

func (g *gauge) wait(ctx context.Context, ready func(uint64) bool) error {
	for {
		g.mu.Lock()
		if g.changed == nil {
			g.changed = make(chan struct{})
		}
		value, changed := g.value, g.changed
		g.mu.Unlock()
		if ready(value) {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// headcount is a number of goroutines, of which another can wait for the first. The zero value is none.
type headcount struct {
	mu    sync.Mutex
	count int
	// nonzero is closed while there are some.
	nonzero chan struct{}
}

func (h *headcount) add(delta int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.count == 0 {
		close(h.channel())
	}
	h.count += delta
	if h.count == 0 {
		h.nonzero = nil
	}
}

func (h *headcount) isZero() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.count == 0
}

// any returns a channel that is closed once there is one.
func (h *headcount) any() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.channel()
}

func (h *headcount) channel() chan struct{} {
	if h.nonzero == nil {
		h.nonzero = make(chan struct{})
	}
	return h.nonzero
}
